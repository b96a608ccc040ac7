"""Late coding: whether a stay has diagnoses yet, and how those known after discharge amend LACE."""

from math import inf

from msgspec import Struct

from afterward.chart.admission import find_preceding_ed_visits, is_unplanned
from afterward.chart.diagnoses import get_active_groups
from afterward.chart.diagnosis_times import DatedDiagnosis
from afterward.chart.model import Chart
from afterward.chart.stays import Stay
from afterward.events import FeatureRow
from afterward.features.clinical_scores import get_lace_points
from afterward.features.diagnoses import set_diagnosis_flags
from afterward.snapshots.prediction_points import CODING_WINDOW, PredictionPoint
from afterward.timestamps import HOUR, Timestamp


class CodingState(Struct, frozen=True):
    """The state of a stay's diagnosis coding at one time. `next_change` is when that next changes."""

    is_coded: bool = True
    """False while the stay has no diagnosis of its own."""
    lace_amendments: FeatureRow | None = None
    """The values that differ from the prediction point's row when LACE is served."""
    is_time_assumed: bool | None = None
    """Whether any of the stay's Conditions lacks `recordedDate`. None if it has no Condition."""
    lag_hours: float | None = None
    """From discharge to the live arrival of the last such Condition."""
    next_change: Timestamp | None = None


def get_coding_state(chart: Chart, point: PredictionPoint, row: FeatureRow, now: Timestamp) -> CodingState:
    """Return the coding state at `now` of the stay of `point`, whose features are `row`."""
    if (stay := point.stay) is None:
        return CodingState()
    # Just before a readmission or death, since a code that is known at that instant is too late.
    deadline = min(
        inf if stay.end is None else stay.end + CODING_WINDOW,
        point.next_stay.start - 0.001 if point.next_stay else inf,
        chart.death.available_at - 0.001 if chart.death else inf,
    )
    diagnoses = chart.diagnoses.find_stay_diagnoses(stay, deadline)
    first_known = min((diagnosis.known for diagnosis in diagnoses), default=inf)
    change_times, amendments = [first_known], None
    if point.program.moment == "discharge" and stay.end is not None:
        # Codes of the ED visit that led to the stay amend LACE, but do not make the stay coded.
        amending_diagnoses = diagnoses + chart.diagnoses.find_visit_diagnoses(
            find_preceding_ed_visits(chart, stay, stay.end)
        )
        # A reason counts from `documented`, which may be later than `known`.
        times = {
            time
            for diagnosis in amending_diagnoses
            for time in (diagnosis.known, diagnosis.documented or -inf)
        }
        late_times = [time for time in times if stay.end < time <= deadline]
        change_times += late_times
        if past_times := [time for time in late_times if time <= now]:
            amendments = _get_lace_amendments(chart, stay, stay.end, amending_diagnoses, row, max(past_times))
    next_change = min((time for time in change_times if now < time < inf), default=None)
    is_time_assumed = any(diagnosis.is_time_assumed for diagnosis in diagnoses) if diagnoses else None
    return CodingState(
        first_known <= now, amendments, is_time_assumed, _measure_lag_hours(stay, diagnoses, now), next_change
    )


def _get_lace_amendments(
    chart: Chart,
    stay: Stay,
    end: Timestamp,
    diagnoses: list[DatedDiagnosis],
    row: FeatureRow,
    known_by: Timestamp,
) -> FeatureRow | None:
    """Return the features of `row` that change with `diagnoses` known after `end` and by `known_by`.

    `end` is the discharge time. Returns None if nothing changes.
    """
    # Late codes add to the groups at discharge. A later abatement or expiry removes none.
    groups = set(chart.diagnoses.get_active_groups(end)).union(
        *(get_active_groups(diagnosis, end) for diagnosis in diagnoses if end < diagnosis.known <= known_by)
    )
    amended = row | {"urgent": int(is_unplanned(chart, stay, known_by))}
    set_diagnosis_flags(groups, amended)
    difference = sum(get_lace_points(amended).values()) - sum(get_lace_points(row).values())
    amended["lace"] = int(float(row["lace"]) + difference)
    return {name: value for name, value in amended.items() if value != row.get(name)} or None


def _measure_lag_hours(stay: Stay, diagnoses: list[DatedDiagnosis], now: Timestamp) -> float | None:
    """Return the hours from discharge until the last Condition without a recorded date first arrived.

    Returns None if `stay` is open or no such Condition had arrived live by `now`.
    """
    first_arrivals: dict[str, Timestamp] = {}
    for diagnosis in diagnoses:
        if diagnosis.is_time_assumed and diagnosis.received and diagnosis.received <= now:
            first_arrivals[diagnosis.resource] = min(
                diagnosis.received, first_arrivals.get(diagnosis.resource, inf)
            )
    if stay.end is None or not first_arrivals:
        return None
    return round(max(0, max(first_arrivals.values()) - stay.end) / HOUR, 1)
