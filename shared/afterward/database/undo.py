"""Reopening a task that a person closed by mistake."""

from msgspec import Struct
from msgspec.structs import asdict, replace
from sqlalchemy import Connection

from afterward.database.outbox import enqueue
from afterward.database.repository import find_patient, has_open_task, save_records
from afterward.database.task_updates import TaskConflictError, lock_task
from afterward.policy.entities import PatientRecord, RecordSet, Task, TaskStatus
from afterward.policy.tasks import is_expired
from afterward.site_config.schema import Site
from afterward.timestamps import DAY, Timestamp

UNDO_WINDOW_SECONDS = DAY


class OpenState(Struct, frozen=True, kw_only=True):
    """The fields of a task that closing it can change."""

    status: TaskStatus
    business_status: str | None
    outcome: str | None
    reason: str | None
    owner: str | None
    owner_name: str | None
    snoozed_until: Timestamp | None
    first_contact: Timestamp | None
    flag_ended: Timestamp | None


class UndoData(Struct, frozen=True, kw_only=True):
    """The data needed to reopen a closed task, and to check that nothing has changed since."""

    version: int
    """The task's version after it was closed."""
    stay_digest: str | None
    state: OpenState


def capture_undo_data(connection: Connection, before: Task, after: Task) -> UndoData:
    """Return the data needed to undo a closing, from the task `before` and `after` it was closed."""
    patient = find_patient(connection, after.patient)
    state = OpenState(**{name: getattr(before, name) for name in OpenState.__struct_fields__})
    return UndoData(version=after.version, stay_digest=patient.stay_digest if patient else None, state=state)


def can_reopen(task: Task, undo: UndoData, patient: PatientRecord | None, now: Timestamp) -> bool:
    """Return whether the closing of `task` can still be undone at `now`.

    The rules skip closed tasks, so a task may be reopened only if no event that could close it has arrived
    since: the patient is alive, and the task and the latest stay are unchanged.
    """
    if task.closed is None or patient is None or patient.dead or is_expired(task, now):
        return False
    unchanged = (task.version, patient.stay_digest) == (undo.version, undo.stay_digest)
    return unchanged and now - task.closed <= UNDO_WINDOW_SECONDS


def reopen_task(connection: Connection, site: Site, task_id: str, undo: UndoData, now: Timestamp) -> Task:
    """Restore a closed task and its Flag from `undo`, queue it for write-back, and return it.

    Call it inside `Database.write`. Raises `TaskConflictError` if `can_reopen` is false, or if the patient
    has another open task on the pathway.
    """
    task = lock_task(connection, task_id)
    is_replaced = has_open_task(connection, task.patient, task.pathway)
    if is_replaced or not can_reopen(task, undo, find_patient(connection, task.patient), now):
        raise TaskConflictError(task)
    task = replace(
        task,
        **asdict(undo.state),
        closed=None,
        closed_by=None,
        modified=max(now, task.modified),
        version=task.version + 1,
    )
    save_records(connection, RecordSet(tasks=[task]))
    enqueue(connection, site, [task], now)
    return task
