"""Readmission risk of an ongoing stay, for the `encounter-discharge` hook, which precedes the discharge."""

from typing import NamedTuple

from afterward.chart.admission import is_part_of
from afterward.events import OpenPredictionPoint, Pathway, Risk
from afterward.policy.precedence import drop_superseded
from afterward.programs import PROGRAMS
from afterward.snapshots.builder import build_discharge_preview
from afterward_worklist.request_context import RequestContext


class DischargeEstimate(NamedTuple):
    """The risk of a stay if it ended now, with the team's threshold. Implements `AuditedRecord`."""

    patient: str
    prediction_point: OpenPredictionPoint
    risk: Risk
    threshold: float

    @property
    def id(self) -> str:
        return f"Encounter/{self.prediction_point.encounter}"

    @property
    def pathway(self) -> Pathway:
        return "transition"

    @property
    def facility(self) -> str | None:
        return self.prediction_point.facility

    @property
    def is_above_threshold(self) -> bool:
        return self.risk.probability >= self.threshold


def estimate_at_discharge(
    request_context: RequestContext, patient: str, encounter: str
) -> DischargeEstimate | None:
    """Score the patient's latest stay as if it ended now, and return the highest-priority estimate.

    Returns None if `encounter` is not part of that stay, or the stay could not raise a task. Nothing is
    stored.
    """
    chart = request_context.dependencies.load_chart(patient)
    if chart is None or chart.death or not (stays := chart.get_stays(request_context.now)):
        return None
    stay = stays[-1]
    requested_encounter = chart.visits.find_by_reference(f"Encounter/{encounter.removeprefix('Encounter/')}")
    # An encounter id that is not in the chart is assumed to refer to the ongoing stay.
    is_latest_stay = is_part_of(chart, requested_encounter, stay) if requested_encounter else stay.end is None
    snapshot = build_discharge_preview(chart, request_context.now)
    if not is_latest_stay or snapshot.stays[-1].disposition == "hospice":
        return None

    points_by_program = {
        point.program: point
        for point in snapshot.moments
        if point.encounter == stay.encounter
        and point.kind == "discharge"
        and PROGRAMS[point.program].pathway == "transition"
    }
    risks = [
        risk
        for risk in request_context.dependencies.score(snapshot).risks
        if risk.may_alert and risk.encounter == stay.encounter and risk.program in points_by_program
    ]
    estimates = []
    for risk in drop_superseded(risks):
        point = points_by_program[risk.program]
        team = request_context.site.pathways.transition.select_team(point.facility, risk.program)
        threshold = request_context.dependencies.get_threshold("transition", team, point.as_of)
        estimates.append(DischargeEstimate(chart.patient, point, risk, threshold))
    return max(
        estimates,
        key=lambda estimate: (
            estimate.is_above_threshold,
            estimate.risk.enough_data,
            estimate.risk.probability,
        ),
        default=None,
    )
