"""The alarm record. An alarm is active while its cause persists, and is neither stored nor acknowledged."""

from typing import Literal, NamedTuple

type AlarmKind = Literal[
    "silent_feed", "lab_vanished", "unit_unknown", "values_shifted", "alert_rate_doubled"
]


class Alarm(NamedTuple):
    kind: AlarmKind
    subject: str
    """An analyte, a program, `events` or `encounters`: a metric label, so never text from the feed."""
    title: str
    evidence: str
    advice: str
