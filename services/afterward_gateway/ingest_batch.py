"""Conversion of FHIR documents and HL7 v2 messages to durable messages, shared by every ingest path."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import batched

from afterward.bus.base import (
    BACKFILL_HEADER,
    FHIR_EVENTS,
    FHIR_REJECTED,
    MAX_BATCH_MESSAGES,
    MAX_MESSAGE_BYTES,
    Message,
    MessagesRejectedError,
    Producer,
)
from afterward.bus.dead_letter_message import DeadLetterMessage
from afterward.domain_types import READ_TYPES
from afterward.errors import InvalidRecordError
from afterward.fhir.bundles import ExtractedResource, Rejection, build_deletion_message, extract_resources
from afterward.fhir.decoding import MultipleDocumentsError
from afterward.fhir.parser import FhirParser
from afterward.hl7v2.splitting import is_hl7v2, iter_numbered_messages
from afterward.runtime import metrics
from afterward.runtime.dead_letters import publish_rejected
from afterward.runtime.logs import format_error
from afterward_gateway.acknowledgments import MessageHeader

MAX_REPORTED_ERRORS = 100
MAX_REQUEST_RECORDS = 1_000_000
"""The limit, per request, on lines, on the entries of one Bundle, and on resources in total."""
MAX_REJECTED_RECORDS = 100_000
"""The limit per request. Above it the input is not FHIR, and would only flood the dead-letter topic."""

_NDJSON_HINT = " (over HTTP, the Content-Type application/fhir+ndjson)"


class PayloadTooLargeError(Exception):
    """A request exceeds a limit. It is rejected entirely, and none of it is stored."""


@dataclass
class IngestResult:
    """Counts of the records that were accepted, dead-lettered and skipped."""

    accepted: int = 0
    rejected: int = 0
    skipped: int = 0
    """Resources of types that no program reads, and unused HL7 v2 messages. They are not stored."""
    errors: list[tuple[str, str]] = field(default_factory=list)
    """The (location, reason) of the first `MAX_REPORTED_ERRORS` dead letters."""
    invalid_entries: set[int] = field(default_factory=set)
    """The 1-based numbers of the rejected entries, if the input was a single Bundle."""

    def add(self, other: IngestResult) -> None:
        """Add the counts and errors of `other` to this result."""
        self.accepted += other.accepted
        self.rejected += other.rejected
        self.skipped += other.skipped
        self.errors += other.errors[: MAX_REPORTED_ERRORS - len(self.errors)]


class IngestBatch:
    """Collects the messages and dead letters of one request, page or file chunk, then publishes them.

    `origin` names the input in dead-letter locations. With a `parser`, whatever the feature service would
    reject is dead-lettered here, while its location is still known and the sender can be told. For HL7 v2
    it must be a `DocumentParser`.
    """

    def __init__(
        self, origin: str, base_urls: Collection[str], parser: FhirParser | None, *, is_backfill: bool
    ) -> None:
        self._origin, self._base_urls, self._parser, self._is_backfill = (
            origin,
            base_urls,
            parser,
            is_backfill,
        )
        self._ingested_types = parser.site.ingested_types if parser else READ_TYPES
        self._headers = [(BACKFILL_HEADER, b"1")] if is_backfill else []
        self._dead_letters: list[DeadLetterMessage] = []
        self._invalid_entries: set[int] = set()
        self._skipped_count = 0
        self._events: list[Message] = []
        self._locations: dict[int, tuple[int | None, int | None]] = {}
        """The line and Bundle entry of each of `_events`, by its `id`."""
        self._hl7v2_outcomes: Counter[str] = Counter()

    def add_document(self, document: bytes, line: int | None = None, deleted_by: str | None = None) -> None:
        """Add a message or a dead letter for each resource in `document`, skipping unread types.

        `line` is its line number in an NDJSON input. `deleted_by` is the FHIR instant for deletions that have
        no date of their own. Raises `PayloadTooLargeError` if the batch exceeds a record limit.
        """
        try:
            for part in extract_resources(document, self._base_urls):
                if isinstance(part, Rejection):
                    self.add_rejection(part, line)
                elif part.resource.partition("/")[0] not in self._ingested_types:
                    self._skipped_count += 1
                elif reason := self._find_rejection_reason(part):
                    self.add_rejection(Rejection(reason, part.body, part.entry), line)
                else:
                    is_undated_deletion = part.deleted and not part.deleted_at
                    body = (
                        build_deletion_message(part.resource, deleted_by)
                        if is_undated_deletion
                        else part.body
                    )
                    # One key for all versions of a resource keeps them in their order of arrival.
                    self._add_event(part.resource.encode()[:256], body, line, part.entry)
        except InvalidRecordError as error:
            hint = _NDJSON_HINT if line is None and isinstance(error, MultipleDocumentsError) else ""
            self.add_rejection(Rejection(f"{error}{hint}", document), line)
        except PayloadTooLargeError, MemoryError:
            raise
        except Exception as error:  # A bug that one unusual record triggers must not block the rest.
            self.add_rejection(Rejection(f"reading it failed: {format_error(error)}", document), line)

    def _add_event(self, key: bytes, body: bytes, line: int | None, entry: int | None = None) -> None:
        """Add a message for `fhir.events`. Raises `PayloadTooLargeError` above `MAX_REQUEST_RECORDS`."""
        if len(self._events) == MAX_REQUEST_RECORDS:
            raise PayloadTooLargeError(f"The request exceeds the limit of {MAX_REQUEST_RECORDS:,} resources.")
        event = Message(key, body, self._headers)
        self._events.append(event)
        self._locations[id(event)] = line, entry

    def add_hl7v2_messages(self, data: bytes, first_line: int | None = None) -> None:
        """Add each HL7 v2 message in `data`. With `first_line`, dead letters have line numbers from it."""
        for line, message in iter_numbered_messages(data, first_line or 1):
            self.add_hl7v2_message(message, line if first_line else None)

    def add_hl7v2_message(self, message: bytes, line: int | None = None) -> None:
        """Add `message` as an event or a dead letter, or skip it if the parser does.

        Raises `PayloadTooLargeError` if the batch exceeds a record limit.
        """
        try:
            is_used = self._validate_hl7v2_message(message)
        except MemoryError:
            raise
        except Exception as error:  # A bug that one unusual message triggers must not block the rest.
            prefix = "" if isinstance(error, InvalidRecordError) else "reading it failed: "
            self.add_hl7v2_rejection(Rejection(prefix + format_error(error), message), line)
            return
        self._hl7v2_outcomes["accepted" if is_used else "skipped"] += 1
        if is_used:
            self._add_event(MessageHeader.parse(message).sender_key, message, line)
        else:
            self._skipped_count += 1

    def _validate_hl7v2_message(self, message: bytes) -> bool:
        """Return whether `message` must be stored. Raises `InvalidRecordError` if it is invalid.

        A message without facts is stored unless the parser skips it, since a new mapping may give it some.
        """
        if not is_hl7v2(message):
            raise InvalidRecordError("the text does not begin with an MSH segment")
        if len(message) > MAX_MESSAGE_BYTES:
            raise InvalidRecordError(f"the HL7 v2 message exceeds the limit of {MAX_MESSAGE_BYTES >> 20} MiB")
        if self._parser is None:
            return True
        self._parser.stats.skipped.clear()
        results = self._parser.parse(message)
        for result in results:
            if isinstance(result, Rejection):
                raise InvalidRecordError(result.reason)
        return bool(results) or not self._parser.stats.skipped

    def add_hl7v2_rejection(self, rejection: Rejection, line: int | None = None) -> None:
        """Add a dead letter for the `rejection` of an HL7 v2 message, and count it."""
        self._hl7v2_outcomes["rejected"] += 1
        self.add_rejection(rejection, line)

    def _find_rejection_reason(self, part: ExtractedResource) -> str | None:
        """Return why `part` must be dead-lettered (too large, or rejected by the parser), or None."""
        if len(part.body) > MAX_MESSAGE_BYTES:
            return f"one resource exceeds the limit of {MAX_MESSAGE_BYTES >> 20} MiB: omit its attachments"
        for parsed in self._parser.parse(part.body) if self._parser else ():
            if isinstance(parsed, Rejection):
                return parsed.reason
        return None

    def add_rejection(self, rejection: Rejection, line: int | None = None) -> None:
        """Add a dead letter for `rejection`. Raises `PayloadTooLargeError` above `MAX_REJECTED_RECORDS`."""
        if len(self._dead_letters) == MAX_REJECTED_RECORDS:
            first_reason = self._dead_letters[0].reason
            raise PayloadTooLargeError(
                f"More than {MAX_REJECTED_RECORDS:,} records cannot be read. The first: {first_reason}."
            )
        location = self._origin
        location += f", line {line}" if line else ""
        if rejection.entry:
            location += f", entry {rejection.entry}"
            self._invalid_entries.add(rejection.entry)
        self._dead_letters.append(
            DeadLetterMessage(location, rejection.reason, rejection.record, self._is_backfill)
        )

    def compute_fingerprints(self) -> set[int]:
        """Return the hash of each message and dead letter in the batch, for `drop_duplicates`."""
        event_hashes = {hash(event.value) for event in self._events}
        return event_hashes | {hash(dead_letter.record) for dead_letter in self._dead_letters}

    def drop_duplicates(self, fingerprints: Collection[int]) -> None:
        """Remove the messages and dead letters whose hash is in `fingerprints`."""
        self._events = [event for event in self._events if hash(event.value) not in fingerprints]
        self._dead_letters = [
            dead_letter for dead_letter in self._dead_letters if hash(dead_letter.record) not in fingerprints
        ]

    def publish(self, publisher: Producer) -> IngestResult:
        """Publish the messages and dead letters, blocking until all are durable, and return the counts.

        After a `TransientError` some may be stored; publishing them again is harmless.
        """
        accepted_count = len(self._events)
        for messages in batched(self._events, MAX_BATCH_MESSAGES[FHIR_EVENTS], strict=False):
            try:
                publisher.publish(FHIR_EVENTS, messages)
            except MessagesRejectedError as rejection:
                accepted_count -= len(rejection.reasons)
                for index, error in rejection.reasons.items():
                    line, entry = self._locations[id(messages[index])]
                    reason = f"{FHIR_EVENTS} rejected it: {error}"
                    self.add_rejection(Rejection(reason, messages[index].value, entry), line)
        for records in batched(self._dead_letters, MAX_BATCH_MESSAGES[FHIR_REJECTED], strict=False):
            publish_rejected(publisher, records)
        metrics.REJECTED.labels("gateway").inc(len(self._dead_letters))
        for outcome, count in self._hl7v2_outcomes.items():
            metrics.HL7V2_MESSAGES.labels(outcome).inc(count)
        errors = [
            (dead_letter.location, dead_letter.reason)
            for dead_letter in self._dead_letters[:MAX_REPORTED_ERRORS]
        ]
        return IngestResult(
            accepted_count, len(self._dead_letters), self._skipped_count, errors, self._invalid_entries
        )
