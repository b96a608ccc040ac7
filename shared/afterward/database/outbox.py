"""The transactional outbox: the queue of records to write back to the hospital's FHIR server."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct
from sqlalchemy import Connection, case, func, select, update

from afterward.database import tables
from afterward.database.repository import build_upsert, read_records
from afterward.database.tables import outbox
from afterward.policy.entities import Assessment, Task
from afterward.site_config.schema import Site
from afterward.timestamps import Timestamp


class OutboxEntry(Struct, frozen=True):
    id: str
    kind: Literal["assessment", "task"]
    version: int
    sent_version: int | None
    attempts: int
    error: str | None
    receipt: str | None


class OutboxStats(NamedTuple):
    waiting: int
    oldest: Timestamp | None
    refused: int


def enqueue(connection: Connection, site: Site, records: Iterable[Assessment | Task], now: Timestamp) -> None:
    """Queue `records` for write-back, except shadow assessments and pathways that are not written back.

    Call it in the transaction that saves the records. A version that was queued before is not queued again.
    """
    if site.writeback is None:
        return
    pathways = site.pathways.written_back
    entries = [
        {
            "id": record.id,
            "kind": "task" if isinstance(record, Task) else "assessment",
            "pathway": record.pathway,
            "version": record.version,
            "queued": now,
        }
        for record in records
        if record.pathway in pathways and (isinstance(record, Task) or not record.silent)
    ]
    if entries:
        insert = build_upsert(connection, outbox)
        connection.execute(
            insert.on_conflict_do_update(
                index_elements=["id"],
                set_={
                    "version": insert.excluded.version,
                    "not_before": 0,
                    "queued": func.coalesce(outbox.c.queued, insert.excluded.queued),
                },
                where=outbox.c.version < insert.excluded.version,
            ),
            entries,
        )


def enqueue_backlog(connection: Connection, site: Site, now: Timestamp) -> None:
    """Queue the active records that were never queued, and those that changed since they were last queued.

    This covers the time during which a pathway was not written back.
    """
    assessments, tasks = tables.assessments, tables.tasks
    current = ~assessments.c.matured & (assessments.c.status != "entered-in-error")
    for table, is_active in ((assessments, current), (tasks, tasks.c.closed.is_(None))):
        needs_sync = (outbox.c.version < table.c.version) | (outbox.c.id.is_(None) & is_active)
        query = (
            select(table)
            .outerjoin(outbox, outbox.c.id == table.c.id)
            .where(needs_sync, table.c.pathway.in_(site.pathways.written_back))
        )
        if table is tasks:
            enqueue(connection, site, read_records(connection, Task, query), now)
        else:
            enqueue(connection, site, read_records(connection, Assessment, query), now)


def list_pending(connection: Connection, site: Site, wall_time: Timestamp, limit: int) -> list[OutboxEntry]:
    """Return up to `limit` queued entries that are due at `wall_time`.

    Tasks come first, since users wait for them. Entries that failed come last, so that they block no other.
    """
    query = (
        select(outbox)
        .where(
            outbox.c.queued.is_not(None),
            outbox.c.not_before <= wall_time,
            outbox.c.pathway.in_(site.pathways.written_back),
        )
        .order_by(outbox.c.not_before, outbox.c.kind.desc(), outbox.c.queued, outbox.c.id)
    )
    return read_records(connection, OutboxEntry, query.limit(limit))


def list_sent_open_tasks(connection: Connection, site: Site) -> list[OutboxEntry]:
    """Return the outbox entries of the open tasks that have been written to the server."""
    query = (
        select(outbox)
        .join(tables.tasks, tables.tasks.c.id == outbox.c.id)
        .where(
            tables.tasks.c.closed.is_(None),
            outbox.c.sent_version.is_not(None),
            tables.tasks.c.unmapped_disposition.is_(None) | outbox.c.receipt.is_not(None),
            outbox.c.pathway.in_(site.pathways.written_back),
        )
    )
    return read_records(connection, OutboxEntry, query)


def mark_sent(connection: Connection, record_id: str, version: int, receipt: str | None) -> None:
    """Record that `version` of a record was written. It stays queued if a newer version was queued
    meanwhile.
    """
    queued = case((outbox.c.version > version, outbox.c.queued))
    _update_entry(
        connection, record_id, queued=queued, sent_version=version, receipt=receipt, attempts=0, error=None
    )


def schedule_retry(
    connection: Connection, entry: OutboxEntry, error: str, retry_at: Timestamp, *, count_attempt: bool
) -> None:
    """Record `error` and postpone `entry` to the wall-clock time `retry_at`.

    The attempt count is incremented only if `count_attempt`.
    """
    _update_entry(
        connection,
        entry.id,
        not_before=retry_at,
        error=error,
        attempts=outbox.c.attempts + int(count_attempt),
    )


def mark_rejected(connection: Connection, entry: OutboxEntry, error: str) -> None:
    """Record `error` and dequeue `entry`, until its record changes or an operator requests a retry."""
    queued = case((outbox.c.version > entry.version, outbox.c.queued))
    _update_entry(connection, entry.id, queued=queued, error=error, attempts=0)


def enqueue_again(connection: Connection, ids: Sequence[str], now: Timestamp) -> None:
    """Queue the entries `ids` at `now`, unless they are already queued."""
    connection.execute(
        update(outbox).where(outbox.c.id.in_(ids), outbox.c.queued.is_(None)).values(queued=now)
    )


def retry_failed(connection: Connection, now: Timestamp) -> int:
    """Make all postponed and rejected entries due immediately, and return their count."""
    statement = update(outbox).values(queued=func.coalesce(outbox.c.queued, now), not_before=0)
    return connection.execute(statement.where(outbox.c.error.is_not(None))).rowcount


def list_failed(connection: Connection) -> list[OutboxEntry]:
    """Return the entries whose last attempt failed, whether postponed or rejected."""
    return read_records(connection, OutboxEntry, select(outbox).where(outbox.c.error.is_not(None)))


def get_backlog_stats(connection: Connection) -> OutboxStats:
    """Return the number of queued entries, the oldest one's queue time, and the number of rejected
    entries.
    """
    is_rejected = outbox.c.queued.is_(None) & outbox.c.error.is_not(None)
    query = select(func.count(outbox.c.queued), func.min(outbox.c.queued), func.count(case((is_rejected, 1))))
    return OutboxStats(*connection.execute(query).one())


def _update_entry(connection: Connection, record_id: str, **values: object) -> None:
    connection.execute(update(outbox).where(outbox.c.id == record_id).values(values))
