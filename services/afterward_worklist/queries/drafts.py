"""Queries for draft notes, which are visible only to their author."""

from sqlalchemy import Connection, delete, select

from afterward.database.repository import build_upsert
from afterward.database.worklist_tables import drafts
from afterward.timestamps import Timestamp


def save_draft(connection: Connection, task_id: str, actor: str, note: str, now: Timestamp) -> None:
    """Insert or replace the draft of `actor` for the task. An empty `note` deletes the draft."""
    if not note:
        delete_draft(connection, task_id, actor)
        return
    values = {"note": note, "at": now}
    insert = build_upsert(connection, drafts).values(task=task_id, actor=actor, **values)
    connection.execute(insert.on_conflict_do_update(index_elements=["task", "actor"], set_=values))


def delete_draft(connection: Connection, task_id: str, actor: str) -> None:
    connection.execute(delete(drafts).where(drafts.c.task == task_id, drafts.c.actor == actor))


def read_drafts(connection: Connection, actor: str) -> dict[str, str]:
    """Return the draft notes of `actor` by task id, newest first."""
    query = select(drafts.c.task, drafts.c.note).where(drafts.c.actor == actor).order_by(drafts.c.at.desc())
    return {row.task: row.note for row in connection.execute(query)}
