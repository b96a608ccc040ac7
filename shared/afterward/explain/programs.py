"""The rule that decided for each program, from cohort to Task."""

from collections.abc import Callable, Iterable

from afterward.chart.facts import EncounterFact
from afterward.chart.model import Chart
from afterward.chart.oncology_encounters import find_oncology_encounters
from afterward.chart.stays import Stay
from afterward.events import ModelStatus
from afterward.explain.inputs import NO_BIRTH_DATE
from afterward.explain.model import Decision, Finding, Rule, format_time
from afterward.explain.stays import describe_stay_end
from afterward.explain.tasks import DIED, PENDING, explain_assessment
from afterward.policy.entities import RecordSet
from afterward.programs.program import Program
from afterward.snapshots.builder import build_stay_state
from afterward.snapshots.prediction_points import (
    CODING_WINDOW,
    MIN_AGE_YEARS,
    Exclusion,
    PredictionPoint,
    evaluate_contact,
    evaluate_stay,
    is_ever_in_cohort,
)
from afterward.timestamps import DAY

type ModelStatusGetter = Callable[[str, bool], ModelStatus]
"""Takes a program's name, and whether the patient is simulated."""

_NO_ONCOLOGY_CONTACT = Finding(
    Rule.NO_ONCOLOGY_CONTACT,
    "It scores outpatient visits in oncology or for cancer, except blood samples and radiotherapy fractions.",
    'Map the service to "oncology" under [codes.services].',
)
_FINDINGS_BY_EXCLUSION = frozendict(
    {
        Exclusion.DEAD: DIED,
        Exclusion.NO_BIRTH_DATE: NO_BIRTH_DATE,
        Exclusion.UNDER_AGE: Finding(Rule.UNDER_AGE, f"The patient was under {MIN_AGE_YEARS}."),
        Exclusion.DIAGNOSED_TOO_LATE: Finding(
            Rule.DIAGNOSED_TOO_LATE,
            f"The qualifying diagnosis became known over {CODING_WINDOW / DAY:g} days after discharge, "
            "or after the patient had returned or died.",
            "For Conditions without recordedDate, check `coding_lag_hours`.",
        ),
    }
)


class ProgramExplainer:
    """Explains the decisions of programs for one chart, whose assessments and Tasks are `records`."""

    def __init__(self, chart: Chart, records: RecordSet, get_model_status: ModelStatusGetter) -> None:
        self._chart, self._records, self._get_model_status = chart, records, get_model_status
        self._stay_states = [build_stay_state(stay, chart, chart.watermark) for stay in chart.stays]
        self._oncology_resources = {visit.resource for visit in find_oncology_encounters(chart)}
        self._assessments = {
            (assessment.program, assessment.encounter): assessment
            for assessment in records.assessments
            if not (assessment.silent or assessment.is_withdrawn)
        }

    def explain_stay(self, program: Program, stay: Stay, next_stay: Stay | None) -> Decision:
        """Return the decision of `program` for `stay`."""
        if not is_ever_in_cohort(self._chart, program):
            return self._explain_result(program, Exclusion.NOT_IN_COHORT)
        result = evaluate_stay(self._chart, program, stay, next_stay)
        if result is Exclusion.NO_DISCHARGE:
            return Decision([program.name], describe_stay_end(self._chart, stay))
        return self._explain_result(program, result)

    def explain_contact(self, program: Program, visit: EncounterFact) -> Decision:
        """Return the decision of `program` for the outpatient `visit`."""
        if visit.resource not in self._oncology_resources:
            return self.explain_without_episode(program)
        return self._explain_result(program, evaluate_contact(self._chart, program, visit))

    def explain_without_episode(self, program: Program) -> Decision:
        """Return the decision of `program` where there is no stay or oncology encounter to score."""
        if not is_ever_in_cohort(self._chart, program):
            return self._explain_result(program, Exclusion.NOT_IN_COHORT)
        if program.moment == "contact":
            return Decision([program.name], _NO_ONCOLOGY_CONTACT)
        return Decision([program.name], Finding(Rule.NO_STAY, "No encounter forms an acute inpatient stay."))

    def _explain_result(self, program: Program, result: PredictionPoint | Exclusion) -> Decision:
        """Return the decision for a prediction point, or for the rule that excluded one."""
        if isinstance(result, Exclusion):
            return Decision([program.name], _describe_exclusion(program, result))
        if assessment := self._assessments.get((program.name, result.encounter)):
            finding = explain_assessment(self._chart, assessment, self._records, self._stay_states)
            return Decision([program.name], finding, assessment)
        return Decision([program.name], self._explain_missing_assessment(result))

    def _explain_missing_assessment(self, point: PredictionPoint) -> Finding:
        """Return the reason why `point` has no assessment that may raise alerts."""
        chart = self._chart
        match self._get_model_status(point.program.name, chart.simulated):
            case "missing":
                return Finding(
                    Rule.NO_MODEL,
                    "The patient qualifies, but a program without a model is off.",
                    "Run `afterward train`, and pass the model directory as --models.",
                )
            case "shadow":
                return Finding(
                    Rule.SHADOW_MODEL,
                    "The model is not promoted, or was trained on simulated patients.",
                    "Run `afterward models promote` for a version that was trained on real patients.",
                )
        if point.as_of > chart.watermark:
            return Finding(Rule.NOT_DUE, f"It is scored at {format_time(point.as_of, chart.site.zone)}.")
        if point.horizon_end is not None and point.horizon_end <= chart.watermark:
            return Finding(
                Rule.HORIZON_PASSED,
                f"The period at risk ended at {format_time(point.horizon_end, chart.site.zone)}. "
                "The data or the model arrived later, or the assessment is past its retention period.",
            )
        return PENDING


def _describe_exclusion(program: Program, exclusion: Exclusion) -> Finding:
    """Return the finding for an `exclusion` from `program`, other than `NO_DISCHARGE`."""
    if exclusion is Exclusion.NOT_IN_COHORT:
        return Finding(
            Rule.NOT_IN_COHORT,
            f"No diagnosis in the group {' or '.join(program.cohort)} is known and active.",
            "If it was sent as a local code, map that under [codes.diagnoses].",
        )
    if exclusion is Exclusion.STAY_TOO_SHORT:
        return Finding(Rule.STAY_TOO_SHORT, f"The stay must last over {program.hours_in_hospital:g} hours.")
    return _FINDINGS_BY_EXCLUSION[exclusion]


def group_decisions(decisions: Iterable[Decision]) -> list[Decision]:
    """Combine the `decisions` that have equal findings and no assessment. Assessed programs come first."""
    groups: dict[tuple[Finding, str | None], Decision] = {}
    for decision in decisions:
        key = decision.finding, decision.assessment.id if decision.assessment else None
        groups.setdefault(
            key, Decision([], decision.finding, decision.assessment)
        ).programs += decision.programs
    return sorted(
        groups.values(),
        key=lambda group: (group.assessment is None, group.finding.rule is Rule.NOT_IN_COHORT),
    )
