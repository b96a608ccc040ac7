"""The gateway's FHIR responses, and the HTTP headers that it shares with `afterward send`."""

from collections.abc import Mapping
from typing import Any

from fastapi import Response
from msgspec import Raw, Struct, json

from afterward.errors import InvalidRecordError
from afterward.fhir.decoding import FHIR_JSON, decode_document
from afterward_gateway.acknowledgments import MessageHeader, build_ack
from afterward_gateway.ingest_batch import IngestResult

FHIR_NDJSON = "application/fhir+ndjson"
HL7V2_MEDIA_TYPE = "application/hl7-v2"

BACKFILL_HTTP_HEADER = "Afterward-History"
FILE_HTTP_HEADER = "Afterward-File"
"""The sender's name for the body, percent-encoded, for the locations of dead letters."""
FIRST_LINE_HTTP_HEADER = "Afterward-First-Line"
ACCEPTED_HTTP_HEADER, REJECTED_HTTP_HEADER, SKIPPED_HTTP_HEADER = (
    "Afterward-Accepted",
    "Afterward-Rejected",
    "Afterward-Passed-Over",
)


class IngestHttpError(Exception):
    """An error whose `response` is an OperationOutcome with HTTP `status` and the FHIR issue `code`."""

    def __init__(
        self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.response = build_fhir_response(
            _build_outcome([_build_issue("error", code, message)]), status, headers
        )


class _Envelope(Struct, rename="camel"):
    resource_type: str
    type: str = ""
    entry: list[Raw] = []


_ENVELOPE_DECODER = json.Decoder(_Envelope)


def build_fhir_response(
    resource: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(json.encode(resource), status, headers, FHIR_JSON)


def _build_issue(severity: str, code: str, diagnostics: str) -> dict[str, Any]:
    return {"severity": severity, "code": code, "diagnostics": diagnostics}


def _build_outcome(issues: list[dict[str, Any]]) -> dict[str, Any]:
    return {"resourceType": "OperationOutcome", "issue": issues}


def build_count_headers(result: IngestResult) -> dict[str, str]:
    """Return the headers that report the accepted, rejected and skipped counts of `result`."""
    return {
        ACCEPTED_HTTP_HEADER: str(result.accepted),
        REJECTED_HTTP_HEADER: str(result.rejected),
        SKIPPED_HTTP_HEADER: str(result.skipped),
    }


def build_ack_response(body: bytes, result: IngestResult) -> Response:
    """Return one ACK for the HL7 v2 messages of `body`: `AE` if any was rejected, otherwise `AA`.

    The status is always 200, since a sender would retry after any other.
    """
    code, reason = (b"AE", result.errors[0][1]) if result.rejected else (b"AA", "")
    ack = build_ack(MessageHeader.parse(body), code, reason)
    return Response(ack, 200, build_count_headers(result), HL7V2_MEDIA_TYPE)


def build_operation_outcome(result: IngestResult) -> dict[str, Any]:
    """Return an OperationOutcome with a summary of `result` and an issue for each reported error."""
    summary = (
        f"Accepted {result.accepted:,}, rejected {result.rejected:,}, "
        f"skipped {result.skipped:,} of types that are not read."
    )
    error_issues = [
        _build_issue("error", "invalid", reason) | {"location": [location]}
        for location, reason in result.errors
    ]
    return _build_outcome([_build_issue("information", "informational", summary), *error_issues])


def build_transaction_response(document: bytes, result: IngestResult) -> dict[str, Any] | None:
    """Return the response Bundle if `document` is a transaction or batch, otherwise None."""
    try:
        bundle = decode_document(_ENVELOPE_DECODER, document)
    except InvalidRecordError:
        return None
    if bundle.resource_type != "Bundle" or bundle.type not in ("transaction", "batch") or not bundle.entry:
        return None
    responses: list[dict[str, Any]] = [
        {"status": "400 Bad Request" if entry_number in result.invalid_entries else "200 OK"}
        for entry_number in range(1, len(bundle.entry) + 1)
    ]
    responses[0]["outcome"] = build_operation_outcome(result)
    entries = [{"response": response} for response in responses]
    return {"resourceType": "Bundle", "type": f"{bundle.type}-response", "entry": entries}
