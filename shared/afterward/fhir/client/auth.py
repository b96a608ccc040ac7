"""Access tokens: a static bearer token, or tokens from the OAuth client credentials grant."""

import os
import re
import threading
import time
import uuid
from base64 import b64encode
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

import httpx2
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from joserfc import jwt
from joserfc.jwk import ECKey, RSAKey
from msgspec import DecodeError, Struct, json

from afterward.errors import UserError
from afterward.fhir.client.responses import HttpTransientError
from afterward.site_config.fhir_server import FhirServerSettings

_ASSERTION_LIFETIME_SECONDS = 240  # SMART allows five minutes; the rest allows for clock skew
_OAUTH_ERRORS = ("invalid_request", "invalid_client", "invalid_grant", "invalid_scope", "unauthorized_client")
_SCOPED_TYPE = re.compile(r"\b(?:system|user|patient)/(\w+|\*)\.")


class _SmartConfiguration(Struct):
    token_endpoint: str


class _Grant(Struct):
    access_token: str
    expires_in: float = 300
    scope: object = None


def _is_valid_token(token: str) -> bool:
    """Return whether `token` is non-empty printable ASCII, and so valid in an HTTP header."""
    return bool(token) and token.isascii() and token.isprintable()


def read_static_token(variable: str) -> str:
    """Return the bearer token in the environment `variable`. Raises `UserError` if it is unset or invalid."""
    token = os.environ.get(variable, "").strip()
    if not _is_valid_token(token):
        raise UserError(
            f"Set {variable} to the FHIR server's bearer token. The site file names it in `token_env`."
        )
    return token


def _read_client_secret(variable: str) -> str:
    """Return the secret in the environment `variable`. Raises `UserError` if it is unset or invalid."""
    secret = os.environ.get(variable, "").strip()
    if not (secret and secret.isprintable()):
        raise UserError(
            f"Set {variable} to the OAuth client secret. The site file names it in `client_secret_env`."
        )
    return secret


def _load_signing_key(path: Path) -> RSAKey | ECKey:
    """Load the RSA or P-384 private key in the PEM file `path`. Raises `UserError` for any other content."""
    try:
        key = load_pem_private_key(path.read_bytes(), password=None)
    except OSError as error:
        raise UserError(f"Cannot read the private key {path}: {error.strerror}.") from None
    except ValueError, TypeError, UnsupportedAlgorithm:
        raise UserError(f"{path} is not a PEM private key without a password.") from None
    if isinstance(key, rsa.RSAPrivateKey):
        return RSAKey.import_key(key)
    if isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, ec.SECP384R1):
        return ECKey.import_key(key)
    raise UserError(f"{path} must hold an RSA key or a P-384 key, as SMART requires.")


class BackendServicesAuth:
    """Obtains and caches access tokens, with a SMART Backend Services key or a client secret. Thread-safe.

    `scope` is requested unless `server` sets its own. `send_request` sends a request without credentials.
    """

    def __init__(
        self,
        server: FhirServerSettings,
        scope: str,
        send_request: Callable[[httpx2.Request], httpx2.Response],
    ) -> None:
        self._server, self._scope, self._send_request = server, server.scope or scope, send_request
        self._key = _load_signing_key(server.private_key_file) if server.private_key_file else None
        self._secret = _read_client_secret(server.client_secret_env) if server.client_secret_env else ""
        self._grant, self._refresh_at = _Grant(""), 0.0
        self._lock = threading.Lock()

    def get_token(self) -> str:
        return self._get_grant().access_token

    def is_scope_missing(self, resource_type: str) -> bool:
        """Return whether the granted scope names resource types, but not `resource_type`.

        A grant that names no resource type, as a general OAuth server's may not, counts as covering all.
        """
        granted_types = set(_SCOPED_TYPE.findall(str(self._get_grant().scope)))
        return bool(granted_types) and granted_types.isdisjoint((resource_type, "*"))

    def invalidate_token(self) -> None:
        self._refresh_at = 0.0

    def _get_grant(self) -> _Grant:
        """Return the cached grant, requesting a new one once 80% of its lifetime has passed."""
        with self._lock:
            if time.monotonic() >= self._refresh_at:
                requested_at = time.monotonic()
                self._grant = self._request_grant()
                self._refresh_at = requested_at + 0.8 * self._grant.expires_in
            return self._grant

    def _request_grant(self) -> _Grant:
        """Exchange a signed JWT assertion or the client secret for an access token at the token endpoint."""
        server = self._server
        endpoint = server.token_url or self._discover_token_endpoint()
        form, headers = {"grant_type": "client_credentials", "scope": self._scope}, {}
        if self._key is not None:
            form["client_assertion_type"] = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
            form["client_assertion"] = self._sign_assertion(self._key, endpoint)
        elif server.client_secret_method == "post":
            form |= {"client_id": str(server.client_id), "client_secret": self._secret}
        else:
            # RFC 6749, section 2.3.1: both parts are percent-encoded first.
            credentials = f"{quote(str(server.client_id), safe='')}:{quote(self._secret, safe='')}"
            headers["Authorization"] = f"Basic {b64encode(credentials.encode()).decode()}"
        request = httpx2.Request("POST", endpoint, data=form, headers=headers)
        grant = self._fetch_json(request, _Grant, "token endpoint")
        if not _is_valid_token(grant.access_token):
            raise HttpTransientError(f"Cannot authenticate to {server.url}: it returned an invalid token")
        return grant

    def _sign_assertion(self, key: RSAKey | ECKey, endpoint: str) -> str:
        """Return a single-use client assertion for the token `endpoint`, signed with `key`."""
        claims = {
            "iss": self._server.client_id,
            "sub": self._server.client_id,
            "aud": endpoint,
            "jti": str(uuid.uuid4()),
            "exp": int(time.time()) + _ASSERTION_LIFETIME_SECONDS,
        }
        algorithm = "RS384" if isinstance(key, RSAKey) else "ES384"
        return jwt.encode({"alg": algorithm, "kid": self._server.key_id}, claims, key, algorithms=[algorithm])

    def _discover_token_endpoint(self) -> str:
        """Return the token endpoint from the SMART configuration, provided that its URL is trusted."""
        request = httpx2.Request("GET", f"{self._server.url}/.well-known/smart-configuration")
        endpoint = self._fetch_json(request, _SmartConfiguration, "SMART configuration").token_endpoint
        if not self._server.is_trusted_url(endpoint):
            raise HttpTransientError(
                f"Cannot authenticate to {self._server.url}: its token endpoint is on another host. "
                f"If {endpoint!r} is right, set it as `token_url`"
            )
        return endpoint

    def _fetch_json[T](self, request: httpx2.Request, response_type: type[T], endpoint_name: str) -> T:
        """Send `request` and decode its JSON response as `response_type`.

        Any failure raises `HttpTransientError`, naming `endpoint_name`: failed authentication says nothing
        about the work that waits for it.
        """
        request.headers["Accept"] = "application/json"
        response = self._send_request(request)
        problem = f"returned HTTP {response.status_code}"
        if response.is_success:
            try:
                return json.decode(response.content, type=response_type, strict=False)
            except DecodeError, UnicodeDecodeError, RecursionError:
                problem = "returned an invalid response"
        problem += "".join(f" ({error})" for error in _OAUTH_ERRORS if error in response.text)
        raise HttpTransientError(f"Cannot authenticate to {self._server.url}: its {endpoint_name} {problem}")
