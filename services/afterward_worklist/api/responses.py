"""HTTP responses in the FHIR JSON format."""

from typing import Any

import msgspec
from starlette.responses import JSONResponse

from afterward.fhir.decoding import FHIR_JSON
from afterward_worklist.http_error import HttpError

_ISSUE_TYPES = {
    401: "login",
    403: "forbidden",
    404: "not-found",
    405: "not-supported",
    406: "not-supported",
    409: "conflict",
    412: "conflict",
    413: "too-long",
    422: "business-rule",
    428: "required",
    503: "transient",
}


class FhirResponse(JSONResponse):
    media_type = FHIR_JSON

    def render(self, content: Any) -> bytes:
        return msgspec.json.encode(content)


def build_error_response(error: HttpError) -> FhirResponse:
    """Return `error` as an OperationOutcome response with the same status."""
    code = _ISSUE_TYPES.get(error.status, "invalid")
    issue = {"severity": "error", "code": code, "diagnostics": error.message}
    return FhirResponse({"resourceType": "OperationOutcome", "issue": [issue]}, error.status)
