"""Prediction points: the times at which a program scores a patient."""

from collections.abc import Iterator
from enum import Enum, auto
from math import inf

from msgspec import Struct

from afterward.chart.encounters import get_encounter_id
from afterward.chart.facts import EncounterFact
from afterward.chart.model import Chart
from afterward.chart.oncology_encounters import find_oncology_encounters
from afterward.chart.stays import Stay
from afterward.features.point_in_time import PointInTimeView
from afterward.programs.program import Program
from afterward.timestamps import DAY, HOUR, Timestamp, compute_horizon_end

MIN_AGE_YEARS = 18
CODING_WINDOW = 7 * DAY


class Exclusion(Enum):
    """The rule by which a stay or oncology encounter has no prediction point in a program."""

    NOT_IN_COHORT = auto()
    STAY_TOO_SHORT = auto()
    NO_DISCHARGE = auto()
    DIAGNOSED_TOO_LATE = auto()
    DEAD = auto()
    NO_BIRTH_DATE = auto()
    UNDER_AGE = auto()


class PredictionPoint(Struct, frozen=True):
    """One program's prediction at `as_of` for a stay or oncology encounter.

    `horizon_end` is None while the stay is open.
    """

    program: Program
    visit: EncounterFact
    """The oncology encounter, or the stay's first visit."""
    as_of: Timestamp
    horizon_end: Timestamp | None
    stay: Stay | None = None
    next_stay: Stay | None = None

    @property
    def encounter(self) -> str:
        return get_encounter_id(self.visit)

    def build_view(self, chart: Chart) -> PointInTimeView:
        return PointInTimeView(chart, self.visit, self.stay, self.as_of)


def find_prediction_points(
    chart: Chart, program: Program, now: Timestamp, since: Timestamp = -inf
) -> Iterator[PredictionPoint]:
    """Yield the prediction points of `program` in `chart` as known at `now`, oldest first.

    Includes future points that will occur if no new data arrives. Skips stays that ended before `since`, and
    points at which the patient is under 18.
    """
    if not is_ever_in_cohort(chart, program):
        return
    if program.moment == "contact":
        results = (evaluate_contact(chart, program, visit) for visit in find_oncology_encounters(chart))
    else:
        stays = chart.get_stays(now, since)
        results = (
            evaluate_stay(chart, program, stay, next_stay)
            for stay, next_stay in zip(stays, [*stays[1:], None], strict=False)
            if stay.end is None or stay.end >= since
        )
    yield from (result for result in results if isinstance(result, PredictionPoint))


def is_ever_in_cohort(chart: Chart, program: Program) -> bool:
    return _find_cohort_entry_time(chart, program, -inf) < inf


def evaluate_contact(chart: Chart, program: Program, visit: EncounterFact) -> PredictionPoint | Exclusion:
    """Return the prediction point of the oncology encounter `visit`, or the rule that excludes it."""
    as_of = visit.available_at
    if _find_cohort_entry_time(chart, program, as_of) != as_of:
        return Exclusion.NOT_IN_COHORT
    return _check_age(chart, as_of) or PredictionPoint(
        program, visit, as_of, compute_horizon_end(visit.start, program.horizon_days, chart.site.zone)
    )


def evaluate_stay(
    chart: Chart, program: Program, stay: Stay, next_stay: Stay | None
) -> PredictionPoint | Exclusion:
    """Return the in-hospital or discharge prediction point of `stay`, or the rule that excludes it.

    A discharge point is delayed, by up to `CODING_WINDOW`, until a diagnosis puts the patient in the cohort.
    """
    end, min_end = inf if stay.end is None else stay.end, stay.start + program.hours_in_hospital * HOUR
    if end <= min_end:
        return Exclusion.STAY_TOO_SHORT
    if program.moment == "in-hospital":
        as_of = min_end
        if _find_cohort_entry_time(chart, program, as_of) != as_of:
            return Exclusion.NOT_IN_COHORT
        if chart.is_dead_at(as_of):
            return Exclusion.DEAD
    elif not stay.discharged:
        return Exclusion.NO_DISCHARGE
    elif (as_of := _find_cohort_entry_time(chart, program, end)) == inf:
        return Exclusion.NOT_IN_COHORT
    elif as_of > end and (
        as_of > end + CODING_WINDOW
        or chart.is_dead_at(as_of)
        or (next_stay is not None and next_stay.start <= as_of)
    ):
        return Exclusion.DIAGNOSED_TOO_LATE
    if exclusion := _check_age(chart, as_of):
        return exclusion
    horizon_end = (
        None if stay.end is None else compute_horizon_end(end, program.horizon_days, chart.site.zone)
    )
    return PredictionPoint(program, stay.visits[0], as_of, horizon_end, stay, next_stay)


def _check_age(chart: Chart, time: Timestamp) -> Exclusion | None:
    """Return the rule that excludes a patient who is not known to be an adult at `time`, or None."""
    if (age := chart.get_age(time)) is None:
        return Exclusion.NO_BIRTH_DATE
    return Exclusion.UNDER_AGE if age < MIN_AGE_YEARS else None


def _find_cohort_entry_time(chart: Chart, program: Program, time: Timestamp) -> Timestamp:
    """Return the first time from `time` on at which the patient is in the program's cohort, or infinity."""
    return chart.diagnoses.find_first_active_time(program.cohort, time) if program.cohort else time
