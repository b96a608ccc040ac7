"""Authentication of requests, with one method for each kind of client."""

import hmac
from hashlib import sha256

from starlette.requests import Request

from afterward.database.connection import Database
from afterward.site_config.access import AccessSettings
from afterward_worklist.auth.cds_clients import CdsClientAuthenticator
from afterward_worklist.auth.oidc import OidcClient
from afterward_worklist.auth.principal import Principal, create_local_principal
from afterward_worklist.auth.sessions import SessionManager
from afterward_worklist.http_error import HttpError


def is_same_secret(provided: str, secret: str | None) -> bool:
    """Compare `provided` with `secret` in constant time. An unset or empty `secret` never matches."""
    return bool(secret) and hmac.compare_digest(provided.encode(errors="replace"), str(secret).encode())


def _get_bearer_token(request: Request) -> str:
    """Return the bearer token in the `Authorization` header, or an empty string."""
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


class Authenticator:
    """Maps a request's credentials to a `Principal`, or raises `HttpError` 401.

    `token` is the local token, which grants every permission, or None if there is none.
    """

    def __init__(self, database: Database, access: AccessSettings, token: str | None) -> None:
        self._access = access
        self._token = token
        self._cds_clients = CdsClientAuthenticator(database, access)
        self.sessions = SessionManager(database, access, token)
        self.provider = OidcClient(access.oidc, f"{access.public_url}/auth/callback") if access.oidc else None

    def is_local_token(self, provided: str) -> bool:
        return is_same_secret(provided, self._token)

    def authenticate_user(self, request: Request, *, active: bool = True) -> Principal:
        """Authenticate a page request by the local token or the session cookie.

        Pass `active=False` for a page's background requests, which must not reset the idle timeout.
        """
        if self.is_local_token(_get_bearer_token(request)):
            return create_local_principal()
        cookie = self.sessions.cookie.read(request)
        if cookie and (principal := self.sessions.get_principal(cookie, active=active)):
            return principal
        if not request.headers.get("Accept", "").startswith("text/html"):
            raise HttpError(401, "Send a token as `Authorization: Bearer`, or sign in with a browser.")
        if self.provider:
            raise HttpError(401, "Your sign-in has ended, so nothing was saved.")
        if self._token:
            raise HttpError(401, "Open the link that was printed when the server started.")
        raise HttpError(401, "No sign-in provider is configured. Add [access.oidc] to the site file.")

    def authenticate_api_client(self, request: Request) -> Principal:
        """Authenticate a FHIR API request by a token in `access.machines`, or else as a user."""
        token = _get_bearer_token(request)
        if not token or self.is_local_token(token):
            return self.authenticate_user(request)
        digest = sha256(token.encode()).hexdigest()
        for api_client in self._access.machines:
            if is_same_secret(digest, api_client.token_sha256.lower()):
                roles = tuple(self._access.roles[name] for name in api_client.roles)
                return Principal(id=f"machine:{api_client.name}", name=api_client.name, roles=roles)
        raise HttpError(401, "The bearer token matches no entry in access.machines.")

    def authenticate_cds_client(self, request: Request) -> Principal:
        """Authenticate a CDS Hooks request by a signed JWT or the local token."""
        token = _get_bearer_token(request)
        if not token:
            raise HttpError(401, "Send a signed JWT as a bearer token.")
        if self.is_local_token(token):
            return create_local_principal()
        return self._cds_clients.authenticate(token, request.url.path)
