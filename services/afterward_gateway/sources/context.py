"""The connection, checkpoints and helpers that polling, export and deletion sync share."""

import threading
from dataclasses import dataclass
from datetime import UTC

import httpx2
from msgspec import Struct, json

from afterward.bus.base import Producer
from afterward.errors import InvalidRecordError, UserError
from afterward.fhir.client.client import FhirClient
from afterward.fhir.decoding import decode_document
from afterward.fhir.parser import FhirParser
from afterward.runtime.logs import log
from afterward.site_config.schema import Site
from afterward.site_config.sources import SourceSettings
from afterward.state_store.base import CheckpointStore
from afterward.timestamps import Timestamp, get_day_start, to_iso
from afterward_gateway.ingest_batch import IngestBatch
from afterward_gateway.sources.checkpoint_keys import compute_checkpoint_key


class ShutdownRequestedError(Exception):
    """The process is stopping. The saved checkpoints let the next one resume."""


class RequestRejectedError(UserError):
    """The server returned an error `status`. Its body is omitted, since it may quote patient data."""

    def __init__(self, status: int, description: str) -> None:
        super().__init__(f"the server returned HTTP {status} for {description}")
        self.status = status


def parse_response[T](response_type: type[T], response: httpx2.Response, description: str) -> T:
    """Decode `response` as `response_type`. `description` names the request in errors.

    Raises `RequestRejectedError` for an error status, and `UserError` for an invalid body.
    """
    if not response.is_success:
        raise RequestRejectedError(response.status_code, description)
    try:
        return decode_document(json.Decoder(response_type), response.content)
    except InvalidRecordError as error:
        raise UserError(f"the server's response to {description} cannot be read: {error}") from None


def format_whole_seconds(timestamp: Timestamp) -> str:
    """Return `timestamp` as a FHIR instant, truncated to whole seconds."""
    return to_iso(int(timestamp))


def get_fetch_order(resource_type: str) -> bool:
    """Return a sort key that puts Encounter after every other resource type.

    A stay is scored as soon as it arrives, so the rest of its chart should be there first.
    """
    return resource_type == "Encounter"


class SourceCheckpoint(Struct):
    """The progress of a search or an export. It is saved only after the data it covers is durable."""

    since: Timestamp | None = None
    """The server time at which the last complete pass started. None until the initial load is complete."""
    began: Timestamp | None = None
    """The server time at which the pass in progress started."""
    url: str | None = None
    """The URL at which that pass resumes."""


@dataclass
class SourceContext:
    """One source's settings and client, with the bus, checkpoint store and stop event that it uses."""

    source: SourceSettings
    site: Site
    client: FhirClient
    publisher: Producer
    checkpoints: CheckpointStore
    stop: threading.Event

    def __post_init__(self) -> None:
        self._parser = FhirParser(self.site)

    @property
    def history_from(self) -> Timestamp | None:
        return get_day_start(self.source.history_from, UTC) if self.source.history_from else None

    def create_batch(self, description: str, *, is_backfill: bool) -> IngestBatch:
        """Return an empty batch whose dead letters are located by the source's URL and `description`."""
        base_urls = [*self.site.base_urls, self.source.url]
        return IngestBatch(
            f"{self.source.url} ({description})", base_urls, self._parser, is_backfill=is_backfill
        )

    def publish(self, batch: IngestBatch) -> None:
        """Publish `batch`, logging a warning if any record was dead-lettered."""
        result = batch.publish(self.publisher)
        if result.rejected:
            log.warning("fetched records were dead-lettered", source=self.source.url, records=result.rejected)

    def wait(self, seconds: float = 0) -> None:
        """Sleep for `seconds`. Raises `ShutdownRequestedError` as soon as `stop` is set, even for 0."""
        if self.stop.wait(seconds):
            raise ShutdownRequestedError

    def load_checkpoint[T](self, checkpoint_id: str, checkpoint_type: type[T]) -> T:
        """Return this source's checkpoint `checkpoint_id`, or a default one if none is stored."""
        stored = self.checkpoints.get_checkpoint(compute_checkpoint_key(self.source, checkpoint_id))
        return json.decode(stored or "{}", type=checkpoint_type)

    def save_checkpoint(self, checkpoint_id: str, checkpoint: SourceCheckpoint) -> None:
        """Store `checkpoint` as this source's checkpoint `checkpoint_id`."""
        key = compute_checkpoint_key(self.source, checkpoint_id)
        self.checkpoints.set_checkpoint(key, json.encode(checkpoint).decode())


class OutcomeIssue(Struct):
    severity: str = ""


class OperationOutcome(Struct):
    """The part of a FHIR OperationOutcome that tells whether it reports a failure."""

    issue: tuple[OutcomeIssue, ...] = ()

    @property
    def is_failure(self) -> bool:
        return any(issue.severity in ("error", "fatal") for issue in self.issue)
