"""User actions on tasks: the available choices, the resulting updates, and their transactions."""

from collections.abc import Iterable
from datetime import datetime, time, timedelta, tzinfo
from typing import NamedTuple

from sqlalchemy import Connection

from afterward.database.activity import (
    REOPENED_SUMMARY,
    Activity,
    add_activity,
    find_undo_data,
    load_task_activity,
)
from afterward.database.repository import read_task
from afterward.database.task_updates import TaskConflictError, TaskUpdate, apply_task_update, lock_task
from afterward.database.undo import UndoData, capture_undo_data, reopen_task
from afterward.policy.entities import (
    OUTCOME_NOT_REACHED,
    OUTCOME_PATIENT_DECLINED,
    OUTCOME_PATIENT_NOT_READY,
    Task,
    TaskStep,
)
from afterward.timestamps import HOUR, Timestamp, to_local_date
from afterward_worklist.http_error import HttpError, make_not_found_error
from afterward_worklist.queries.drafts import delete_draft
from afterward_worklist.request_context import RequestContext

MAX_NOTE_LENGTH = 4000
NOTE_SUMMARY = "Note"

OUTCOMES: dict[TaskStep, tuple[str, ...]] = {
    "planning": (
        "Discharge plan made",
        "Follow-up visit booked",
        "Home care arranged",
        OUTCOME_PATIENT_DECLINED,
    ),
    "outreach": (
        "Reached, no concerns",
        "Follow-up visit booked",
        "Medicines sorted out",
        "Passed to a clinician",
        OUTCOME_PATIENT_DECLINED,
        OUTCOME_NOT_REACHED,
    ),
    "conversation": (
        "Conversation held",
        "Conversation booked",
        "Referred to palliative care",
        OUTCOME_PATIENT_NOT_READY,
    ),
}
ATTEMPT_RESULTS: dict[TaskStep, tuple[str, ...]] = {
    "planning": ("Patient not available", "Waiting for family"),
    "outreach": ("No answer", "Left a message", "Wrong number", "Asked to call back"),
    "conversation": ("Patient not available", "Left a message"),
}
DECLINE_REASONS: dict[TaskStep, tuple[str, ...]] = {
    "planning": ("Another team has it", "Risk looks wrong", "Not our patient", "Other"),
    "outreach": ("Another team has it", "Risk looks wrong", "Not our patient", "Other"),
    "conversation": ("Goals already discussed", "Risk looks wrong", "Not our patient", "Other"),
}
SNOOZE_OPTIONS = ("1 hour", "4 hours", "Tomorrow 08:00")


class UnreadNoteError(TaskConflictError):
    """A note was added to the task after the user's page was rendered."""


class TaskAction(NamedTuple):
    """A task update, with the summary to record in the task's activity and the audit trail."""

    summary: str
    change: TaskUpdate


def check_note_length(note: str) -> None:
    """Raise `HttpError` (422) if `note` has more than `MAX_NOTE_LENGTH` characters."""
    if len(note) > MAX_NOTE_LENGTH:
        raise HttpError(422, f"A note can have at most {MAX_NOTE_LENGTH:,} characters.")


def get_visible_task(request_context: RequestContext, connection: Connection, task_id: str) -> Task:
    """Return the task. Raises `HttpError` (404) if it does not exist or is outside the read scope."""
    task = read_task(connection, task_id)
    if task is None or not request_context.principal.read_scope.contains_record(task):
        raise make_not_found_error()
    return task


def get_writable_task(request_context: RequestContext, task_id: str) -> Task:
    """Return the task. Raises `HttpError`: 404 if it is not visible, 403 if it is outside the write scope."""
    with request_context.database.read() as connection:
        task = get_visible_task(request_context, connection, task_id)
    if not request_context.principal.write_scope.contains_record(task):
        raise HttpError(403, "Your roles let you see this task but not change it.")
    return task


def apply_action(
    request_context: RequestContext,
    task: Task,
    version: int,
    action: TaskAction,
    notes: Iterable[str] = (),
    *,
    seen_count: int | None = None,
) -> Task:
    """Apply `action` to `task`, with `notes` and an audit entry, in one transaction. Return the new task.

    `version` is the task version that the user saw, and `seen_count` the number of activity entries. Raises
    `TaskConflictError` if `version` is stale, and `UnreadNoteError` if a later entry has a note.
    """
    # `action` was computed from `task`, so `task` must be the version that the user saw.
    if task.version != version:
        raise TaskConflictError(task)
    with request_context.database.write() as connection:
        locked_task = lock_task(connection, task.id)
        if seen_count is not None and locked_task.version == version:
            unseen_entries = load_task_activity(connection, [task.id])[task.id][seen_count:]
            if any(entry.note for entry in unseen_entries):
                raise UnreadNoteError(locked_task)
        task = apply_task_update(
            connection,
            request_context.site,
            task.id,
            version=version,
            by=request_context.principal.id,
            now=request_context.now,
            **action.change,
        )
        undo = None if task.is_open else capture_undo_data(connection, locked_task, task)
        record_activity(request_context, connection, task, action.summary, notes, undo=undo)
    return task


