"""JWT signature verification against an issuer's JWK Set."""

import json
import math
import threading
import time
from collections.abc import Callable
from typing import Any

import httpx2
from joserfc import jwk, jws, jwt
from joserfc.errors import DecodeError, InvalidKeyIdError, UnsupportedAlgorithmError

from afterward.errors import TransientError

CLOCK_LEEWAY_SECONDS = 60
HTTP_TIMEOUT_SECONDS = 10
_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512")
"""Asymmetric only, so that a public key cannot be used as an HMAC secret."""
_KEY_TTL_SECONDS = 600
_MIN_RELOAD_INTERVAL_SECONDS = 10


class _SignatureRegistry(jws.JWSRegistry):
    """joserfc's rules, with room for a certificate chain (`x5c`) in the header and for large RSA keys."""

    max_header_length = 65_536
    max_signature_length = 4096


# RFC 7515 requires that unknown header parameters are ignored unless `crit` lists them.
_REGISTRY = _SignatureRegistry(algorithms=_ALGORITHMS, strict_check_header=False)


def fetch_json(url: str, bearer_token: str | None = None) -> dict[str, Any]:
    """GET the JSON object at `url`. Raises `TransientError` on any failure."""
    headers = {"Authorization": f"Bearer {bearer_token}"} if bearer_token else {}
    try:
        response = httpx2.get(url, headers=headers, timeout=HTTP_TIMEOUT_SECONDS)
        return dict(response.raise_for_status().json())
    except httpx2.HTTPError, ValueError, TypeError:
        raise TransientError(f"Cannot fetch a JSON object from {url}.") from None


class JwksCache:
    """Thread-safe cache of the JWK Set that `load_key_set` returns.

    The set is reloaded when a token names an unknown key, and after `_KEY_TTL_SECONDS`, so that a revoked
    key stops working.
    """

    def __init__(self, load_key_set: Callable[[], dict[str, Any]]) -> None:
        self._load_key_set = load_key_set
        self._keys: list[dict[str, Any]] = []
        self._last_load_time = self._last_attempt_time = -math.inf
        self._lock = threading.Lock()

    def find_keys(self, key_id: str | None) -> list[dict[str, Any]]:
        """Return the signing keys whose `kid` is `key_id`, or all signing keys if it is None.

        Raises `TransientError` if the cache has expired and cannot be reloaded.
        """
        with self._lock:
            now = time.monotonic()
            needs_reload = now - self._last_load_time > _KEY_TTL_SECONDS or not self._filter_keys(key_id)
            if needs_reload and now - self._last_attempt_time > _MIN_RELOAD_INTERVAL_SECONDS:
                self._last_attempt_time = now
                self._keys = self._load_key_set().get("keys", [])
                self._last_load_time = now
            if now - self._last_load_time > _KEY_TTL_SECONDS:
                raise TransientError("Cannot load the issuer's JWK Set.")
            return self._filter_keys(key_id)

    def _filter_keys(self, key_id: str | None) -> list[dict[str, Any]]:
        return [
            key for key in self._keys if key.get("use", "sig") == "sig" and key_id in (None, key.get("kid"))
        ]


def decode_unverified_jwt(token: str) -> jwt.Token:
    """Return the header and claims of `token` without checking its signature.

    Raises `JoseError` if it is malformed.
    """
    try:
        signature = jws.extract_compact(token.encode(), registry=_REGISTRY)
        header, claims = signature.headers(), json.loads(signature.payload)
        _REGISTRY.check_header(header)
    except ValueError, TypeError, RecursionError:
        raise DecodeError("The token is not a well-formed JWT") from None
    if not isinstance(header, dict) or not isinstance(claims, dict):
        raise DecodeError("The header and the payload must be JSON objects")
    return jwt.Token(header, claims)


def verify_jwt_signature(token: str, key_cache: JwksCache) -> jwt.Token:
    """Return the header and claims of `token` if a key in `key_cache` signed it, or raise `JoseError`.

    The caller must validate the claims.
    """
    header = decode_unverified_jwt(token).header
    algorithm = header["alg"]
    if algorithm not in _ALGORITHMS:
        raise UnsupportedAlgorithmError(f"`alg` must be one of {', '.join(_ALGORITHMS)}")
    key_type = "EC" if algorithm.startswith("ES") else "RSA"
    for key in key_cache.find_keys(header.get("kid")):
        if key.get("kty") == key_type and key.get("alg", algorithm) == algorithm:
            try:
                return jwt.decode(token, jwk.import_key(key), registry=_REGISTRY)
            except ValueError, KeyError:
                raise DecodeError("The signature or the issuer's key is malformed") from None
    raise InvalidKeyIdError("No key in the issuer's JWK Set matches `kid` and `alg`")
