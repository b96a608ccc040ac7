"""The history of user actions and notes on each task."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import Connection, insert, select

from afterward.database.repository import read_records
from afterward.database.undo import UndoData
from afterward.database.worklist_tables import activity
from afterward.timestamps import Timestamp

REOPENED_SUMMARY = "Reopened"
"""Stored in `activity.summary` and compared by write-back. Never reword it."""


class Activity(Struct, frozen=True, kw_only=True):
    task: str
    at: Timestamp
    actor_name: str
    summary: str
    note: str | None = None
    applied: bool = True
    """False when someone else had changed the task first. The entry is kept so that nothing is lost."""
    undo: UndoData | None = None
    """Set on the entry that closed the task."""


def add_activity(connection: Connection, entry: Activity) -> None:
    connection.execute(insert(activity), asdict(entry))


def load_task_activity(connection: Connection, task_ids: Collection[str]) -> defaultdict[str, list[Activity]]:
    """Return the activity entries of `task_ids`, by task id, oldest first."""
    entries_by_task = defaultdict(list)
    query = select(activity).where(activity.c.task.in_(task_ids)).order_by(activity.c.id)
    for entry in read_records(connection, Activity, query):
        entries_by_task[entry.task].append(entry)
    return entries_by_task


def find_undo_data(entries: Sequence[Activity]) -> UndoData | None:
    """Return the undo data of the latest closing among one task's `entries`, or None."""
    return next((entry.undo for entry in reversed(entries) if entry.undo), None)
