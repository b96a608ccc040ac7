"""Scheduling the searches, exports and deletion syncs of every source, with one thread per source."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial

from afterward.bus.base import Producer
from afterward.errors import TransientError, UserError
from afterward.fhir.client.client import FhirClient
from afterward.retry import Backoff
from afterward.runtime import metrics
from afterward.runtime.logs import log
from afterward.site_config.schema import Site
from afterward.site_config.sources import get_resource_type
from afterward_gateway.ingest_batch import PayloadTooLargeError
from afterward_gateway.notifications import CATCH_UP_CHECKPOINT
from afterward_gateway.sources.bulk import BulkExport
from afterward_gateway.sources.context import ShutdownRequestedError, SourceContext, get_fetch_order
from afterward_gateway.sources.deletion_sync import sync_deletions
from afterward_gateway.sources.patient_source import PASS_INTERVAL_SECONDS, FeedAccess, PatientSource
from afterward_gateway.sources.polling import SearchPoller

_TICK_SECONDS = 0.5
_MIN_CATCH_UP_INTERVAL_SECONDS = 5
_BACKOFF_BY_MODE = frozendict(
    poll=Backoff(initial_seconds=2, max_seconds=300),
    export=Backoff(initial_seconds=2, max_seconds=3600),
    patient=Backoff(initial_seconds=2, max_seconds=60),
)


@dataclass
class _ScheduledJob:
    """A periodic job. `due_at` is a monotonic time, and `failure_count` counts consecutive failures."""

    run: Callable[[], None]
    interval_seconds: float
    due_at: float = 0.0
    failure_count: int = 0
    count_failing_items: Callable[[], int] = int
    """For a job that retries its items separately, returns how many are failing."""


def run_sources(site: Site, publisher: Producer, feed: FeedAccess, stop: threading.Event) -> None:
    """Fetch from every source of `site` until `stop` is set.

    Raises `UserError` at once if a source's key or token is missing, and re-raises any unexpected error.
    """
    with ExitStack() as stack:
        contexts = []
        for source in site.sources:
            client = stack.enter_context(FhirClient(source, source.required_scope))
            contexts.append(SourceContext(source, site, client, publisher, feed.store, stop))
        executor = stack.enter_context(ThreadPoolExecutor(len(contexts) or 1, "source"))
        for future in wait(
            [executor.submit(_run_source, context, feed) for context in contexts], None, FIRST_EXCEPTION
        ).done:
            if error := future.exception():
                stop.set()  # A bug must not leave the system running silently without input.
                raise error


def _create_jobs(context: SourceContext, feed: FeedAccess) -> list[_ScheduledJob]:
    """Return the source's jobs in running order. Only polling has several: deletion syncs, then searches."""
    source = context.source
    if source.mode == "patient":
        patients = PatientSource(context, feed)
        return [
            _ScheduledJob(patients, PASS_INTERVAL_SECONDS, count_failing_items=patients.count_failing_fetches)
        ]
    if source.mode == "export":
        return [_ScheduledJob(BulkExport(context), 0)]  # It enforces its own interval, across restarts.
    # Deletion syncs come first, so that their first pass starts before the initial load does.
    jobs = [
        _ScheduledJob(partial(sync_deletions, context, resource_type), 60 * source.reconcile_minutes)
        for resource_type in (source.types if source.reconcile_minutes else [])
    ]
    searches = sorted(source.searches, key=lambda search: get_fetch_order(get_resource_type(search)))
    return jobs + [
        _ScheduledJob(SearchPoller(context, search), source.interval_seconds) for search in searches
    ]


def _run_source(context: SourceContext, feed: FeedAccess) -> None:
    """Run each job of one source when it is due, until shutdown.

    A catch-up request makes every job due at once, except those that are backing off after a failure.
    """
    jobs = _create_jobs(context, feed)
    handled_request, handled_at = None, 0.0
    with suppress(ShutdownRequestedError):
        while True:
            if time.monotonic() >= handled_at + _MIN_CATCH_UP_INTERVAL_SECONDS:
                with suppress(TransientError):  # The jobs will hit the same error, and log it.
                    catch_up_request = context.checkpoints.get_checkpoint(CATCH_UP_CHECKPOINT)
                    if catch_up_request != handled_request:
                        handled_request, handled_at = catch_up_request, time.monotonic()
                        for job in jobs:
                            if not job.failure_count:
                                job.due_at = 0
            for job in jobs:
                if time.monotonic() >= job.due_at:
                    _run_job(job, context)
                    failing_count = sum((job.failure_count > 0) + job.count_failing_items() for job in jobs)
                    metrics.SOURCE_FAILURES.labels(context.source.url, context.source.mode).set(failing_count)
            context.wait(_TICK_SECONDS)


def _run_job(job: _ScheduledJob, context: SourceContext) -> None:
    """Run `job` once, and schedule it after its interval or, if it failed, after a backoff.

    Expected errors are logged and not raised, so that one rejected search does not block the others.
    """
    try:
        job.run()
    except (TransientError, UserError, PayloadTooLargeError) as error:
        job.failure_count += 1
        delay_seconds = _BACKOFF_BY_MODE[context.source.mode].compute_delay(error, job.failure_count)
        log_failure = log.warning if isinstance(error, TransientError) else log.error
        log_failure(
            "a source could not be read",
            source=context.source.url,
            cause=str(error),
            retry_in=round(delay_seconds),
        )
    else:
        job.failure_count = 0
        delay_seconds = job.interval_seconds
    job.due_at = time.monotonic() + delay_seconds
