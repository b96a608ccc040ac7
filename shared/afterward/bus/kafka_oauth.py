"""OAuth access tokens for kafka-python and Faust. librdkafka has its own client for the same grant."""

import ssl
import threading
import time

import httpx2
from kafka.net.sasl.oauth import AbstractTokenProvider
from msgspec import DecodeError, Struct, json

from afterward.errors import TransientError
from afterward.settings import Settings

_TIMEOUT_SECONDS = 5


class _Grant(Struct):
    access_token: str
    expires_in: float = 60


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Obtains and caches tokens with the client credentials grant. Thread-safe.

    `extensions` holds SASL extensions as `name=value,name=value`.
    """

    def __init__(self, settings: Settings, extensions: str) -> None:
        self._settings, self._extensions = settings, extensions
        self._token, self._refresh_at = "", 0.0
        self._lock = threading.Lock()

    def token(self) -> str:
        """Return the cached token, renewing it after 80% of its lifetime. May raise `TransientError`."""
        with self._lock:
            if (now := time.monotonic()) >= self._refresh_at:
                grant = self._request_grant()
                self._token, self._refresh_at = grant.access_token, now + 0.8 * grant.expires_in
            return self._token

    def extensions(self) -> dict[str, str]:
        pairs = (pair.partition("=") for pair in self._extensions.split(",") if pair)
        return {name: value for name, _, value in pairs}

    def _request_grant(self) -> _Grant:
        """Request a token. Errors omit the response body, which may quote the credentials."""
        settings = self._settings
        url = settings.get_required("kafka_oauth_token_url")
        form = {"grant_type": "client_credentials"}
        if settings.kafka_oauth_scope:
            form["scope"] = settings.kafka_oauth_scope
        try:
            response = httpx2.post(
                url,
                data=form,
                auth=(settings.get_required("kafka_username"), settings.get_required("kafka_password")),
                verify=ssl.create_default_context(cafile=settings.kafka_oauth_ca_file),
                trust_env=url.startswith("https"),
                timeout=_TIMEOUT_SECONDS,
            )
            if response.is_success:
                return json.decode(response.content, type=_Grant, strict=False)
            problem = f"it returned HTTP {response.status_code}"
        except DecodeError, UnicodeDecodeError:
            problem = "it returned an invalid response"
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
            problem = f"the request failed ({error or type(error).__name__})"
        raise TransientError(f"Cannot get a Kafka access token from {url}: {problem}.")
