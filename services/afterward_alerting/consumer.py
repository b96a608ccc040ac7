"""Consumes `risk.events` from the offsets that are stored in the database.

A database that was restored or failed over therefore reads the events that it lacks again. If the topic no
longer has them, the feature service is asked to republish every snapshot.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from math import inf

from msgspec.structs import replace
from sqlalchemy import Connection

from afterward.bus.base import RISK_EVENTS, Batch, Bus, Consumer, compute_lag
from afterward.bus.refresh import request_refresh
from afterward.database.connection import Database, begin_savepoint
from afterward.database.lost_work import lock_open_tasks, mark_lost_work, read_open_tasks
from afterward.database.offsets import (
    InputState,
    StaleBatchError,
    advance_offsets,
    get_staff_version,
    has_patients,
    increment_checkpoint,
    read_input_state,
    write_input_state,
)
from afterward.errors import TransientError
from afterward.events import RiskEvent
from afterward.runtime import metrics
from afterward.runtime.batch_processor import BatchProcessor
from afterward.runtime.dead_letters import DeadLetterProducer
from afterward.runtime.erasures import Tombstones
from afterward.runtime.logs import log
from afterward.runtime.losses import report_topic_loss
from afterward.settings import Settings
from afterward.site_config.schema import Site
from afterward.timestamps import Clock, Timestamp
from afterward_alerting.handler import AlertingHandler, limit_to_snapshots
from afterward_alerting.recovery import Progress, Recovery, plan_recovery, select_recovered_tasks

GROUP = "alerting"

_SYNCHRONIZE_INTERVAL_SECONDS = 2


class RiskEventConsumer:
    """Applies batches of risk events to the database, storing their offsets in the same transaction."""

    _connection: Connection
    """The transaction of the batches that are being stored."""
    _now: Timestamp
    """Read before each transaction, since the clock's verification needs a connection of its own."""

    def __init__(
        self, bus: Bus, database: Database, consumer: Consumer, site: Site, settings: Settings, clock: Clock
    ) -> None:
        self._bus, self._database, self._consumer, self._site = bus, database, consumer, site
        self._clock, self._handler = clock, AlertingHandler(database, site)
        self._tombstones = Tombstones(bus)
        self._processor = BatchProcessor(
            RiskEvent, self._reconcile_events, bus, None, DeadLetterProducer(bus, settings.dead_letter_limit)
        )
        self._state = InputState()
        self._batches: Sequence[Batch] = ()
        self._next_synchronization = -inf

    def step(self, timeout: float) -> bool:
        """Poll for up to `timeout` seconds, store what arrived, and return whether there was work.

        A crash or a `TransientError` at any point loses no event.
        """
        try:
            self._update_state()
            batches = self._consumer.poll(timeout, self._state.offsets)
            if any(map(_has_gap, batches)) and self.synchronize():
                return True  # the topic has lost messages, and the offsets have moved
            if batches:
                self._store_batches(batches)
        except StaleBatchError:
            self._next_synchronization = -inf
            return True
        except TransientError:
            self._next_synchronization = -inf
            raise
        return bool(batches)

    def close(self) -> None:
        """Checkpoint the last staff writes, since a restore often follows a shutdown."""
        with suppress(TransientError):
            self._update_state(only_after_staff_writes=True)

    def _update_state(self, *, only_after_staff_writes: bool = False) -> None:
        """Reload the stored offsets, call `synchronize` if it is due or they moved back, and checkpoint
        staff writes.
        """
        with self._database.read() as connection:
            state, staff_version = read_input_state(connection), get_staff_version(connection)
        if only_after_staff_writes and staff_version == state.staff_version:
            return
        previous = self._state
        is_continuous = state.topic_id == previous.topic_id and state.checkpoint >= previous.checkpoint
        if (
            is_continuous
            and not compute_lag(state.offsets, previous.offsets)
            and time.monotonic() < self._next_synchronization
        ):
            self._state = state
        elif self.synchronize():
            return  # `staff_version` may be stale; the next step reads it again
        if staff_version != self._state.staff_version:
            with self._database.write() as connection:
                is_incremented = increment_checkpoint(connection, self._state.checkpoint, staff_version)
            if is_incremented:
                self._state = replace(self._state, checkpoint=self._state.checkpoint + 1)
                self._bus.set_checkpoint(self._state.checkpoint)

    def synchronize(self) -> bool:
        """Compare the database with the bus, and recover if either has reverted to an older state.

        Returns whether the stored input state was changed.
        """
        bus, previous, self._now = self._bus, self._state, self._clock()
        topic_id, checkpoint = bus.get_topic_id(RISK_EVENTS), bus.get_checkpoint()
        observed = previous.offsets if previous.topic_id == topic_id else {}
        committed = bus.get_committed_offsets(RISK_EVENTS, GROUP)
        progress = Progress(topic_id, max(checkpoint, previous.checkpoint), committed, observed)
        with self._database.read() as connection:
            stored = read_input_state(connection)
            state = self._plan_recovery(connection, stored, progress).state
        if state != stored:
            state = self._recover(progress)
        if previous.topic_id not in ("", state.topic_id):
            self._consumer.reset()
        self._state = state
        if checkpoint < state.checkpoint:
            bus.set_checkpoint(state.checkpoint)
        # The group's offsets only show progress. After a crash or a rewind they differ from those stored.
        changed = {
            partition: offset
            for partition, offset in state.offsets.items()
            if committed.get(partition, 0) != offset
        }
        self._consumer.commit(
            [Batch(RISK_EVENTS, partition, offset, offset, []) for partition, offset in changed.items()]
        )
        self._next_synchronization = time.monotonic() + _SYNCHRONIZE_INTERVAL_SECONDS
        return state != stored

    def _plan_recovery(self, connection: Connection, stored: InputState, progress: Progress) -> Recovery:
        starts, ends = self._bus.get_start_offsets(RISK_EVENTS), self._bus.get_end_offsets(RISK_EVENTS)
        is_legacy = not stored.topic_id and has_patients(connection)
        return plan_recovery(stored, progress, starts, ends, self._now, is_legacy=is_legacy)

    def _recover(self, progress: Progress) -> InputState:
        """Plan and apply the recovery in one transaction, and return the new input state.

        It requests a refresh if the topic lacks events, and marks the open tasks if the database reverted.
        """
        with self._database.write() as connection:
            lock_open_tasks(connection)
            # Another replica may have recovered while this one waited for the locks.
            recovery = self._plan_recovery(connection, read_input_state(connection, lock=True), progress)
            if recovery.needs_refresh:
                request_refresh(self._bus)  # before the commit, so that a crash repeats it
            if recovery.is_rewound:
                mark_lost_work(connection, self._site, read_open_tasks(connection), self._now)
            write_input_state(connection, recovery.state)
        if recovery.is_rewound:
            metrics.DATABASE_REWINDS.inc()
            log.error("The database has reverted to an older state", refresh_requested=recovery.needs_refresh)
        elif recovery.needs_refresh:
            report_topic_loss(RISK_EVENTS, "the database's offsets are out of its range")
        return recovery.state

    def _store_batches(self, batches: Sequence[Batch]) -> None:
        """Apply `batches` and advance the stored offsets in one transaction, then commit the group's
        offsets.
        """
        self._batches, self._now = batches, self._clock()
        self._tombstones.load()
        with self._database.write() as self._connection:
            self._processor.handle(batches)
            advance_offsets(self._connection, self._state.topic_id, batches)
        self._consumer.commit(batches)

    def _reconcile_events(self, events: Sequence[RiskEvent]) -> None:
        """Apply `events` in a savepoint of the current transaction, skipping those of erased patients."""
        events = [event for event in events if not self._tombstones.is_snapshot_erased(event.snapshot)]
        now = limit_to_snapshots(self._now, events)
        with begin_savepoint(self._connection):  # The processor bisects and retries a failed batch.
            changes = self._handler.reconcile(self._connection, events, now)
            if recovered := select_recovered_tasks(self._state, self._batches, changes.tasks, now):
                mark_lost_work(self._connection, self._site, recovered, now)


def _has_gap(batch: Batch) -> bool:
    """Return whether `batch` skips offsets at its start, which may mean that the topic lost messages."""
    return (batch.records[0].offset if batch.records else batch.end) != batch.start
