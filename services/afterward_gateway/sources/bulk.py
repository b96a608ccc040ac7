"""Bulk Data `$export`: one job at a time, from its kick-off request to its last file."""

import time
from contextlib import suppress
from urllib.parse import urlencode

from afterward.errors import TransientError, UserError
from afterward.fhir.client.responses import HttpTransientError, parse_retry_after
from afterward.site_config.sources import get_resource_type
from afterward.timestamps import Timestamp
from afterward_gateway.sources.checkpoint_keys import build_export_checkpoint_id
from afterward_gateway.sources.context import (
    RequestRejectedError,
    SourceCheckpoint,
    SourceContext,
    format_whole_seconds,
    parse_response,
)
from afterward_gateway.sources.export_files import ExportManifest, download_export_file

_MAX_POLL_INTERVAL_SECONDS = 60
_MAX_FAILED_POLLS = 12
"""With the scheduler's backoff, one to two hours."""


class _ExportCheckpoint(SourceCheckpoint):
    """The checkpoint of an export. `url` is the status URL of the job in progress."""

    loaded: bool = False
    """The initial load has ended, even if its errors kept `since` from advancing."""
    finished: Timestamp = 0.0
    """When the last export ended, by this host's clock."""
    files_done: int = 0
    failed: bool = False


class BulkExport:
    """A callable that runs one export of a source per call."""

    def __init__(self, context: SourceContext) -> None:
        self._context = context
        self._checkpoint_id = build_export_checkpoint_id(context.source)
        self._failed_poll_count = 0

    def __call__(self) -> None:
        """Resume the export in progress, or start one when it is due, and publish its files.

        A checkpoint is saved after each file. Raises `UserError` if the export was rejected or reported
        errors.
        """
        context = self._context
        job = context.load_checkpoint(self._checkpoint_id, _ExportCheckpoint)
        if not (status_url := job.url):
            # Servers rate-limit exports, so neither a restart nor a notification starts one early.
            context.wait(max(0, job.finished + context.source.interval_seconds - time.time()))
            status_url = self._start_export(job.since)
            job = _ExportCheckpoint(job.since, url=status_url, loaded=job.loaded)
            context.save_checkpoint(self._checkpoint_id, job)
        # A full export repeats old data, which must restore no erased patient and create no overdue Task.
        is_backfill = not (job.loaded and context.source.incremental)
        try:
            manifest = self._wait_for_manifest(status_url)
            for index in range(job.files_done, len(manifest.files)):
                try:
                    is_complete = download_export_file(context, manifest, index, is_backfill=is_backfill)
                except RequestRejectedError:  # Signed links may expire long before their files do.
                    file_count, manifest = len(manifest.files), self._wait_for_manifest(status_url)
                    if len(manifest.files) != file_count:
                        raise
                    is_complete = download_export_file(context, manifest, index, is_backfill=is_backfill)
                job.failed |= not is_complete
                job.files_done = index + 1
                context.save_checkpoint(self._checkpoint_id, job)
        except RequestRejectedError:  # The job or its files expired. After any other error, resume it.
            context.save_checkpoint(self._checkpoint_id, _ExportCheckpoint(job.since, loaded=job.loaded))
            raise
        since = job.since if job.failed else manifest.transaction_timestamp
        context.save_checkpoint(
            self._checkpoint_id, _ExportCheckpoint(since, loaded=True, finished=time.time())
        )
        with suppress(TransientError, UserError):  # This only lets the server free the files sooner.
            context.client.request("DELETE", status_url)
        if job.failed:
            raise UserError(
                "the export reported errors, which were dead-lettered; the next export repeats its period"
            )

    def _start_export(self, since: Timestamp | None) -> str:
        """Request an export of the changes after `since` (None for the initial load); return its status
        URL.
        """
        context, source = self._context, self._context.source
        context.client.require_granted_scopes(*source.types)
        parameters = [
            ("_typeFilter", search)
            for search in source.searches
            if "?" in search and get_resource_type(search) not in source.searches
        ]
        since = context.history_from if since is None else since - 60 * source.overlap_minutes
        if since is not None and source.incremental:
            parameters.append(("_since", format_whole_seconds(since)))
        operation = f"Group/{source.group}/$export" if source.group else "$export"
        headers = {"Prefer": "respond-async", "Cache-Control": "no-cache"}
        # An unencoded comma separates two values, so one within a filter must be encoded.
        request = f"{operation}?_type={','.join(source.types)}&{urlencode(parameters)}".rstrip("&")
        response = context.client.request("GET", request, headers=headers)
        if response.status_code != 202 or "content-location" not in response.headers:
            raise RequestRejectedError(response.status_code, request)
        return str(response.headers["content-location"])

    def _wait_for_manifest(self, url: str) -> ExportManifest:
        """Poll the status `url` until the export is complete, and return its manifest."""
        interval_seconds = 1.0
        while True:
            try:
                response = self._context.client.request("GET", url, headers={"Accept": "application/json"})
            except HttpTransientError as error:
                self._raise_if_job_failed(error)
                raise
            self._failed_poll_count = 0
            if response.status_code != 202:
                return parse_response(ExportManifest, response, "the export's status")
            self._context.wait(parse_retry_after(response) or interval_seconds)
            interval_seconds = min(2 * interval_seconds, _MAX_POLL_INTERVAL_SECONDS)

    def _raise_if_job_failed(self, error: HttpTransientError) -> None:
        """Count a failed status poll, and raise `RequestRejectedError` if the job itself has failed.

        A failed job returns 5xx permanently: usually 500, but possibly another status, or one marked
        transient.
        """
        if error.status is None or error.status < 500:
            return
        self._failed_poll_count += 1
        if (error.status == 500 and not error.transient) or self._failed_poll_count >= _MAX_FAILED_POLLS:
            self._failed_poll_count = 0
            raise RequestRejectedError(error.status, "the export's status") from None
