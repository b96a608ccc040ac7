"""The rule by which an assessment has or lacks a Task. The conditions are those of `afterward.policy`."""

from collections.abc import Sequence

from afterward.chart.model import Chart
from afterward.events import StayState
from afterward.explain.model import Finding, Rule, format_time
from afterward.explain.stays import DISPOSITION_REMEDY
from afterward.policy import conversation, transition
from afterward.policy.entities import Assessment, RecordSet, Task
from afterward.policy.precedence import drop_superseded
from afterward.policy.tasks import CloseReason

DIED = Finding(Rule.DIED, CloseReason.DIED.value)
PENDING = Finding(
    Rule.PENDING,
    "The services have not yet processed this state of the chart.",
    "If this persists, run `afterward doctor`. After a change of site file, run `afterward refresh`.",
)

_HOSPICE = Finding(
    Rule.HOSPICE,
    "A patient who was discharged to hospice gets no Task.",
    DISPOSITION_REMEDY,
)
_OVERDUE_BACKFILL = Finding(
    Rule.OVERDUE_BACKFILL, "It arrived as history, which raises no Task that is already past due."
)
_COST_SETTINGS = frozendict(
    transition="`intervention_cost`, `effectiveness`, `readmission_cost` or `penalty`",
    conversation="`harm_ratio`",
)
_FINAL_CLOSE_REASONS = (CloseReason.DIED, CloseReason.NEW_STAY, CloseReason.HORIZON)


def explain_assessment(
    chart: Chart, assessment: Assessment, records: RecordSet, stays: Sequence[StayState]
) -> Finding:
    """Return the rule that decided whether `assessment` has a Task. `stays` are all of the chart's."""
    tasks = [task for task in records.tasks if task.pathway == assessment.pathway]
    tasks.sort(key=lambda task: (task.is_open, task.authored), reverse=True)
    peers = [
        peer
        for peer in records.assessments
        if peer.pathway == assessment.pathway
        and not (peer.silent or peer.is_withdrawn)
        and (peer.is_current(chart.watermark) or not assessment.is_current(chart.watermark))
    ]
    if task := next((task for task in tasks if task.assessment == assessment.id and task.is_open), None):
        return _describe_task(chart, task, assessment)
    if assessment.pathway == "conversation":
        finding = _explain_contact(chart, assessment, peers, tasks, stays)
    else:
        finding = _explain_stay(chart, assessment, peers, tasks, stays)
    return finding or PENDING


def _explain_stay(
    chart: Chart,
    assessment: Assessment,
    peers: list[Assessment],
    tasks: list[Task],
    stays: Sequence[StayState],
) -> Finding | None:
    """Return the transition rule that decided for `assessment`, or None if it should have an open Task."""
    stay = next(stay for stay in stays if stay.encounter == assessment.encounter)
    stay_tasks = [task for task in tasks if transition.is_task_for_stay(task, stay)]
    estimates = drop_superseded([peer for peer in peers if peer.encounter == stay.encounter])
    closed_task = transition.find_user_closed_task(tasks, stay)
    if closed_task and closed_task.assessment == assessment.id:
        return _describe_task(chart, closed_task, assessment)
    if assessment not in estimates:
        programs = ", ".join(
            peer.program for peer in estimates if assessment not in drop_superseded([assessment, peer])
        )
        return Finding(Rule.SUPERSEDED, f"The assessment of {programs} decides for this stay.")
    close_reason = transition.get_stay_close_reason(stay)
    if close_reason is CloseReason.HOSPICE:
        return _HOSPICE
    if not assessment.is_above_threshold:
        return _describe_low_risk(chart, assessment)
    if any(task.is_open for task in stay_tasks):
        return _describe_covered(assessment)
    if task := closed_task or next(
        (task for task in stay_tasks if task.reason in _FINAL_CLOSE_REASONS), None
    ):
        return _describe_task(chart, task, assessment)
    if chart.is_dead_at(chart.watermark):
        return DIED
    if close_reason:
        return Finding(Rule.NO_DISCHARGE, close_reason.value)
    if stay is not stays[-1]:
        return Finding(Rule.LATER_STAY, "Only the latest stay can have a Task.")
    qualifying = [estimate for estimate in estimates if estimate.is_above_threshold]
    if transition.is_overdue_backfill(stay, qualifying, chart.watermark):
        return _OVERDUE_BACKFILL
    return _check_paused_or_expired(chart, assessment)


