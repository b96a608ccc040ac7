"""Runs write-back synchronously or in a thread, for tests."""

import threading
from contextlib import contextmanager

from afterward.database import outbox
from afterward.fhir.client.client import FhirClient
from afterward_alerting.writeback.fhir_repository import FhirRepository
from afterward_alerting.writeback.service import OutboxWriter, WritebackService
from tests.support.alerting_harness import AlertingHarness

LIVE = {
    "transition": {"live": True, "weekly_capacity": 500},
    "conversation": {"live": True, "harm_ratio": 4, "portal_withholds_nopat": True},
}


def create_live_harness(database, url, pathways=LIVE, **writeback):
    return AlertingHarness(database, pathways=pathways, writeback={"url": url, **writeback})


def run_writeback_until_idle(alerting_harness):
    """Run a new `OutboxWriter` until it is idle: it writes, polls for remote changes, and writes again."""
    settings = alerting_harness.site.writeback
    with FhirClient(settings, "") as client:
        writer = OutboxWriter(
            alerting_harness.database,
            alerting_harness.site,
            settings,
            FhirRepository(client),
            lambda: alerting_harness.now,
        )
        while writer.process_outbox(threading.Event()):
            pass


@contextmanager
def run_writeback_service(alerting_harness):
    stop = threading.Event()
    thread = threading.Thread(
        target=WritebackService(
            alerting_harness.database, alerting_harness.site, lambda: alerting_harness.now
        ).run,
        args=[stop],
    )
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def get_outbox_stats(alerting_harness):
    """Return the number of queued entries, and the error of each failed entry."""
    with alerting_harness.database.read() as connection:
        stats = outbox.get_backlog_stats(connection)
        return stats.waiting, [entry.error for entry in outbox.list_failed(connection)]
