"""The write-back loop, which drains the outbox and polls the server's Tasks for changes."""

import threading
import time
from contextlib import suppress

from afterward.database import outbox
from afterward.database.connection import Database
from afterward.database.outbox import OutboxEntry
from afterward.errors import TransientError, UserError
from afterward.fhir.client.client import FhirClient
from afterward.fhir.client.responses import HttpTransientError
from afterward.retry import Backoff, RetryCancelledError, call_with_retry
from afterward.runtime import metrics
from afterward.runtime.logs import format_error, log
from afterward.site_config.schema import Site
from afterward.site_config.writeback import WritebackSettings
from afterward.timestamps import HOUR, Clock
from afterward_alerting.writeback.capabilities import build_required_scope, require_capabilities
from afterward_alerting.writeback.fhir_repository import (
    FhirRepository,
    RecordNotReadyError,
    RemoteResource,
    WriteRejectedError,
)
from afterward_alerting.writeback.record_sync import RecordSynchronizer

OUTBOX_BATCH_SIZE = 40
IDLE_SECONDS = 0.5
_METRICS_INTERVAL_SECONDS = 10
SERVICE_BACKOFF = Backoff(initial_seconds=1, max_seconds=60)
ENTRY_BACKOFF = Backoff(initial_seconds=1, max_seconds=HOUR)
MAX_ATTEMPTS = 45
"""With retry delays that grow to an hour, this allows about a day for a patient to appear on the server."""


class WritebackService:
    """The worker that writes outbox entries to the site's FHIR server and updates the outbox gauges."""

    def __init__(self, database: Database, site: Site, clock: Clock) -> None:
        self._database, self._site, self._clock = database, site, clock
        self._next_gauge_update_time = 0.0

    def run(self, stop: threading.Event) -> None:
        """Run write-back, if it is enabled, until `stop` is set. Every error is retried."""
        settings = self._site.writeback
        if settings is None or not self._site.pathways.written_back:
            return
        with FhirClient(settings, build_required_scope(settings)) as client:
            writer = OutboxWriter(self._database, self._site, settings, FhirRepository(client), self._clock)

            def process_round() -> bool:
                self._update_gauges()
                return writer.process_outbox(stop)

            def report_error(error: Exception, _delay_seconds: float) -> None:
                log.error("Write-back is waiting", why=_describe_error(error))
                metrics.TRANSIENT_ERRORS.labels("write-back").inc()

            # Retry every exception: no response may stop alerting, which shares the process.
            with suppress(RetryCancelledError):
                while True:
                    if not call_with_retry(
                        process_round, SERVICE_BACKOFF, report_error, retry_on=Exception, stop=stop
                    ):
                        stop.wait(IDLE_SECONDS)

    def _update_gauges(self) -> None:
        """Set the outbox gauges, unless they were set within the last `_METRICS_INTERVAL_SECONDS`."""
        if time.monotonic() >= self._next_gauge_update_time:
            with self._database.read() as connection:
                backlog = outbox.get_backlog_stats(connection)
            metrics.OUTBOX_PENDING.set(backlog.waiting)
            metrics.OUTBOX_REJECTED.set(backlog.refused)
            metrics.OUTBOX_AGE.set(0 if backlog.oldest is None else self._clock() - backlog.oldest)
            self._next_gauge_update_time = time.monotonic() + _METRICS_INTERVAL_SECONDS


class OutboxWriter:
    """Writes due outbox entries to `remote`, and polls it for changes to Tasks."""

    def __init__(
        self,
        database: Database,
        site: Site,
        settings: WritebackSettings,
        remote: FhirRepository,
        clock: Clock,
    ) -> None:
        self._database, self._site, self._settings = database, site, settings
        self._remote, self._clock = remote, clock
        self._synchronizer = RecordSynchronizer(database, site, settings, remote, clock)
        self._started = False
        self._entries_to_poll: list[OutboxEntry] = []
        self._next_poll_time = 0.0

    def process_outbox(self, stop: threading.Event) -> bool:
        """Write one batch of due entries, and poll one batch of Tasks for remote changes.

        Returns False if there was no work, or if another replica holds the write-back lock. The first call
        also checks the server's capabilities and queues the backlog.
        """
        if not self._started:
            require_capabilities(self._remote, self._settings)
            with self._database.write() as connection:
                outbox.enqueue_backlog(connection, self._site, self._clock())
            self._started = True
        with self._database.try_writeback_lock() as has_lock:
            if not has_lock:
                return False
            # Retries use the wall clock, which advances even when the application's clock is fixed.
            with self._database.read() as connection:
                entries = outbox.list_pending(connection, self._site, time.time(), OUTBOX_BATCH_SIZE)
            for entry in entries:
                if not stop.is_set():
                    self._send_entry(entry)
            return self._poll_remote_tasks() or bool(entries)

    def _send_entry(self, entry: OutboxEntry) -> None:
        """Write the record of `entry`, and mark the entry as sent, postponed or rejected.

        Raises `TransientError` and `UserError`, which affect all entries.
        """
        try:
            result = self._synchronizer.sync_entry(entry)
        except HttpTransientError as error:
            with self._database.write() as connection:
                outbox.schedule_retry(connection, entry, str(error), time.time(), count_attempt=False)
            raise
        except TransientError, UserError:
            raise
        except Exception as error:
            with self._database.write() as connection:
                if isinstance(error, RecordNotReadyError) and entry.attempts < MAX_ATTEMPTS:
                    retry_at = time.time() + ENTRY_BACKOFF.compute_delay(error, entry.attempts + 1)
                    outbox.schedule_retry(connection, entry, str(error), retry_at, count_attempt=True)
                else:
                    log.warning(
                        "Write-back of a record was rejected", kind=entry.kind, why=_describe_error(error)
                    )
                    outbox.mark_rejected(connection, entry, _describe_error(error))
        else:
            with self._database.write() as connection:
                outbox.mark_sent(connection, entry.id, *result)

    def _poll_remote_tasks(self) -> bool:
        """Poll one batch of open Tasks, queue those that changed on the server, and return whether any
        were polled.

        Only one batch is polled per call, so that a long list delays no write.
        """
        if self._settings.observations:
            return False
        if not self._entries_to_poll and time.monotonic() >= self._next_poll_time:
            self._next_poll_time = time.monotonic() + self._settings.poll_seconds
            with self._database.read() as connection:
                self._entries_to_poll = outbox.list_sent_open_tasks(connection, self._site)
        entries = self._entries_to_poll[-OUTBOX_BATCH_SIZE:]
        del self._entries_to_poll[-OUTBOX_BATCH_SIZE:]
        if not entries:
            return False
        ids = ",".join(entry.id for entry in entries)
        resources = self._remote.search("Task", max_pages=1, _id=ids, _count=str(OUTBOX_BATCH_SIZE))
        version_tokens = {
            resource.get("id"): RemoteResource.from_resource(resource).version_token for resource in resources
        }
        # A search result may be stale, so only queue the Task. Sending reads it and imports the changes.
        if changed_ids := [
            entry.id
            for entry in entries
            if entry.receipt is None or version_tokens.get(entry.id) != entry.receipt
        ]:
            with self._database.write() as connection:
                outbox.enqueue_again(connection, changed_ids, self._clock())
        return True


def _describe_error(error: Exception) -> str:
    """Return a description of `error` that contains no patient data."""
    return str(error) if isinstance(error, RecordNotReadyError | WriteRejectedError) else format_error(error)
