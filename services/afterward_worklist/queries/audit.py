"""Audit trail queries. An entry identifies a patient only by id, and never contains a note."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from msgspec import Struct
from sqlalchemy import Connection, func, insert, select

from afterward.database.access_scope import AccessScope
from afterward.database.repository import read_records
from afterward.database.tables import patients
from afterward.database.worklist_tables import audit
from afterward.events import Pathway
from afterward.timestamps import Timestamp
from afterward_worklist.queries.name_search import build_record_number_filter

_ACTION_SAMPLE_SIZE = 100_000


class AuditEntry(Struct, frozen=True, kw_only=True):
    """A row of the `audit` table. `at` is wall-clock time, and `address` is the client's IP address."""

    id: int = 0
    at: Timestamp
    actor: str
    actor_name: str
    address: str | None = None
    action: str
    detail: str | None = None
    patient: str | None = None
    pathway: Pathway | None = None
    facility: str | None = None
    record: str | None = None


@dataclass(frozen=True, kw_only=True)
class AuditFilter:
    """Criteria for audit entries. `start` is inclusive and `end` exclusive. Empty fields match all."""

    patient: str = ""
    """A patient id, or a current or former record number, case-insensitive. Includes merged patients."""
    actor: str = ""
    """An actor id, or a substring of the actor's name."""
    action: str = ""
    start: Timestamp | None = None
    end: Timestamp | None = None
    before_id: int | None = None


def add_audit_entries(connection: Connection, entries: Sequence[AuditEntry]) -> None:
    """Insert `entries`. The database assigns their ids."""
    column_names = [name for name in AuditEntry.__struct_fields__ if name != "id"]
    if entries:
        connection.execute(
            insert(audit), [{name: getattr(entry, name) for name in column_names} for entry in entries]
        )


def find_recently_viewed(
    connection: Connection, actor: str, since: Timestamp, record_ids: Collection[str]
) -> set[str]:
    """Return the `record_ids` for which `actor` has an audit entry at or after `since`."""
    query = select(audit.c.record).where(audit.c.actor == actor, audit.c.at >= since)
    return set(connection.scalars(query.where(audit.c.record.in_(record_ids)).distinct()))


def list_actions(connection: Connection, scope: AccessScope) -> list[str]:
    """Return the sorted distinct actions of the newest `_ACTION_SAMPLE_SIZE` entries in `scope`."""
    visible = select(audit.c.action).where(audit.c.pathway.is_(None) | scope.build_filter(audit))
    newest = visible.order_by(audit.c.id.desc()).limit(_ACTION_SAMPLE_SIZE).subquery()
    return sorted(connection.scalars(select(newest.c.action).distinct()))


def read_audit_entries(
    connection: Connection, scope: AccessScope, audit_filter: AuditFilter, limit: int
) -> list[AuditEntry]:
    """Return up to `limit` entries that match `audit_filter`, newest first.

    Entries of pathways and facilities outside `scope` are excluded, since they reveal that a patient is on
    the pathway.
    """
    entry = audit.c
    query = select(audit).where(entry.pathway.is_(None) | scope.build_filter(audit))
    if audit_filter.patient:
        matches_patient = (
            (func.lower(patients.c.id) == audit_filter.patient.lower())
            | build_record_number_filter(patients.c.record_number, audit_filter.patient)
            | build_record_number_filter(patients.c.former_record_numbers, audit_filter.patient)
        )
        survivors = connection.scalars(select(patients.c.survivor).where(matches_patient)).all()
        merged_ids = connection.scalars(select(patients.c.id).where(patients.c.survivor.in_(survivors)))
        query = query.where(entry.patient.in_([audit_filter.patient, *survivors, *merged_ids]))
    if audit_filter.actor:
        query = query.where(
            (entry.actor == audit_filter.actor)
            | entry.actor_name.icontains(audit_filter.actor, autoescape=True)
        )
    if audit_filter.action:
        query = query.where(entry.action == audit_filter.action)
    if audit_filter.start is not None:
        query = query.where(entry.at >= audit_filter.start)
    if audit_filter.end is not None:
        query = query.where(entry.at < audit_filter.end)
    if audit_filter.before_id is not None:
        query = query.where(entry.id < audit_filter.before_id)
    return read_records(connection, AuditEntry, query.order_by(entry.id.desc()).limit(limit))
