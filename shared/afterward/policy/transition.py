"""The transition pathway: discharge planning in hospital, then outreach. Only the latest stay has a task."""

from collections.abc import Sequence

from msgspec.structs import replace

from afterward.events import StayState
from afterward.policy.entities import Assessment, Task
from afterward.policy.precedence import drop_superseded
from afterward.policy.tasks import (
    CloseReason,
    DesiredTask,
    PathwayContext,
    TaskPhase,
    apply_phase,
    close_task,
    create_task,
    deactivate_task,
    deduplicate_tasks,
    is_expired,
    update_task,
)
from afterward.programs import PROGRAMS
from afterward.timestamps import DAY, HOUR, Timestamp, compute_horizon_end

PLANNING_DUE_SECONDS = 24 * HOUR
OUTREACH_DUE_SECONDS = 48 * HOUR
_REMOVED_PROGRAM_HORIZON_DAYS = 30
_FACILITY_TYPES = frozendict(
    {
        "nursing-facility": "the nursing facility",
        "rehabilitation": "the rehabilitation facility",
        "long-term-care": "the long-term care facility",
        "psychiatric": "the psychiatric facility",
    }
)


def reconcile_transition_tasks(context: PathwayContext) -> list[Task]:
    """Return the patient's open transition tasks, updated or closed as needed, and any new task."""
    now, open_tasks = context.now, [task for task in context.tasks if task.is_open]
    if not context.snapshot.stays:
        return _close_orphaned_tasks(context, open_tasks, can_keep_open=True)
    stay = context.snapshot.stays[-1]
    task, reconciled = deduplicate_tasks([task for task in open_tasks if is_task_for_stay(task, stay)], now)

    if reason := get_stay_close_reason(stay):
        current = [close_task(task, reason, now)] if task else []
    else:
        current = _reconcile_stay_task(context, stay, task)
    orphaned_tasks = [task for task in open_tasks if not is_task_for_stay(task, stay)]
    return (
        reconciled
        + current
        + _close_orphaned_tasks(
            context, orphaned_tasks, can_keep_open=not any(task.is_open for task in current)
        )
    )


def get_stay_close_reason(stay: StayState) -> CloseReason | None:
    """Return the reason for which `stay` can have no task whatever its risk, or None."""
    if stay.disposition == "hospice":
        return CloseReason.HOSPICE
    return CloseReason.NO_DISCHARGE if stay.end is not None and not stay.discharged else None


def find_user_closed_task(tasks: Sequence[Task], stay: StayState) -> Task | None:
    """Return a task of `tasks` with which a user closed the current step of `stay`, or None."""
    step = "planning" if stay.end is None else "outreach"
    closed_tasks = (task for task in tasks if task.closed_by and task.step == step)
    return next(
        (task for task in closed_tasks if is_task_for_stay(task, stay) and not _is_obsolete(task, stay)), None
    )


def is_overdue_backfill(stay: StayState, qualifying: Sequence[Assessment], now: Timestamp) -> bool:
    """Return whether all `qualifying` assessments of `stay` are backfill, and their task is past due."""
    return (
        all(assessment.history for assessment in qualifying)
        and _build_desired_task(stay, qualifying).phase.due < now
    )


def is_task_for_stay(task: Task, stay: StayState) -> bool:
    """Return whether `task` belongs to `stay`, by encounter id or by time.

    Time counts too because a stay's id changes when an earlier part of it arrives late.
    """
    return task.encounter == stay.encounter or (
        stay.start <= task.anchor and (stay.end is None or task.anchor <= stay.end)
    )


def _reconcile_stay_task(context: PathwayContext, stay: StayState, task: Task | None) -> list[Task]:
    """Create, update or deactivate the task of `stay`, and return it in a list, which is empty if there is
    none.

    `task` is the stay's open task, if any. No task is created for a step that a user has already closed, or
    for backfilled assessments whose task would already be overdue.
    """
    estimates = drop_superseded(
        [assessment for assessment in context.assessments if assessment.encounter == stay.encounter]
    )
    qualifying = [assessment for assessment in estimates if assessment.is_above_threshold]
    reopened_at = _get_reopening_time(stay, task, context.now)
    if task and stay.end is not None and task.reason == CloseReason.DISCHARGE_UNDONE:
        task = replace(task, reason=None if task.flag_ended is None else CloseReason.NOT_AT_RISK.value)

    if qualifying and not find_user_closed_task(context.tasks, stay):
        if not task and is_overdue_backfill(stay, qualifying, context.now):
            return []
        desired = _build_desired_task(stay, qualifying)
        if reopened_at is not None:
            desired = desired._replace(phase=_build_phase(stay, reopened_at, None))
        tasks = (
            [update_task(context, task, desired)] if task else create_task(context, desired, stay.encounter)
        )
        return tasks if reopened_at is None else [_mark_reopened(reopened_task) for reopened_task in tasks]
    if task is None:
        return []

    expires = None
    if stay.end is not None:
        program = PROGRAMS.get(task.program)
        days = program.horizon_days if program else _REMOVED_PROGRAM_HORIZON_DAYS
        expires = compute_horizon_end(stay.end, days, context.site.zone)
    advanced_task = apply_phase(
        task, _build_phase(stay, task.step_started if reopened_at is None else reopened_at, expires)
    )
    if task.has_user_activity or is_expired(advanced_task, context.now):
        task = advanced_task
    reason = CloseReason.ALREADY_CLOSED if qualifying else CloseReason.NOT_AT_RISK
    task = deactivate_task(replace(task, expires=expires), reason, context.now)
    return [task if reopened_at is None else _mark_reopened(task)]


