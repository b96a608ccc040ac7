"""User-initiated task updates, with optimistic concurrency control."""

from typing import TypedDict, Unpack

from msgspec.structs import replace
from sqlalchemy import Connection

from afterward.database.connection import lock_patients
from afterward.database.outbox import enqueue
from afterward.database.repository import read_task, save_records
from afterward.policy.entities import RecordSet, Task, TaskStatus
from afterward.site_config.schema import Site
from afterward.timestamps import Timestamp


class TaskUpdate(TypedDict, total=False):
    """The fields of a task that a user may set. Omitted fields are unchanged."""

    status: TaskStatus
    business_status: str | None
    outcome: str | None
    reason: str | None
    owner: str | None
    owner_name: str | None
    team: str
    snoozed_until: Timestamp | None
    first_contact: Timestamp | None
    attempts: int


class TaskConflictError(Exception):
    """The task is closed, or has changed since the person saw it. Nothing was written."""

    def __init__(self, current: Task) -> None:
        super().__init__("The task has changed since it was read.")
        self.current = current


def apply_task_update(
    connection: Connection,
    site: Site,
    task_id: str,
    *,
    version: int,
    by: str,
    now: Timestamp,
    **change: Unpack[TaskUpdate],
) -> Task:
    """Apply `change` to an open task on behalf of the user `by`, queue it for write-back, and return it.

    Call it inside `Database.write`, so that the audit entry can share the transaction. Closing a task ends
    its Flag. Raises `KeyError` for an unknown `task_id`, and `TaskConflictError` if the task is closed or its
    version is not `version`.
    """
    task = lock_task(connection, task_id)
    if task.version != version or not task.is_open:
        raise TaskConflictError(task)
    task = replace(task, **change, modified=max(now, task.modified), version=version + 1)
    if not task.is_open:
        task = replace(
            task,
            reason=change.get("reason"),
            closed=task.modified,
            closed_by=by,
            snoozed_until=None,
            flag_ended=task.flag_ended or task.modified,
        )
    save_records(connection, RecordSet(tasks=[task]))
    enqueue(connection, site, [task], now)
    return task


def lock_task(connection: Connection, task_id: str) -> Task:
    """Lock the task's patient and return the task as read under that lock. Raises `KeyError` if it is
    unknown.

    A merge may change the task's patient while this waits, and then that patient is locked too.
    """
    locked_patient = None
    while task := read_task(connection, task_id):
        if task.patient == locked_patient:
            return task
        locked_patient = task.patient
        lock_patients(connection, [locked_patient])
    raise KeyError(task_id)
