"""The HTTP routes that accept FHIR and HL7 v2, under /ingest."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from hmac import compare_digest
from urllib.parse import unquote

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Request, Response
from starlette.requests import ClientDisconnect

from afterward.bus.base import Producer
from afterward.errors import TransientError
from afterward.fhir.bundles import TYPE_NAME
from afterward.runtime.logs import log
from afterward.runtime.metrics import HTTP_REJECTIONS
from afterward.site_config.schema import Site
from afterward.state_store.base import CheckpointStore
from afterward_gateway.capacity import Capacity, CapacityExceededError
from afterward_gateway.handlers import IngestHandler, IngestRequest
from afterward_gateway.ingest_batch import PayloadTooLargeError
from afterward_gateway.request_body import has_hl7v2_media_type, is_ndjson, receive_body
from afterward_gateway.responses import (
    BACKFILL_HTTP_HEADER,
    FILE_HTTP_HEADER,
    FIRST_LINE_HTTP_HEADER,
    IngestHttpError,
    build_fhir_response,
)

RETRY_AFTER_SECONDS = 5
# A separate thread limit, so that a backfill or an outage never starves the worklist of threads.
_MAX_THREADS = 16
_METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE"]
_INSTANCE_PATH = re.compile(rf"({TYPE_NAME.pattern})/([^/?#]+)(?:/_history/[^/]+)?")

# FHIR clients fetch this before their first request.
_CAPABILITIES = {
    "resourceType": "CapabilityStatement",
    "status": "active",
    "date": "2025-01-01",
    "kind": "instance",
    "implementation": {"description": "Afterward's gateway"},
    "fhirVersion": "4.0.1",
    "format": ["json"],
    "rest": [{"mode": "server", "interaction": [{"code": "batch"}]}],
}


def create_ingest_router(
    publisher: Producer, site: Site, tokens: Sequence[str], checkpoints: CheckpointStore
) -> APIRouter:
    """Return the /ingest routes, which accept any of the bearer `tokens` and write to `publisher`."""
    handler, thread_limiter = IngestHandler(publisher, site, checkpoints), CapacityLimiter(_MAX_THREADS)
    capacity = Capacity()

    async def dispatch_request(request: Request) -> Response:
        """Authenticate `request`, receive its body and run its handler in a worker thread."""
        _authenticate(request, tokens)
        path = request.path_params.get("path", "").strip("/")
        if (request.method, path) == ("GET", "metadata"):
            return build_fhir_response(_CAPABILITIES)
        action = _select_action(handler, request.method, path)
        origin = unquote(request.headers.get(FILE_HTTP_HEADER, "")) or f"{request.method} /ingest"
        is_backfill, first_line = _is_backfill(request), _parse_first_line(request)
        with capacity.open_reservation() as reservation:
            ingest_request = IngestRequest(
                await receive_body(request, reservation),
                origin,
                is_backfill,
                first_line,
                reservation,
                is_ndjson=is_ndjson(request),
                has_hl7v2_media_type=has_hl7v2_media_type(request),
                accepts_json="json" in request.headers.get("accept", "").lower(),
            )
            return await to_thread.run_sync(action, ingest_request, limiter=thread_limiter)

    async def handle_ingest(request: Request) -> Response:
        """Handle `request`, converting each expected error to an OperationOutcome response."""
        try:
            return await dispatch_request(request)
        except IngestHttpError as error:
            return error.response
        except CapacityExceededError, MemoryError:
            HTTP_REJECTIONS.labels("capacity").inc()
            message = "Other requests are using the gateway's memory. Send this one again."
            return IngestHttpError(
                503, "throttled", message, {"Retry-After": str(RETRY_AFTER_SECONDS)}
            ).response
        except PayloadTooLargeError as error:
            HTTP_REJECTIONS.labels("too_large").inc()
            return IngestHttpError(413, "too-long", f"{error} Nothing was stored.").response
        except ClientDisconnect:
            return IngestHttpError(
                400, "incomplete", "The client disconnected before the request was complete."
            ).response
        except TransientError as error:
            log.warning("a request could not be stored", cause=str(error))
            message = "The request could not be stored. Send it again."
            return IngestHttpError(
                503, "transient", message, {"Retry-After": str(RETRY_AFTER_SECONDS)}
            ).response

    router = APIRouter()
    for path in ("/ingest", "/ingest/{path:path}"):
        router.add_api_route(path, handle_ingest, methods=_METHODS, include_in_schema=False)
    return router


def _authenticate(request: Request, tokens: Sequence[str]) -> None:
    """Raise a 401 `IngestHttpError` unless the request's bearer token is one of `tokens`."""
    scheme, _, provided_token = request.headers.get("authorization", "").partition(" ")
    matches = [compare_digest(provided_token.strip().encode(), token.encode()) for token in tokens if token]
    if scheme.lower() != "bearer" or not any(matches):
        message = "Send the gateway's token as `Authorization: Bearer TOKEN`."
        raise IngestHttpError(401, "login", message, {"WWW-Authenticate": "Bearer"})


def _select_action(handler: IngestHandler, method: str, path: str) -> Callable[[IngestRequest], Response]:
    """Return the method of `handler` for the HTTP `method` and `path`, or raise a 404 or 405 error."""
    if instance := _INSTANCE_PATH.fullmatch(path):
        actions = {
            "PUT": partial(handler.put, instance[1], instance[2]),
            "DELETE": partial(handler.delete, instance[1], instance[2]),
        }
    elif path in ("", "$process-message") or TYPE_NAME.fullmatch(path):
        actions = {"POST": partial(handler.post)}
    else:
        raise IngestHttpError(404, "not-found", "POST to /ingest, or PUT or DELETE /ingest/Type/id.")
    if method not in actions:
        message = "POST to /ingest, or PUT or DELETE /ingest/Type/id. Nothing can be read back or patched."
        raise IngestHttpError(405, "not-supported", message, {"Allow": ", ".join(actions)})
    return actions[method]


def _is_backfill(request: Request) -> bool:
    """Return whether the request's backfill header is true. Raises a 400 error for an invalid value."""
    header_value = request.headers.get(BACKFILL_HTTP_HEADER, "false").lower()
    if header_value not in ("true", "1", "false", "0"):
        raise IngestHttpError(400, "value", f"{BACKFILL_HTTP_HEADER} must be true or false.")
    return header_value in ("true", "1")


def _parse_first_line(request: Request) -> int:
    """Return the line number at which the body starts, by default 1."""
    header_value = request.headers.get(FIRST_LINE_HTTP_HEADER, "1")
    if not re.fullmatch(r"[1-9][0-9]{0,17}", header_value):
        raise IngestHttpError(400, "value", f"{FIRST_LINE_HTTP_HEADER} must be a line number of 1 or more.")
    return int(header_value)
