"""Task state transitions that both pathways share: create, update, deactivate and close."""

from collections.abc import Sequence
from enum import StrEnum
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from afterward.events import Snapshot
from afterward.ids import derive_id
from afterward.policy.entities import Assessment, EarlierStep, Task, TaskStep
from afterward.site_config.schema import Site
from afterward.timestamps import Timestamp


class CloseReason(StrEnum):
    """The reason for which a rule closed a task or deactivated its Flag.

    The values are stored in `tasks.reason` and in `Task.statusReason` on hospitals' FHIR servers, and stored
    copies are compared with them. Never reword one: write-back would treat the tasks that a rule closed with
    the old text as closed by staff.
    """

    DIED = "The patient has died."
    NEW_STAY = "The patient is back in hospital."
    DISCHARGE_UNDONE = "The discharge was undone: the patient is still in hospital."
    HOSPICE = "The patient was discharged to hospice."
    NO_DISCHARGE = "The stay ended without a discharge."
    HORIZON = "The period at risk passed before the task was done."
    NOT_AT_RISK = "No current assessment is at or above the threshold."
    TWO_LOW = "The risk was below the threshold at two contacts in a row."
    WITHDRAWN = "The stay was withdrawn, or is another patient's."
    ALREADY_CLOSED = "The care team has already closed a task for this."
    DUPLICATE = "The patient's records were joined, and another task covers this."


class PathwayContext(NamedTuple):
    """The input of one pathway's rules for one patient."""

    snapshot: Snapshot
    assessments: Sequence[Assessment]
    """The assessments that may raise alerts and whose horizon is open."""
    tasks: Sequence[Task]
    used_ids: set[str]
    site: Site
    now: Timestamp


class TaskPhase(NamedTuple):
    """The fields of a `Task` that describe its current step and deadlines."""

    step: TaskStep
    step_started: Timestamp
    due: Timestamp
    expires: Timestamp | None
    destination: str | None = None
    unmapped_disposition: str | None = None


class DesiredTask(NamedTuple):
    """The task that the patient should have."""

    phase: TaskPhase
    focus: Assessment
    anchor: Timestamp
    clinician_source: Assessment
    """The assessment that names the clinician."""


def create_task(context: PathwayContext, desired: DesiredTask, encounter_id: str) -> list[Task]:
    """Return a list with one new task for `desired`, or an empty list if the pathway is paused.

    The id derives from `encounter_id` and the first unused sequence number, so a closed task is never reused.
    """
    focus = desired.focus
    if context.site.pathways.get_settings(focus.pathway).paused:
        return []
    candidate_ids = (
        derive_id("task", focus.pathway, encounter_id, str(sequence_number)) for sequence_number in count()
    )
    task = Task(
        id=next(task_id for task_id in candidate_ids if task_id not in context.used_ids),
        patient=context.snapshot.patient,
        pathway=focus.pathway,
        raised_for=encounter_id,
        encounter=focus.encounter,
        anchor=desired.anchor,
        assessment=focus.id,
        program=focus.program,
        risk=focus.probability,
        team=focus.team,
        facility=focus.facility,
        authored=context.now,
        modified=context.now,
        **desired.phase._asdict(),
    )
    return [update_task(context, task, desired)]


def update_task(context: PathwayContext, task: Task, desired: DesiredTask) -> Task:
    """Return `task` with the phase, risk, team and clinician of `desired`, and with its Flag active."""
    focus = desired.focus
    clinician_source = (
        desired.clinician_source
        if desired.clinician_source.clinician or desired.clinician_source.clinician_name
        else task
    )
    default_team = context.site.pathways.get_settings(task.pathway).select_team(task.facility, task.program)
    return replace(
        apply_phase(task, desired.phase),
        encounter=focus.encounter,
        anchor=desired.anchor,
        assessment=focus.id,
        program=focus.program,
        risk=focus.probability,
        enough_data=focus.enough_data,
        # A task that has an owner, or that a user reassigned to another team, keeps its team.
        team=focus.team if task.team == default_team and not task.owner else task.team,
        facility=focus.facility,
        clinician=clinician_source.clinician,
        clinician_name=clinician_source.clinician_name,
        reason=None if task.flag_ended is not None else task.reason,
        flag_ended=None,
    )


def _archive_step(task: Task, ended_at: Timestamp) -> Task:
    """Append the current step to `earlier_steps`, replacing an entry with the same due time."""
    step = EarlierStep(
        step=task.step,
        started=task.step_started,
        due=task.due,
        first_contact=task.first_contact,
        ended=min(ended_at, task.flag_ended or ended_at),
    )
    other_steps = (earlier_step for earlier_step in task.earlier_steps if earlier_step.due != task.due)
    return replace(task, earlier_steps=(*other_steps, step))


def apply_phase(task: Task, phase: TaskPhase) -> Task:
    """Return `task` with the fields of `phase`. A change of step resets the snooze and the progress."""
    if (task.step, phase.step) == ("planning", "outreach"):
        task = _archive_step(task, phase.step_started)
    if task.step != phase.step:
        # The owner is kept, but a snooze of the planning step must not hide the outreach step.
        status = "accepted" if task.status == "on-hold" or task.snoozed_until else task.status
        task = replace(task, status=status, snoozed_until=None, business_status=None, first_contact=None)
    return replace(task, **phase._asdict())


def is_expired(task: Task, now: Timestamp) -> bool:
    return task.expires is not None and task.expires <= now


def close_task(task: Task, reason: CloseReason, now: Timestamp) -> Task:
    """Return `task` closed at `now` with its Flag ended: "failed" if its horizon passed, else "cancelled"."""
    return replace(
        task,
        status="failed" if reason is CloseReason.HORIZON else "cancelled",
        reason=reason.value,
        closed=now,
        snoozed_until=None,
        flag_ended=now if task.flag_ended is None else task.flag_ended,
    )


def deactivate_task(task: Task, reason: CloseReason, now: Timestamp) -> Task:
    """Return `task` after it stopped qualifying: closed, or with only its Flag ended if a user has worked
    on it.

    An expired task is always closed, with `CloseReason.HORIZON` instead of `reason`.
    """
    if is_expired(task, now):
        return close_task(task, CloseReason.HORIZON, now)
    if not task.has_user_activity:
        return close_task(task, reason, now)
    return task if task.flag_ended is not None else replace(task, reason=reason.value, flag_ended=now)


def deduplicate_tasks(open_tasks: Sequence[Task], now: Timestamp) -> tuple[Task | None, list[Task]]:
    """Keep one of `open_tasks`, which a merge brought together, and cancel the rest at `now`.

    A task with user activity is preferred, then the oldest. Returns the retained task, or None if
    `open_tasks` is empty, and the cancelled duplicates.
    """
    if not open_tasks:
        return None, []
    retained, *duplicates = sorted(
        open_tasks, key=lambda task: (not task.has_user_activity, task.authored, task.id)
    )
    return retained, [close_task(task, CloseReason.DUPLICATE, now) for task in duplicates]
