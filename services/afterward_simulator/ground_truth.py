"""The true risk at each prediction point, computed from the trajectory independently of the feature code."""

from collections.abc import Iterator
from datetime import UTC
from typing import NamedTuple

from afterward.timestamps import DAY, Timestamp, compute_horizon_end
from afterward_simulator import codes
from afterward_simulator.patients import DiseaseCohort
from afterward_simulator.trajectories import SimulatedStay, Trajectory


class TrueRisk(NamedTuple):
    """One row of `true_risk.csv`."""

    program: str
    patient: str
    encounter: str
    probability: float


def iter_true_risks(trajectory: Trajectory, until: Timestamp) -> Iterator[TrueRisk]:
    """Yield the true risk for each of the patient's prediction points up to `until`.

    Children and stays without a discharge have no label, and so no risk.
    """
    if trajectory.person.cohort is DiseaseCohort.CHILD:
        return
    for stay in trajectory.stays:
        if stay.readmission_hazard is None:
            continue
        for program, prediction_time, horizon_days in _iter_prediction_points(trajectory, stay):
            if prediction_time <= until and prediction_time < trajectory.course.death:
                horizon_end = min(compute_horizon_end(stay.end, horizon_days, UTC), stay.planned_return)
                yield TrueRisk(
                    program,
                    trajectory.id,
                    stay.legs[0].id,
                    stay.readmission_hazard.compute_probability(trajectory.course, horizon_end),
                )
    if trajectory.person.metastatic:
        for visit in trajectory.visits:
            if visit.kind == "AMB":
                survival = trajectory.course.compute_survival(
                    visit.start, compute_horizon_end(visit.start, 30, UTC)
                )
                yield TrueRisk("oncology-mortality", trajectory.id, visit.id, 1 - survival)


def _iter_prediction_points(
    trajectory: Trajectory, stay: SimulatedStay
) -> Iterator[tuple[str, Timestamp, int]]:
    """Yield `(program, prediction_time, horizon_days)` for each program that scores `stay`."""
    person, start = trajectory.person, stay.legs[0].start
    coded_at = max(stay.end, trajectory.diagnosed)
    yield "general-discharge", stay.end, 30
    if person.tumour and trajectory.diagnosed <= start + 2 * DAY < stay.end:
        yield "cancer-48h", start + 2 * DAY, 30
    if person.tumour and stay.end - start > DAY:
        yield "cancer-discharge", coded_at, 30
    if person.cohort is DiseaseCohort.CIRRHOSIS:
        yield "cirrhosis-14d", coded_at, 14
        yield "cirrhosis-30d", coded_at, 30
    if codes.HEART_FAILURE in person.diagnoses:
        yield "heart-failure", coded_at, 30
