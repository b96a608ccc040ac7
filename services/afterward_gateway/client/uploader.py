"""Uploading files in order, with retries, and summarizing the result."""

import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from afterward.errors import TransientError, UserError
from afterward.retry import Backoff, call_with_retry
from afterward_gateway.client.chunks import UploadChunk, iter_upload_chunks
from afterward_gateway.ingest_batch import IngestResult

_MAX_REASONS = 10
_BACKOFF = Backoff(initial_seconds=2, max_seconds=10)


class Transport(Protocol):
    """A destination for uploads. `name` identifies it in messages."""

    name: str

    def upload(self, chunk: UploadChunk) -> IngestResult:
        """Send `chunk`, blocking until it is durable, and return its counts. May raise `TransientError`."""

    def close(self) -> None: ...


def upload_files(files: Sequence[Path], transport: Transport, timeout_seconds: float) -> IngestResult:
    """Upload `files` in order, with a progress bar on a terminal, and return the total counts.

    Each chunk is retried for at most `timeout_seconds`.
    """
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    columns = (BarColumn(), MofNCompleteColumn(), TextColumn("files {task.description}"), TimeElapsedColumn())
    total = IngestResult()
    try:
        with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
            task = progress.add_task("", total=len(files))
            for file in files:
                for chunk in iter_upload_chunks(file):
                    total.add(_upload_with_retry(chunk, transport, timeout_seconds, console))
                    progress.update(task, description=f"{total.accepted:,} resources")
                progress.advance(task)
    except (TransientError, UserError) as error:
        progress_note = (
            f"{total.accepted:,} resources were sent before that. Sending them again does no harm."
        )
        raise type(error)(f"{error}\n{progress_note}" if total.accepted else str(error)) from None
    return total


def _upload_with_retry(
    chunk: UploadChunk, transport: Transport, timeout_seconds: float, console: Console
) -> IngestResult:
    """Upload `chunk`, retrying transient errors with exponential backoff.

    Raises `TransientError` if the next attempt would start more than `timeout_seconds` after the first.
    """
    deadline = time.monotonic() + timeout_seconds

    def report_or_give_up(error: Exception, delay_seconds: float) -> None:
        if time.monotonic() + delay_seconds > deadline:
            raise TransientError(f"{error}. Gave up at {chunk.file}, line {chunk.first_line}.") from None
        console.print(f"{error}. Retrying in {delay_seconds:.0f} s.")

    return call_with_retry(lambda: transport.upload(chunk), _BACKOFF, report_or_give_up)


def format_upload_summary(result: IngestResult) -> list[str]:
    """Return lines that report the skipped and rejected records, with the most common reasons once each."""
    lines = []
    if result.skipped:
        lines.append(f"Skipped {result.skipped:,} of types that no program reads.")
    if result.rejected:
        lines.append(f"Rejected {result.rejected:,} that could not be read, such as:")
        first_locations = {reason: location for location, reason in reversed(result.errors)}
        reasons = Counter(reason for _, reason in result.errors).most_common(_MAX_REASONS)
        lines += [f"  {first_locations[reason]}: {reason}" for reason, _ in reasons]
    return lines