def _is_obsolete(closed_task: Task, stay: StayState) -> bool:
    """Return whether `closed_task` was the outreach after a discharge that a later discharge has replaced."""
    discharge = closed_task.step_started
    if closed_task.step != "outreach" or stay.end is None or stay.end == discharge:
        return False
    # Polling can miss the version that reopened the stay. A correction of the time moves the end less.
    closed_too_early = stay.end > max(closed_task.closed or discharge, discharge + DAY)
    return discharge in stay.undone_discharges or closed_too_early


def _get_reopening_time(stay: StayState, task: Task | None, now: Timestamp) -> Timestamp | None:
    """Return the time at which planning restarted after an undone discharge, or None if it did not."""
    if stay.end is not None:
        return None
    if task is None:
        return now if stay.undone_discharges else None
    if task.step == "outreach":
        return now
    return task.step_started if task.reason == CloseReason.DISCHARGE_UNDONE else None


def _mark_reopened(task: Task) -> Task:
    return replace(task, reason=CloseReason.DISCHARGE_UNDONE.value)


def _build_desired_task(stay: StayState, qualifying: Sequence[Assessment]) -> DesiredTask:
    """Return the desired task for `stay`, focused on the highest of its `qualifying` (high-risk)
    assessments.
    """
    focus = max(
        qualifying,
        key=lambda assessment: (
            assessment.enough_data,
            assessment.probability,
            assessment.horizon_end or 0,
            assessment.program,
        ),
    )
    expires = max(
        (assessment.horizon_end for assessment in qualifying if assessment.horizon_end is not None),
        default=None,
    )
    anchor = focus.as_of if stay.end is None else min(focus.as_of, stay.end)
    return DesiredTask(
        _build_phase(stay, min(assessment.as_of for assessment in qualifying), expires), focus, anchor, focus
    )


def _build_phase(stay: StayState, assessed_at: Timestamp, expires: Timestamp | None) -> TaskPhase:
    """Return the planning phase, starting at `assessed_at`, if `stay` is in progress, else the outreach
    phase.
    """
    if stay.end is None:
        return TaskPhase("planning", assessed_at, assessed_at + PLANNING_DUE_SECONDS, None)
    due = stay.end + OUTREACH_DUE_SECONDS
    return TaskPhase(
        "outreach", stay.end, due, expires, _get_facility_to_call(stay), stay.unmapped_disposition
    )


def _get_facility_to_call(stay: StayState) -> str | None:
    """Return the name or type of the facility that received the patient, or None if there is none."""
    facility_type = _FACILITY_TYPES.get(stay.disposition or "")
    return (stay.destination or facility_type) if facility_type else None


def _close_orphaned_tasks(
    context: PathwayContext, tasks: Sequence[Task], *, can_keep_open: bool
) -> list[Task]:
    """Close the open `tasks` that belong to an earlier or withdrawn stay, and return them all.

    If `can_keep_open` (no other task is open), one task with user activity stays open with its Flag ended,
    unless it has expired or the patient was admitted again.
    """
    now, reconciled, worked_on = context.now, [], []
    for task in tasks:
        later_admissions = (
            stay.start
            for stay in context.snapshot.stays
            if stay.start > task.anchor and not is_task_for_stay(task, stay)
        )
        if any(not is_expired(task, start) for start in later_admissions):
            reconciled.append(close_task(task, CloseReason.NEW_STAY, now))
        elif is_expired(task, now):
            reconciled.append(close_task(task, CloseReason.HORIZON, now))
        elif can_keep_open and task.has_user_activity:
            worked_on.append(task)
        else:
            reconciled.append(close_task(task, CloseReason.WITHDRAWN, now))
    retained, duplicates = deduplicate_tasks(worked_on, now)
    return (
        reconciled
        + duplicates
        + ([deactivate_task(retained, CloseReason.WITHDRAWN, now)] if retained else [])
    )
