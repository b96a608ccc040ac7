"""Reading the server time, Retry-After and retryable failures from HTTP responses."""

import re
import time
from datetime import UTC
from email.utils import parsedate_to_datetime

import httpx2

from afterward.retry import RetryAfterError
from afterward.timestamps import DAY, Timestamp

_TRANSIENT_ISSUE_CODE = re.compile(
    rb'"code"\s*:\s*"(transient|lock-error|no-store|exception|timeout|incomplete|throttled)"'
)
"""Matches FHIR's issue type `transient` and its subtypes."""
_MAX_ERROR_BODY_BYTES = 2**16


class HttpTransientError(RetryAfterError):
    """The same request may succeed later."""

    def __init__(
        self,
        message: str,
        retry_after: float | None = None,
        status: int | None = None,
        transient: bool = False,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after
        """The delay in seconds that the server requested."""
        self.transient = transient
        """Whether the server itself marked the error as temporary."""


def _parse_http_date(text: str) -> Timestamp | None:
    """Return the Unix time of the HTTP date `text`, or None if it is invalid."""
    try:
        parsed = parsedate_to_datetime(text)
    except ValueError, OverflowError:
        return None
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()


def get_server_time(response: httpx2.Response) -> Timestamp:
    """Return the time in the response's Date header (whole seconds), or the local time without one."""
    return _parse_http_date(response.headers.get("date", "")) or time.time()


def parse_retry_after(response: httpx2.Response) -> float | None:
    """Return the Retry-After delay in seconds, capped at a day, or None if it is absent or invalid."""
    text = response.headers.get("retry-after", "").strip()
    if text.isdecimal():
        return min(float(text), DAY)
    retry_at = _parse_http_date(text)
    return None if retry_at is None else min(max(retry_at - get_server_time(response), 0), DAY)


def get_origin(url: httpx2.URL) -> str:
    """Return the scheme and host of `url`, which are safe to log; a path may identify a patient."""
    return f"{url.scheme}://{url.netloc.decode()}"


def raise_if_transient(response: httpx2.Response) -> None:
    """Raise `HttpTransientError` if the status of `response` is 408, 429 or 5xx."""
    if response.is_server_error or response.status_code in (408, 429):
        status, retry_after = response.status_code, parse_retry_after(response)
        transient = retry_after is not None or bool(
            _TRANSIENT_ISSUE_CODE.search(next(response.iter_bytes(_MAX_ERROR_BODY_BYTES), b""))
        )
        raise HttpTransientError(
            f"{get_origin(response.url)} returned HTTP {status}", retry_after, status, transient
        )
