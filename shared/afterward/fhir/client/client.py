"""An authenticated HTTP client that calls only one configured FHIR server."""

import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Self

import httpx2

from afterward.errors import UserError
from afterward.fhir.client.auth import BackendServicesAuth, read_static_token
from afterward.fhir.client.responses import HttpTransientError, get_origin, raise_if_transient
from afterward.fhir.decoding import FHIR_JSON
from afterward.fhir.limits import MAX_DOCUMENT_BYTES
from afterward.site_config.fhir_server import FhirServerSettings

_MAX_REDIRECTS = 5
_TIMEOUT = httpx2.Timeout(120, connect=10)


def _create_ssl_context(server: FhirServerSettings) -> ssl.SSLContext:
    """Return a TLS context that trusts the server's `ca_file`, or the system's authorities without one."""
    try:
        return ssl.create_default_context(cafile=server.ca_file)
    except OSError:
        raise UserError(f"{server.ca_file} is not a readable file of PEM certificates.") from None


class FhirClient:
    """A thread-safe FHIR client that never sleeps or retries a transient failure.

    A failure that may succeed later raises `HttpTransientError`; any other response is returned. A URL that
    the site file does not allow raises `UserError` before anything is sent.
    """

    def __init__(self, server: FhirServerSettings, scope: str) -> None:
        """Create a client that requests the OAuth `scope`, unless the site file sets another."""
        self.server = server
        self._static_token = read_static_token(server.token_env) if server.token_env else None
        self._smart_auth = (
            BackendServicesAuth(server, scope, self._send_unauthenticated) if server.client_id else None
        )
        self._not_before = 0.0
        self._http = httpx2.Client(
            verify=_create_ssl_context(server), trust_env=server.url.startswith("https")
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def require_granted_scopes(self, *resource_types: str) -> None:
        """Raise `UserError` if the SMART grant omits any of `resource_types`.

        A server may grant less than was requested, and then silently omit those resources.
        """
        if self._smart_auth and (
            missing_types := list(filter(self._smart_auth.is_scope_missing, resource_types))
        ):
            raise UserError(
                f"{self.server.url} grants no scope for {', '.join(missing_types)}. "
                "Have it granted, or leave it out of `searches`."
            )

    def request(
        self, method: str, url: str, *, content: bytes | None = None, headers: Mapping[str, str] | None = None
    ) -> httpx2.Response:
        """Send a request and return the fully read response. `url` is absolute or relative to the base
        URL.
        """
        with self.stream(method, url, content=content, headers=headers) as response:
            return _read_response(response)

    @contextmanager
    def stream(
        self,
        method: str,
        url: str,
        *,
        content: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        authenticate: bool = True,
    ) -> Iterator[httpx2.Response]:
        """Send a request as `request` does, and yield the response with its body unread.

        Follows redirects to trusted URLs, and renews a SMART token once after a 401. The bearer token is sent
        only if `authenticate` is true, and is dropped on a redirect to another origin.
        """
        headers = {"Accept": FHIR_JSON, **({"Content-Type": FHIR_JSON} if content else {}), **(headers or {})}
        target = (
            self._resolve_trusted_url(httpx2.URL(f"{self.server.url}/"), url)
            if url
            else httpx2.URL(self.server.url)
        )
        redirect_count, token_renewed = 0, False
        while True:
            request = httpx2.Request(method, target, content=content, headers=headers)
            if authenticate and (
                token := self._smart_auth.get_token() if self._smart_auth else self._static_token
            ):
                request.headers["Authorization"] = f"Bearer {token}"
            with self._send_request(request) as response:
                if response.status_code == 401 and authenticate:
                    if token_renewed or not self._smart_auth:
                        raise HttpTransientError(f"{get_origin(target)} rejected the access token (401)")
                    self._smart_auth.invalidate_token()
                    token_renewed = True
                # Any other redirect would turn a write into a read, whose success means nothing.
                elif response.has_redirect_location and (method == "GET" or response.status_code >= 307):
                    if (redirect_count := redirect_count + 1) > _MAX_REDIRECTS:
                        raise HttpTransientError(
                            f"{get_origin(target)} redirected more than {_MAX_REDIRECTS} times"
                        )
                    target = self._resolve_trusted_url(target, response.headers["location"])
                    authenticate = authenticate and get_origin(target) == get_origin(request.url)
                elif response.has_redirect_location:
                    raise UserError(
                        f"{get_origin(target)} redirects a {method}. Check its `url` in the site file."
                    )
                else:
                    yield response
                    return

    def _resolve_trusted_url(self, base: httpx2.URL, url: str) -> httpx2.URL:
        """Resolve `url` against `base`. Raises `UserError` if the result is invalid or not trusted."""
        try:
            target = base.join(url)
        except httpx2.InvalidURL, ValueError:
            raise UserError(f"{self.server.url} returned an invalid URL.") from None
        if not self.server.is_trusted_url(str(target)):
            raise UserError(
                f"{self.server.url} referred to {get_origin(target)}, which is not a trusted URL. "
                "If it is the site's own, add it to that server's `other_urls`."
            )
        return target

    def _send_unauthenticated(self, request: httpx2.Request) -> httpx2.Response:
        with self._send_request(request) as response:
            return _read_response(response)

    @contextmanager
    def _send_request(self, request: httpx2.Request) -> Iterator[httpx2.Response]:
        """Send one `request` and yield its streaming response.

        Raises `HttpTransientError` for a network error or a retryable status, and without sending anything
        while an earlier Retry-After is in effect.
        """
        if (remaining_seconds := self._not_before - time.monotonic()) > 0:
            raise HttpTransientError(
                f"{self.server.url} is rate limiting: its Retry-After has not elapsed", remaining_seconds
            )
        request.extensions["timeout"] = _TIMEOUT.as_dict()
        request.headers.update({"Accept-Encoding": "gzip", "User-Agent": "afterward"})
        try:
            response = self._http.send(request, stream=True)
            try:
                raise_if_transient(response)
                yield response
            finally:
                response.close()
        except HttpTransientError as error:
            self._not_before = time.monotonic() + (error.retry_after or 0)
            raise
        except httpx2.RequestError as error:
            # Other errors may quote what the server sent.
            cause = error if isinstance(error, httpx2.ConnectError) else type(error).__name__
            raise HttpTransientError(f"{get_origin(request.url)} cannot be reached ({cause})") from None


def _read_response(response: httpx2.Response) -> httpx2.Response:
    """Return a copy of `response` with its body read and decompressed, up to `MAX_DOCUMENT_BYTES`."""
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > MAX_DOCUMENT_BYTES:
            limit_mib = MAX_DOCUMENT_BYTES >> 20
            raise UserError(
                f"A response from {get_origin(response.url)} exceeds the limit of {limit_mib} MiB."
            )
    headers = [(name, value) for name, value in response.headers.raw if name.lower() != b"content-encoding"]
    return httpx2.Response(
        response.status_code, headers=headers, content=bytes(body), request=response.request
    )
