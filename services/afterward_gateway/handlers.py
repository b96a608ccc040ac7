"""Handlers for each kind of ingest request.

Every handler blocks until its effect is durable, or raises `TransientError`.
"""

import threading
import time
from dataclasses import dataclass

from fastapi import Response
from msgspec import Raw, json

from afterward.bus.base import MAX_MESSAGE_BYTES, Producer
from afterward.domain_types import READ_TYPES
from afterward.errors import InvalidRecordError
from afterward.fhir.bundles import Rejection, build_deletion_message
from afterward.fhir.decoding import RAW_FIELDS_DECODER, decode_document
from afterward.hl7v2.document_parser import DocumentParser
from afterward.hl7v2.splitting import is_hl7v2
from afterward.runtime.logs import log
from afterward.site_config.schema import Site
from afterward.state_store.base import CheckpointStore
from afterward.timestamps import to_iso
from afterward_gateway.capacity import Reservation
from afterward_gateway.density import check_density
from afterward_gateway.ingest_batch import IngestBatch, IngestResult
from afterward_gateway.notifications import SubscriptionNotification, SubscriptionTracker, parse_notification
from afterward_gateway.request_body import decompress_body, enumerate_nonblank_lines, split_lines
from afterward_gateway.responses import (
    IngestHttpError,
    build_ack_response,
    build_count_headers,
    build_fhir_response,
    build_operation_outcome,
    build_transaction_response,
)

_CLOCK_SKEW_SECONDS = 300
"""Seconds by which a sender's `lastUpdated` may run ahead of our clock."""
_NO_SOURCES_HINT = "and the site file has no `[[sources]]` to fetch from"


@dataclass(frozen=True)
class IngestRequest:
    """A received body with its metadata. `origin` names it in the locations of dead letters."""

    body: bytes
    origin: str
    is_backfill: bool
    first_line: int
    """The line number of the body's first line."""
    reservation: Reservation
    is_ndjson: bool
    has_hl7v2_media_type: bool
    accepts_json: bool
    """Whether the Accept header names a JSON type, which replaces an HL7 v2 ACK by an OperationOutcome."""