def _explain_contact(
    chart: Chart,
    assessment: Assessment,
    peers: list[Assessment],
    tasks: list[Task],
    stays: Sequence[StayState],
) -> Finding | None:
    """Return the conversation rule that decided for `assessment`, or None if it should have an open Task."""
    if not assessment.is_above_threshold:
        return _describe_low_risk(chart, assessment)
    if task := next((task for task in tasks if task.assessment == assessment.id), None):
        return _describe_task(chart, task, assessment)
    if any(task.step_started <= assessment.as_of <= task.anchor for task in tasks):
        return _describe_covered(assessment)
    if any(task.closed_by and assessment.as_of <= conversation.get_suppression_end(task) for task in tasks):
        return Finding(
            Rule.SUPPRESSED,
            "The care team closed a Task after this contact, or completed one in the 90 days before.",
        )
    if chart.is_dead_at(chart.watermark):
        return DIED
    if conversation.is_in_hospice(stays):
        return _HOSPICE
    if assessment not in conversation.find_active_run(sorted(peers, key=lambda peer: (peer.as_of, peer.id))):
        return Finding(Rule.LAPSED, CloseReason.TWO_LOW.value)
    if conversation.is_overdue_backfill(assessment, chart.watermark):
        return _OVERDUE_BACKFILL
    if any(task.is_open for task in tasks):
        return _describe_covered(assessment)
    return _check_paused_or_expired(chart, assessment)


def _check_paused_or_expired(chart: Chart, assessment: Assessment) -> Finding | None:
    """Return a finding if the pathway of `assessment` is paused or its horizon has passed."""
    if chart.site.pathways.get_settings(assessment.pathway).paused:
        return Finding(
            Rule.PAUSED,
            f"{_format_risk(assessment)} The pathway raises no new Task.",
            f"Set `paused = false` under [pathways.{assessment.pathway}].",
        )
    if not assessment.is_current(chart.watermark):
        return Finding(Rule.HORIZON_PASSED, f"{_format_risk(assessment)} The period at risk is over.")
    return None


def _format_risk(assessment: Assessment) -> str:
    """Return a sentence with the risk and the threshold. A risk from too little data is not stated."""
    if not assessment.enough_data:
        return "There is too little data to state the risk."
    return f"The risk is {assessment.probability:.1%}, and the threshold {assessment.threshold:.1%}."


def _describe_low_risk(chart: Chart, assessment: Assessment) -> Finding:
    """Return the finding for an `assessment` that is below its threshold."""
    if not assessment.enough_data:
        return Finding(
            Rule.TOO_LITTLE_DATA,
            f"The model lacks: {', '.join(assessment.missing) or 'most of its inputs'}.",
            "Send these inputs, or map their codes under [codes.labs].",
        )
    pathway = assessment.pathway
    if assessment.threshold > chart.site.pathways.get_settings(pathway).break_even:
        remedy = f"Change `weekly_capacity` or `threshold` of the team {assessment.team}"
    else:
        remedy = f"Change {_COST_SETTINGS[pathway]}"
    return Finding(
        Rule.BELOW_THRESHOLD,
        " ".join([_format_risk(assessment), *assessment.notes]),
        f"{remedy} under [pathways.{pathway}].",
    )


def _describe_covered(assessment: Assessment) -> Finding:
    return Finding(
        Rule.COVERED, f"{_format_risk(assessment)} A patient has at most one open Task in each pathway."
    )


def _describe_task(chart: Chart, task: Task, assessment: Assessment) -> Finding:
    """Return the finding that `task`, open or closed, was raised for `assessment`."""
    zone = chart.site.zone
    status = f"{_format_risk(assessment)} Task/{task.id} ({task.step}) is {task.status}"
    if task.is_open:
        message = f"{status}, with {task.team}, due {format_time(task.due, zone)}. {task.reason or ''}"
        return Finding(Rule.TASK_OPEN, message.rstrip())
    reason = "The care team closed it." if task.closed_by else task.reason or ""
    return Finding(
        Rule.TASK_CLOSED,
        f"{status} since {format_time(task.closed or task.modified, zone)}. {reason}".rstrip(),
    )
