"""The durable schedule of a patient-mode source, and the rule for each patient's next fetch."""

from collections.abc import Collection
from math import inf

from msgspec import Struct, field

from afterward.chart.model import Chart
from afterward.programs import PROGRAMS
from afterward.snapshots.prediction_points import CODING_WINDOW
from afterward.timestamps import DAY, HOUR, Timestamp
from afterward_gateway.sources.context import SourceCheckpoint
from afterward_gateway.sources.patient_triggers import Trigger

LEAD_SECONDS = 15 * 60
_MAX_STAY_SECONDS = 180 * DAY
_MAX_APPOINTMENTS = 20
_MAX_APPOINTMENT_DELAY_SECONDS = 400 * DAY


class ScheduledFetch(Struct, omit_defaults=True):
    """The next fetch of one patient. `is_fhir` and `identifier` are as in `Trigger`."""

    due_at: Timestamp
    triggered_at: Timestamp
    """The record time of the latest trigger."""
    is_fhir: bool = False
    identifier: tuple[str, str] | None = None
    appointment_times: list[Timestamp] = []
    failure_count: int = 0
    """Consecutive failures."""
    is_unmatched: bool = False
    """The last attempt found no matching Patient on the server."""


class PatientSchedule(SourceCheckpoint):
    """The scheduled fetches by storage key, stored atomically with the offsets that they were read up to.

    Events with a record time before `since` are ignored.
    """

    topic_id: str = ""
    offsets: dict[int, int] = field(default_factory=dict)
    fetches: dict[str, ScheduledFetch] = field(default_factory=dict)

    def add_trigger(self, trigger: Trigger, record_time: Timestamp, now: Timestamp) -> None:
        """Make the fetch of the patient of `trigger` due at `now`, and store any future appointment."""
        fetch = self.fetches.setdefault(trigger.key, ScheduledFetch(now, record_time))
        fetch.triggered_at = max(fetch.triggered_at, record_time)
        fetch.is_fhir |= trigger.is_fhir
        fetch.identifier = trigger.identifier or fetch.identifier
        if not trigger.is_update:
            fetch.due_at = min(fetch.due_at, now)
        if trigger.appointment_at and now < trigger.appointment_at < now + _MAX_APPOINTMENT_DELAY_SECONDS:
            times = {time for time in (*fetch.appointment_times, trigger.appointment_at) if time > now}
            fetch.appointment_times = sorted(times)[:_MAX_APPOINTMENTS]


def compute_next_fetch_time(
    chart: Chart | None, appointment_times: Collection[Timestamp], interval_seconds: float, now: Timestamp
) -> Timestamp | None:
    """Return when to fetch the patient of `chart` after a fetch at `now`, or None if no fetch is needed.

    That is `LEAD_SECONDS` before, and at, each appointment and in-hospital prediction point; and every
    `interval_seconds` from admission to the end of the coding window. Cohorts are not considered, since the
    diagnosis that qualifies the patient may be on the server only.
    """
    if chart and chart.is_dead_at(now):
        return None
    prediction_times, due_times = [*appointment_times], []
    for stay in chart.get_stays(inf)[-1:] if chart else ():
        last_fetch_at = stay.start + _MAX_STAY_SECONDS if stay.end is None else stay.end + CODING_WINDOW
        due_times.append(min(now + interval_seconds, last_fetch_at))
        prediction_times += (
            point_time
            for program in PROGRAMS.values()
            if program.moment == "in-hospital"
            and (point_time := stay.start + program.hours_in_hospital * HOUR) < (stay.end or inf)
        )
    due_times += (time - lead_seconds for time in prediction_times for lead_seconds in (LEAD_SECONDS, 0))
    return min((time for time in due_times if time > now), default=None)