class IngestHandler:
    """Publishes the content of POST, PUT and DELETE requests. Thread-safe."""

    def __init__(self, publisher: Producer, site: Site, checkpoints: CheckpointStore) -> None:
        self._publisher, self._site = publisher, site
        self._subscriptions = SubscriptionTracker(checkpoints)
        self._thread_local = threading.local()

    def _create_batch(self, request: IngestRequest) -> IngestBatch:
        """Return an empty batch for `request` that uses this thread's parser."""
        if not hasattr(self._thread_local, "parser"):
            self._thread_local.parser = DocumentParser(self._site)
        return IngestBatch(
            request.origin, self._site.base_urls, self._thread_local.parser, is_backfill=request.is_backfill
        )

    def post(self, request: IngestRequest) -> Response:
        """Ingest a POST body: HL7 v2, NDJSON, a resource, a Bundle, a notification or an empty ping."""
        body, batch = decompress_body(request.body, request.reservation), self._create_batch(request)
        if not body:
            return self._handle_ping()
        if request.has_hl7v2_media_type or is_hl7v2(body):
            batch.add_hl7v2_messages(body, request.first_line)
            result = batch.publish(self._publisher)
            expects_ack = request.has_hl7v2_media_type and not request.accepts_json
            return build_ack_response(body, result) if expects_ack else _build_response(result)
        if request.is_ndjson:
            for line_number, document in enumerate_nonblank_lines(split_lines(body), request.first_line):
                check_density(document)
                batch.add_document(document, line_number)
            return _build_response(batch.publish(self._publisher))
        check_density(body)
        batch.add_document(body)
        if notification := parse_notification(body):
            return self._handle_notification(notification, body, batch)
        result = batch.publish(self._publisher)
        return _build_response(result, body)

    def _handle_ping(self) -> Response:
        """Handle a rest-hook without a payload, which says only that something changed, by requesting a
        catch-up.
        """
        if not self._site.sources:
            raise IngestHttpError(400, "required", f"The request has no body, {_NO_SOURCES_HINT}.")
        self._subscriptions.request_catch_up()
        return _build_response(IngestResult())

    def _handle_notification(
        self, notification: SubscriptionNotification, body: bytes, batch: IngestBatch
    ) -> Response:
        """Publish a subscription notification's `batch`, and handle any missed or missing events.

        Those trigger a catch-up if the site has sources, and are otherwise recorded as a dead letter.
        """
        with self._subscriptions.lock:
            missed_count = self._subscriptions.count_missed_events(notification)
            if self._site.sources:
                if missed_count or notification.lacks_content or notification.stopped:
                    self._subscriptions.request_catch_up()
            elif missed_count:
                reason = f"{missed_count:,} notified events before this one never arrived, {_NO_SOURCES_HINT}"
                batch.add_rejection(Rejection(reason, body))
            elif notification.lacks_content:
                batch.add_rejection(
                    Rejection(f"the notification omits its resource, {_NO_SOURCES_HINT}", body)
                )
            result = batch.publish(self._publisher)
            self._subscriptions.record_notification(notification)
        if notification.stopped:
            log.error("a subscription has stopped: set its status to `requested` on the server")
        # Any status but 200 would make the server retry, and eventually end the subscription.
        return build_fhir_response(build_operation_outcome(result), headers=build_count_headers(result))

    def put(self, resource_type: str, resource_id: str, request: IngestRequest) -> Response:
        """Ingest the body as the resource `resource_type`/`resource_id`.

        The status is 200 even if the record is dead-lettered, since retries would block the sender.
        """
        body, batch = decompress_body(request.body, request.reservation), self._create_batch(request)
        if not body:
            raise IngestHttpError(400, "required", "A PUT needs the resource as its body.")
        check_density(body)
        try:
            body = _match_body_to_url(body, resource_type, resource_id)
        except InvalidRecordError as error:
            batch.add_rejection(Rejection(str(error), body))
        else:
            batch.add_document(body)
        result = batch.publish(self._publisher)
        return build_fhir_response(
            build_operation_outcome(result) if result.rejected else Raw(body),
            headers=build_count_headers(result),
        )

    def delete(self, resource_type: str, resource_id: str, request: IngestRequest) -> Response:
        """Publish a deletion of `resource_type`/`resource_id`, unless no program reads that type."""
        if resource_type not in READ_TYPES:
            return _build_response(IngestResult(skipped=1))
        batch = self._create_batch(request)
        # Without a date, the deletion would also supersede a later re-creation of the resource.
        deleted_at = None if self._site.dates_shifted else to_iso(time.time() + _CLOCK_SKEW_SECONDS)
        batch.add_document(build_deletion_message(f"{resource_type}/{resource_id}", deleted_at))
        return _build_response(batch.publish(self._publisher))


def _match_body_to_url(body: bytes, resource_type: str, resource_id: str) -> bytes:
    """Return the `body` of a PUT, adding `resource_id` if it has no id.

    Raises `InvalidRecordError` if it is too large, or if its type or id differs from the URL's.
    """
    if len(body) > MAX_MESSAGE_BYTES:
        raise InvalidRecordError(f"the body of a PUT exceeds the limit of {MAX_MESSAGE_BYTES >> 20} MiB")
    fields = decode_document(RAW_FIELDS_DECODER, body)
    url_elements = {"resourceType": resource_type, "id": resource_id}
    for element, expected in url_elements.items():
        if element in fields and decode_document(json.Decoder(), fields[element]) != expected:
            raise InvalidRecordError(f"its {element} is not the one in the URL")
    return body if "id" in fields else json.encode({**fields, "id": resource_id})


def _build_response(result: IngestResult, document: bytes | None = None) -> Response:
    """Return the response for `result`: 400 if every record was rejected, otherwise 200.

    The body is an OperationOutcome, or a response Bundle if `document` is a transaction or batch.
    """
    if result.rejected and not (result.accepted or result.skipped):
        return build_fhir_response(build_operation_outcome(result), 400, build_count_headers(result))
    bundle = build_transaction_response(document, result) if document else None
    return build_fhir_response(bundle or build_operation_outcome(result), headers=build_count_headers(result))
