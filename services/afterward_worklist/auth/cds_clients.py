"""Authentication of CDS clients: EHRs that request cards with a signed JWT, as CDS Hooks 2.0 specifies."""

import math
import time
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any, cast

import msgspec
from joserfc.errors import InvalidClaimError, InvalidHeaderValueError, JoseError
from joserfc.jwk import KeySet, KeySetSerialization
from joserfc.jwt import JWTClaimsRegistry

from afterward.database.connection import Database
from afterward.errors import UserError
from afterward.site_config.access import AccessSettings, CdsClient
from afterward_worklist.auth.jwks import (
    CLOCK_LEEWAY_SECONDS,
    JwksCache,
    decode_unverified_jwt,
    fetch_json,
    verify_jwt_signature,
)
from afterward_worklist.auth.principal import Principal
from afterward_worklist.http_error import HttpError
from afterward_worklist.queries.sessions import consume_token


def _read_jwks_file(path: Path) -> dict[str, Any]:
    """Return the JWK Set in the file `path`. Raises `UserError` if it is unreadable or invalid."""
    try:
        key_set: dict[str, Any] = msgspec.json.decode(path.read_text(encoding="utf-8-sig"))
        KeySet.import_key_set(cast(KeySetSerialization, key_set))
    except OSError as error:
        raise UserError(f"Cannot read the JWK Set file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except msgspec.DecodeError as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from None
    except JoseError, KeyError, TypeError, ValueError:
        raise UserError(f"{path} contains no JWK Set: `keys` must be a list of valid public keys.") from None
    return key_set


def _create_key_cache(client: CdsClient) -> JwksCache:
    """Return a cache of the public keys at the `jwks_file` or `jwks_url` of `client`."""
    if client.jwks_file is None:
        return JwksCache(partial(fetch_json, str(client.jwks_url)))
    _read_jwks_file(client.jwks_file)  # An invalid file fails at startup, not on the first request.
    return JwksCache(partial(_read_jwks_file, client.jwks_file))


class CdsClientAuthenticator:
    """Authenticates the clients in `access.cds_clients`. Each JWT is accepted once across all replicas."""

    def __init__(self, database: Database, access: AccessSettings) -> None:
        self._database = database
        self._access = access
        self._clients = {client.issuer: (client, _create_key_cache(client)) for client in access.cds_clients}

    def authenticate(self, token: str, path: str) -> Principal:
        """Return the client that signed `token` for the URL path `path`, or raise `HttpError` 401."""
        try:
            client = self._verify_token(token, audience=f"{self._access.public_url}{path}")
        except JoseError as error:
            raise HttpError(401, f"The JWT was rejected: {error}") from None
        roles = tuple(self._access.roles[name] for name in client.roles)
        return Principal(id=f"ehr:{client.issuer}", name=client.issuer, roles=roles)

    def _verify_token(self, token: str, audience: str) -> CdsClient:
        """Verify `token`, record its `jti` as used and return its issuer's settings, or raise `JoseError`."""
        unverified = decode_unverified_jwt(token)
        issuer = str(unverified.claims.get("iss"))
        if issuer not in self._clients:
            raise InvalidClaimError("iss", "`iss` is not an issuer in access.cds_clients")
        client, key_cache = self._clients[issuer]
        # Keys come only from the location in the site file, never from one that the token names.
        if client.jwks_url and unverified.header.get("jku", client.jwks_url) != client.jwks_url:
            raise InvalidHeaderValueError("`jku` is not the issuer's jwks_url")

        claims = verify_jwt_signature(token, key_cache).claims
        JWTClaimsRegistry(
            leeway=CLOCK_LEEWAY_SECONDS,
            iss={"essential": True, "value": issuer},
            aud={"essential": True, "value": audience},
            exp={"essential": True},
            iat={"essential": True},
            jti={"essential": True},
        ).validate(claims)

        digest = sha256(repr((issuer, claims["jti"])).encode()).hexdigest()
        # joserfc compares `exp` with the clock in whole seconds, so round up to outlast the token.
        expiry_time = math.ceil(claims["exp"]) + CLOCK_LEEWAY_SECONDS
        with self._database.write() as connection:
            is_first_use = consume_token(connection, digest, expires=float(expiry_time), now=time.time())
        if not is_first_use:
            raise InvalidClaimError("jti", "`jti` has already been used")
        return client
