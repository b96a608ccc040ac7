"""Uploading to the gateway over HTTP."""

from urllib.parse import quote

import httpx2

from afterward.errors import UserError
from afterward.fhir.client.responses import HttpTransientError, raise_if_transient
from afterward.fhir.decoding import FHIR_JSON
from afterward_gateway import responses
from afterward_gateway.client.chunks import UploadChunk
from afterward_gateway.ingest_batch import IngestResult


class HttpTransport:
    """A `Transport` that posts to the gateway at `url` with the bearer `token`."""

    def __init__(self, url: str, token: str, *, is_backfill: bool) -> None:
        if not url.startswith(("http://", "https://")):
            raise UserError("AFTERWARD_URL must begin with http:// or https://.")
        if not (token.isascii() and token.isprintable()):
            raise UserError("AFTERWARD_TOKEN may hold only printable ASCII characters.")
        self.name = f"{url.removesuffix('/ingest')}/ingest"
        self._http = httpx2.Client(
            headers={
                "Accept": FHIR_JSON,
                "Authorization": f"Bearer {token.strip()}",
                responses.BACKFILL_HTTP_HEADER: str(is_backfill).lower(),
            },
            timeout=httpx2.Timeout(300, connect=10),
            # Patient data never goes through a proxy in the clear.
            trust_env=url.startswith("https"),
        )

    def upload(self, chunk: UploadChunk) -> IngestResult:
        """Post `chunk` and return the gateway's counts.

        Raises `HttpTransientError` if a retry may succeed, and `UserError` if the request was rejected.
        """
        fhir_media_type = responses.FHIR_NDJSON if chunk.is_ndjson else FHIR_JSON
        headers = {
            "Content-Type": responses.HL7V2_MEDIA_TYPE if chunk.is_hl7v2 else fhir_media_type,
            responses.FILE_HTTP_HEADER: quote(chunk.origin, errors="replace"),
            responses.FIRST_LINE_HTTP_HEADER: str(chunk.first_line),
        }
        try:
            response = self._http.post(self.name, content=chunk.build_body(), headers=headers)
        except httpx2.InvalidURL as error:
            raise UserError(f"AFTERWARD_URL cannot be used: {error}.") from None
        except httpx2.RequestError as error:
            raise HttpTransientError(f"{self.name} cannot be reached ({error})") from None
        raise_if_transient(response)
        if responses.ACCEPTED_HTTP_HEADER in response.headers:
            return _parse_result(response)
        if response.status_code == 401:
            raise UserError(f"{self.name} rejected the token. Set AFTERWARD_TOKEN to the gateway's.")
        if response.headers.get("content-type") == FHIR_JSON and response.is_client_error:
            raise UserError(f"{chunk.file} was rejected. {response.json()['issue'][0]['diagnostics']}")
        raise UserError(f"{self.name} returned HTTP {response.status_code} and is not an Afterward gateway.")

    def close(self) -> None:
        self._http.close()


def _parse_result(response: httpx2.Response) -> IngestResult:
    """Return the counts in the gateway's response headers, with the errors from its body."""
    count_headers = (
        responses.ACCEPTED_HTTP_HEADER,
        responses.REJECTED_HTTP_HEADER,
        responses.SKIPPED_HTTP_HEADER,
    )
    accepted, rejected, skipped = (int(response.headers[name]) for name in count_headers)
    result = IngestResult(accepted, rejected, skipped)
    if rejected:
        body = response.json()
        outcome = body["entry"][0]["response"]["outcome"] if "entry" in body else body
        result.errors = [(issue["location"][0], issue["diagnostics"]) for issue in outcome["issue"][1:]]
    return result
