"""Applies risk events to the database."""

from collections.abc import Sequence

from sqlalchemy import Connection

from afterward.database.connection import Database
from afterward.database.outbox import enqueue
from afterward.database.repository import lock_and_load, save_records
from afterward.database.thresholds import load_thresholds, save_thresholds
from afterward.events import RiskEvent
from afterward.policy.entities import RecordSet
from afterward.policy.record_assignment import get_encounter_ids, get_patient_ids
from afterward.runtime.clock_guard import MAX_DOWNTIME_SECONDS
from afterward.site_config.schema import Site
from afterward.timestamps import Timestamp
from afterward_alerting.working_set import WorkingSet


def limit_to_snapshots(now: Timestamp, events: Sequence[RiskEvent]) -> Timestamp:
    """Return `now`, capped at `MAX_DOWNTIME` after the newest snapshot in `events`.

    The feature service verifies its clock against a checkpoint, and alerting has none. After a longer real
    backlog, later snapshots close whatever has expired.
    """
    return min(now, max((event.snapshot.now for event in events), default=now) + MAX_DOWNTIME_SECONDS)


class AlertingHandler:
    def __init__(self, database: Database, site: Site) -> None:
        self._database = database
        self._site = site

    def handle(self, events: Sequence[RiskEvent], now: Timestamp) -> RecordSet:
        """Reconcile `events` in one transaction, and return the changed records. It is idempotent."""
        if not events:
            return RecordSet()
        with self._database.write() as connection:
            return self.reconcile(connection, events, now)

    def reconcile(self, connection: Connection, events: Sequence[RiskEvent], now: Timestamp) -> RecordSet:
        """Reconcile `events` in the transaction of `connection`, queue write-back, and return the changed
        records.
        """
        patients = set().union(*(get_patient_ids(event.snapshot) for event in events))
        encounters = set().union(*(get_encounter_ids(event.snapshot) for event in events))
        thresholds = load_thresholds(connection, self._site)
        working_set = WorkingSet(self._site, thresholds, lock_and_load(connection, patients, encounters))
        for event in events:
            working_set.apply_event(event, now)
        changes = working_set.changes
        save_records(connection, changes)
        save_thresholds(connection, thresholds, changes.assessments)
        enqueue(connection, self._site, [*changes.assessments, *changes.tasks], now)
        return changes
