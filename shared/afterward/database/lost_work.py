"""Marking of the tasks whose user activity may be incomplete, after the database lost committed writes."""

from collections.abc import Iterable

from msgspec.structs import replace
from sqlalchemy import Connection, select

from afterward.database.activity import Activity, add_activity
from afterward.database.connection import lock_patients
from afterward.database.outbox import enqueue
from afterward.database.repository import read_records, save_records
from afterward.database.tables import tasks
from afterward.policy.entities import RecordSet, Task
from afterward.site_config.schema import Site
from afterward.timestamps import Timestamp

# Stored in `tasks.business_status` and compared there, so that no task is marked twice. Never reword it.
LOST_WORK = "Work on this task may have been lost when the database was restored. Check whether it was done."

_IS_OPEN = tasks.c.closed.is_(None)


def lock_open_tasks(connection: Connection) -> None:
    """Lock the patients of all open tasks. An extra key serializes callers even when no task is open."""
    lock_patients(connection, ["open-tasks", *connection.scalars(select(tasks.c.patient).where(_IS_OPEN))])


def read_open_tasks(connection: Connection) -> list[Task]:
    return read_records(connection, Task, select(tasks).where(_IS_OPEN))


def mark_lost_work(connection: Connection, site: Site, open_tasks: Iterable[Task], now: Timestamp) -> None:
    """Add the `LOST_WORK` notice to each of `open_tasks` that lacks it, and queue those for write-back.

    The notice is the business status until the next contact attempt, and stays in the task's activity.
    """
    marked = [
        replace(task, business_status=LOST_WORK, version=task.version + 1, modified=max(now, task.modified))
        for task in open_tasks
        if task.business_status != LOST_WORK
    ]
    save_records(connection, RecordSet(tasks=marked))
    enqueue(connection, site, marked, now)
    for task in marked:
        add_activity(connection, Activity(task=task.id, at=now, actor_name="Afterward", summary=LOST_WORK))
