"""Resolution of a patient's time of death."""

from collections.abc import Iterable, Sequence
from math import inf

from msgspec import Struct

from afterward.chart.facts import EncounterFact, PatientFact
from afterward.timestamps import Timestamp


class Death(Struct, frozen=True):
    """Bounds on the time of death, and when it became known. `latest` is infinity if it is undated."""

    earliest: Timestamp
    latest: Timestamp
    available_at: Timestamp


def resolve_death(
    patients: Iterable[PatientFact],
    visits: Sequence[EncounterFact],
    watermark: Timestamp,
    *,
    is_current: bool = False,
) -> Death | None:
    """Return the earliest death that `patients` or a disposition in `visits` reports, or None.

    A death without an exact time is available by `watermark`, so that nobody phones the family. With
    `is_current`, so is one dated after `watermark`: it has been reported, so its timestamp is wrong.
    """
    deceased = [patient for patient in patients if patient.dead]
    spans = [patient.died for patient in deceased if patient.died]
    fatal_visits = [visit for visit in visits if visit.disposition == "died"]
    spans += [(visit.end, visit.end) for visit in fatal_visits if visit.end is not None]
    if spans:
        earliest, latest = min(spans, key=lambda span: span[::-1])
        is_reported = is_current or earliest <= watermark
        return Death(earliest, latest, min(latest, watermark) if is_reported else latest)
    if not deceased and not fatal_visits:
        return None
    alive_times = (
        visit.end if visit.end and visit.state != "open" else visit.available_at for visit in visits
    )
    earliest = max(alive_times, default=-1.0) + 1
    is_reported = is_current or earliest - 1 <= watermark
    return Death(earliest, inf, min(earliest, watermark) if is_reported else earliest)