def undo_closing(request_context: RequestContext, task: Task, version: int, note: str) -> None:
    """Reopen a task that a user closed, and record `note` with the activity entry.

    Raises `TaskConflictError` unless `version` is the closed task's version and it can still be reopened.
    """
    with request_context.database.write() as connection:
        undo = find_undo_data(load_task_activity(connection, [task.id])[task.id])
        if undo is None or undo.version != version:
            raise TaskConflictError(task)
        task = reopen_task(connection, request_context.site, task.id, undo, request_context.now)
        record_activity(request_context, connection, task, REOPENED_SUMMARY, [note])


def record_activity(
    request_context: RequestContext,
    connection: Connection,
    task: Task,
    summary: str,
    notes: Iterable[str],
    *,
    applied: bool = True,
    undo: UndoData | None = None,
) -> None:
    """Add an activity entry for each of `notes` (one if there are none), and write an audit entry.

    A saved note deletes the user's draft. `applied` is false for an action that a conflict rejected. `undo`
    is the state needed to reopen a task that the action closed.
    """
    for note in [*notes] or [""]:
        entry = Activity(
            task=task.id,
            at=request_context.now,
            actor_name=request_context.principal.name,
            summary=summary,
            note=note or None,
            applied=applied,
            undo=undo,
        )
        add_activity(connection, entry)
        if note:
            delete_draft(connection, task.id, request_context.principal.id)
    request_context.audit_in_transaction(
        connection, "changed" if applied else "change not applied", [task], summary
    )


def claim_task(request_context: RequestContext, task: Task) -> TaskAction:
    """Return the action that assigns `task` to the current user."""
    return TaskAction(
        "Claimed", _build_owner_update(task, request_context.principal.id, request_context.principal.name)
    )


def assign_to_user(task: Task, subject: str, name: str) -> TaskAction:
    """Return the action that assigns `task` to the user with id `subject` and display name `name`."""
    return TaskAction(f"Handed to {name}", _build_owner_update(task, subject, name))


def assign_to_team(team: str) -> TaskAction:
    """Return the action that clears a task's owner and puts it in the queue of `team`."""
    change = TaskUpdate(status="requested", team=team, owner=None, owner_name=None, snoozed_until=None)
    return TaskAction(f"Put in the queue of {team}", change)


def record_attempt(request_context: RequestContext, task: Task, result: str) -> TaskAction:
    """Return the action that counts a contact attempt with `result` and keeps `task` open."""
    change = _build_contact_update(request_context, task) | TaskUpdate(
        status="in-progress", business_status=result, attempts=task.attempts + 1, snoozed_until=None
    )
    return TaskAction(f"Attempt: {result}", change)


def complete_task(request_context: RequestContext, task: Task, outcome: str) -> TaskAction:
    """Return the action that closes `task` as completed with `outcome`."""
    change = _build_contact_update(request_context, task) | TaskUpdate(
        status="completed", outcome=outcome, business_status=outcome
    )
    return TaskAction(f"Completed: {outcome}", change)


def decline_task(reason: str) -> TaskAction:
    """Return the action that closes a task as rejected for `reason`."""
    return TaskAction(
        f"Declined: {reason}", TaskUpdate(status="rejected", reason=reason, business_status=None)
    )


def snooze_task(request_context: RequestContext, task: Task, option: str) -> TaskAction:
    """Return the action that snoozes `task` for `option`, one of `SNOOZE_OPTIONS`.

    Raises `HttpError` (422) if the task would expire before the snooze ends.
    """
    snooze_end = _compute_snooze_end(option, request_context.now, request_context.site.zone)
    if task.expires is not None and snooze_end >= task.expires:
        raise HttpError(422, "This task would expire before the snooze ends.")
    return TaskAction(f"Snoozed: {option}", TaskUpdate(snoozed_until=snooze_end))


def _compute_snooze_end(option: str, now: Timestamp, zone: tzinfo) -> Timestamp:
    """Return the end time of a snooze that starts at `now`, for one of `SNOOZE_OPTIONS`."""
    if option == "Tomorrow 08:00":
        return datetime.combine(to_local_date(now, zone) + timedelta(days=1), time(8), zone).timestamp()
    return now + int(option.split()[0]) * HOUR


def _build_owner_update(task: Task, subject: str, name: str) -> TaskUpdate:
    """Return the update that makes the user `subject` the owner of `task` and ends any snooze."""
    return TaskUpdate(
        status="in-progress" if task.attempts else "accepted",
        owner=subject,
        owner_name=name,
        snoozed_until=None,
    )


def _build_contact_update(request_context: RequestContext, task: Task) -> TaskUpdate:
    """Return the update that sets the first contact time and the owner of `task`, where they are unset."""
    change = TaskUpdate(first_contact=task.first_contact or request_context.now)
    if task.owner is None:
        change |= TaskUpdate(owner=request_context.principal.id, owner_name=request_context.principal.name)
    return change
