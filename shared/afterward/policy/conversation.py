"""The conversation pathway: one task for each run of high-risk oncology encounters."""

from collections.abc import Sequence

from afterward.events import StayState
from afterward.policy.entities import Assessment, Task
from afterward.policy.tasks import (
    CloseReason,
    DesiredTask,
    PathwayContext,
    TaskPhase,
    close_task,
    create_task,
    deactivate_task,
    deduplicate_tasks,
    is_expired,
    update_task,
)
from afterward.timestamps import DAY, Timestamp

CONVERSATION_DUE_SECONDS = 7 * DAY
REPEAT_SUPPRESSION_SECONDS = 90 * DAY
LOW_CONTACTS_TO_LAPSE = 2


def reconcile_conversation_tasks(context: PathwayContext) -> list[Task]:
    """Return the patient's open conversation tasks, updated or closed as needed, and any new task."""
    now = context.now
    task, reconciled = deduplicate_tasks([task for task in context.tasks if task.is_open], now)
    if is_in_hospice(context.snapshot.stays):
        return reconciled + ([close_task(task, CloseReason.HOSPICE, now)] if task else [])

    contacts = sorted(context.assessments, key=lambda contact: (contact.as_of, contact.id))
    active_run = find_active_run(contacts)
    suppressed_until = max(
        (get_suppression_end(t) for t in context.tasks if t.closed_by), default=float("-inf")
    )
    run = [contact for contact in active_run if contact.as_of > suppressed_until]

    if task and not run:
        lapse_reason = (
            CloseReason.TWO_LOW
            if any(contact.is_above_threshold for contact in contacts)
            else CloseReason.NOT_AT_RISK
        )
        return [
            *reconciled,
            deactivate_task(task, CloseReason.ALREADY_CLOSED if active_run else lapse_reason, now),
        ]
    if task and not is_expired(task, run[0].as_of):
        return [*reconciled, update_task(context, task, _build_desired_task(run, task.step_started))]
    if task:
        reconciled.append(close_task(task, CloseReason.HORIZON, now))
    for first_contact in run:
        if not is_overdue_backfill(first_contact, now):
            return reconciled + create_task(
                context, _build_desired_task(run, first_contact.as_of), first_contact.encounter
            )
    return reconciled


def is_in_hospice(stays: Sequence[StayState]) -> bool:
    """Return whether the last discharge of `stays` was to hospice."""
    discharges = [stay for stay in stays if stay.discharged]
    return bool(discharges) and discharges[-1].disposition == "hospice"


def is_overdue_backfill(contact: Assessment, now: Timestamp) -> bool:
    """Return whether `contact` is backfill, and its task is past due at `now`."""
    return contact.history and contact.as_of + CONVERSATION_DUE_SECONDS < now


def find_active_run(contacts: Sequence[Assessment]) -> list[Assessment]:
    """Return the high-risk `contacts` that follow the last `LOW_CONTACTS_TO_LAPSE` consecutive low-risk ones.

    `contacts` is in time order. An assessment with too little data never counts as low.
    """
    run: list[Assessment] = []
    low_count = 0
    for contact in contacts:
        if contact.is_above_threshold:
            run.append(contact)
            low_count = 0
        elif contact.enough_data:
            low_count += 1
            if low_count >= LOW_CONTACTS_TO_LAPSE:
                run.clear()
    return run


def get_suppression_end(task: Task) -> Timestamp:
    """Return the time up to which encounters raise no new task, after a user closed `task`."""
    closed_at = max(task.closed or task.anchor, task.anchor)
    return closed_at + REPEAT_SUPPRESSION_SECONDS if task.status == "completed" else closed_at


def _build_desired_task(run: Sequence[Assessment], started_at: Timestamp) -> DesiredTask:
    """Return the desired conversation task for a `run` of high-risk encounters, starting at `started_at`."""
    latest = run[-1]
    clinician_source = next(
        (contact for contact in reversed(run) if contact.clinician or contact.clinician_name), latest
    )
    phase = TaskPhase("conversation", started_at, started_at + CONVERSATION_DUE_SECONDS, latest.horizon_end)
    return DesiredTask(phase, latest, latest.as_of, clinician_source)
