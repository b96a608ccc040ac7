"""The OpenID Connect authorization code flow, with PKCE, state and nonce."""

import base64
import hmac
import os
from functools import cached_property
from typing import Any

import httpx2
from authlib.integrations.httpx_client import OAuth2Client, OAuthError
from authlib.oidc.core import CodeIDToken
from joserfc.errors import JoseError

from afterward.errors import TransientError, UserError
from afterward.site_config.access import OidcSettings, require_https
from afterward_worklist.auth.jwks import (
    CLOCK_LEEWAY_SECONDS,
    HTTP_TIMEOUT_SECONDS,
    JwksCache,
    fetch_json,
    verify_jwt_signature,
)
from afterward_worklist.queries.sessions import User


class LoginError(Exception):
    """The provider denied the login, or its response failed validation. The user sees the message."""


def _derive_value(login_secret: str, purpose: str) -> str:
    """Return the state, nonce or PKCE verifier, as `purpose` selects, as an HMAC keyed by `login_secret`.

    All three derive from one cookie, so any replica can complete a login.
    """
    digest = hmac.digest(login_secret.encode(), purpose.encode(), "sha256")
    return base64.urlsafe_b64encode(digest).rstrip(b"=").decode()


class OidcClient:
    """The relying party for the provider in `settings`. Raises `UserError` if its client secret is unset."""

    def __init__(self, settings: OidcSettings, redirect_uri: str) -> None:
        self._settings = settings
        self._redirect_uri = redirect_uri
        self._client_secret: str | None = None
        if variable := settings.client_secret_env:
            self._client_secret = os.environ.get(variable)
            if not self._client_secret:
                raise UserError(f"access.oidc.client_secret_env names {variable}, which is not set.")
        self._key_cache = JwksCache(lambda: fetch_json(self._metadata["jwks_uri"]))

    @cached_property
    def _metadata(self) -> dict[str, Any]:
        """The provider's discovery document. Raises `LoginError` for a wrong issuer or non-HTTPS endpoint."""
        issuer = self._settings.issuer
        metadata = fetch_json(f"{issuer.rstrip('/')}/.well-known/openid-configuration")
        if metadata.get("issuer") != issuer:
            raise LoginError(f"access.oidc.issuer must be exactly '{metadata.get('issuer')}'.")
        endpoints = ["authorization_endpoint", "token_endpoint", "jwks_uri"]
        if "userinfo_endpoint" in metadata:
            endpoints.append("userinfo_endpoint")
        for endpoint in endpoints:
            try:
                require_https(metadata.get(endpoint, ""))
            except ValueError as error:
                raise LoginError(f"The provider's {endpoint} {error}.") from None
        return metadata

    def build_authorization_url(self, login_secret: str, *, force_login: bool) -> str:
        """Return the provider's URL that starts the login identified by `login_secret`.

        `force_login` makes the provider ask for credentials even if it has a session, so that the next user
        of a shared tablet is not logged in as the previous one.
        """
        extra_parameters = {"prompt": "login", "max_age": "0"} if force_login else {}
        with self._create_oauth_client() as client:
            url, _ = client.create_authorization_url(
                self._metadata["authorization_endpoint"],
                state=_derive_value(login_secret, "state"),
                code_verifier=_derive_value(login_secret, "verifier"),
                nonce=_derive_value(login_secret, "nonce"),
                **extra_parameters,
            )
        return url

    def exchange_code(self, login_secret: str, state: str, code: str, min_auth_time: float = 0) -> User:
        """Redeem the authorization `code` and return the authenticated user.

        Raises `LoginError` if `state` or the ID token does not belong to `login_secret`, or the token's
        `auth_time` is before `min_auth_time`. Raises `TransientError` if the provider is unavailable.
        """
        expected_state = _derive_value(login_secret, "state")
        if not login_secret or not hmac.compare_digest(state.encode(), expected_state.encode()):
            raise LoginError("This sign-in was started in another browser or tab, or has expired.")
        if not code:
            raise LoginError("The provider denied the sign-in.")
        tokens = self._fetch_tokens(login_secret, code)
        claims = self._validate_id_token(str(tokens.get("id_token", "")), login_secret, min_auth_time)
        if self._extract_groups(claims) is None or "name" not in claims:
            claims = self._fetch_user_info(tokens.get("access_token"), claims["sub"]) | claims
        return User(
            subject=claims["sub"],
            name=str(claims.get("name") or claims.get("preferred_username") or claims["sub"]),
            groups=self._extract_groups(claims) or (),
            practitioner=self._extract_practitioner(claims),
        )

    def _create_oauth_client(self) -> OAuth2Client:
        """Return a new Authlib client. It stores the tokens that it fetches, so logins never share one."""
        return OAuth2Client(
            client_id=self._settings.client_id,
            client_secret=self._client_secret,
            scope=list(dict.fromkeys(["openid", *self._settings.scopes])),
            redirect_uri=self._redirect_uri,
            code_challenge_method="S256",
            timeout=HTTP_TIMEOUT_SECONDS,
        )

    def _fetch_tokens(self, login_secret: str, code: str) -> dict[str, Any]:
        """Exchange `code` and the PKCE verifier at the token endpoint, and return the token response."""
        rejection_message = "The provider rejected the authorization code or the client secret."
        try:
            with self._create_oauth_client() as client:
                return client.fetch_token(
                    self._metadata["token_endpoint"],
                    code=code,
                    code_verifier=_derive_value(login_secret, "verifier"),
                )
        except OAuthError:
            raise LoginError(rejection_message) from None
        except (httpx2.HTTPError, ValueError) as error:
            if isinstance(error, httpx2.HTTPStatusError) and error.response.is_client_error:
                raise LoginError(rejection_message) from None
            raise TransientError("The sign-in provider cannot be reached.") from None

    def _validate_id_token(self, id_token: str, login_secret: str, min_auth_time: float) -> dict[str, Any]:
        """Return the claims of `id_token`, or raise `LoginError`.

        Checks the signature, `iss`, `aud`, `azp`, `nonce`, the validity period and `auth_time`.
        """
        client_id = self._settings.client_id
        try:
            token = verify_jwt_signature(id_token, self._key_cache)
            token.claims.pop("amr", None)  # Unused, and Authlib would reject a value that is not a list.
            claims = CodeIDToken(
                token.claims,
                token.header,
                options={"iss": {"value": self._settings.issuer}, "azp": {"value": client_id}},
                params={"client_id": client_id, "nonce": _derive_value(login_secret, "nonce")},
            )
            claims.validate(leeway=CLOCK_LEEWAY_SECONDS)
        except JoseError as error:
            raise LoginError(f"The provider's ID token was rejected: {error}") from None
        auth_time = claims.get("auth_time")
        if isinstance(auth_time, int | float) and auth_time < min_auth_time - CLOCK_LEEWAY_SECONDS:
            raise LoginError("The provider did not ask who you are. Sign out there, then sign in again.")
        return dict(claims)

    def _fetch_user_info(self, access_token: str | None, subject: str) -> dict[str, Any]:
        """Return the UserInfo claims of `subject`, or none if the provider has no UserInfo endpoint."""
        if "userinfo_endpoint" not in self._metadata:
            return {}
        user_info = fetch_json(self._metadata["userinfo_endpoint"], bearer_token=access_token)
        if user_info.get("sub") != subject:
            raise LoginError("The provider's UserInfo response and ID token have different `sub` claims.")
        return user_info

    def _extract_groups(self, claims: dict[str, Any]) -> tuple[str, ...] | None:
        """Return the groups in `groups_claim`, a claim name or dotted path, or None if it is absent."""
        claim_name = self._settings.groups_claim
        path = [claim_name] if claim_name in claims else claim_name.split(".")
        value: Any = claims
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, str):
            return (value,)
        return tuple(map(str, value)) if isinstance(value, list) else None

    def _extract_practitioner(self, claims: dict[str, Any]) -> str | None:
        """Return `practitioner_claim` as a relative FHIR reference, or None if it is absent.

        SMART's `fhirUser` may be an absolute URL, while tasks refer to their clinician by type and id.
        """
        segments = str(claims.get(self._settings.practitioner_claim, "")).split("/")
        reference = "/".join(segments[-2:])
        if not reference:
            return None
        return reference if "/" in reference else f"Practitioner/{reference}"
