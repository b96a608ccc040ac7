"""Routes for login through the OIDC provider, session polling and logout."""

import re
import secrets
import time
from typing import Annotated
from urllib.parse import quote, unquote, urlencode

from fastapi import APIRouter, Depends, Query, Request
from starlette.responses import RedirectResponse, Response

from afterward.site_config.access import AccessSettings
from afterward_worklist.auth.authenticator import is_same_secret
from afterward_worklist.auth.oidc import LoginError, OidcClient
from afterward_worklist.auth.principal import create_user_principal
from afterward_worklist.auth.sessions import SecureCookie
from afterward_worklist.http_error import HttpError
from afterward_worklist.pages.rendering import render_notice, sanitize_return_path
from afterward_worklist.request_body import parse_form
from afterward_worklist.request_context import RefreshContext, RequestContext, get_authenticator

router = APIRouter(prefix="/auth", include_in_schema=False)

_LOGIN_TIMEOUT_SECONDS = 600
_YEAR_SECONDS = 365 * 24 * 3600


def build_login_path(return_path: str) -> str:
    """Return the path that starts a login and then redirects to `return_path`."""
    return f"/auth/sign-in?{urlencode({'then': return_path})}"


def _get_access_settings(request: Request) -> AccessSettings:
    access: AccessSettings = request.app.state.dependencies.site.access
    return access


def _get_pending_login_cookie(request: Request) -> SecureCookie:
    """Return the cookie that holds the secret and the return path of a login in progress."""
    return SecureCookie("afterward-sign-in", _get_access_settings(request))


def _get_previous_login_cookie(request: Request) -> SecureCookie:
    """Return the cookie that marks a browser in which someone has logged in before.

    However that session ends, the provider's own session may outlive it.
    """
    return SecureCookie("afterward-signed-out", _get_access_settings(request))


def _should_force_login(request: Request) -> bool:
    """Return whether the provider must ask for credentials because this browser has had a session."""
    return bool(
        _get_previous_login_cookie(request).read(request)
        or get_authenticator(request).sessions.cookie.read(request)
    )


def _get_oidc_client(request: Request) -> OidcClient:
    """Return the OIDC client. Raises `HttpError` 404 if the site has none."""
    provider = get_authenticator(request).provider
    if provider is None:
        raise HttpError(404, "This site has no sign-in provider. Open the link that the server printed.")
    return provider


@router.get("/sign-in")
def start_login(request: Request, return_path: Annotated[str, Query(alias="then")] = "/") -> Response:
    """Redirect to the provider, and store the login secret and `return_path` in a cookie."""
    force_login = _should_force_login(request)
    min_auth_time = int(time.time()) if force_login else 0
    login_secret = f"{min_auth_time}~{secrets.token_urlsafe(32)}"
    try:
        url = _get_oidc_client(request).build_authorization_url(login_secret, force_login=force_login)
    except LoginError as error:
        raise HttpError(502, str(error)) from None
    response = RedirectResponse(url, 303)
    encoded_path = quote(sanitize_return_path(return_path), safe="")
    _get_pending_login_cookie(request).set(response, f"{login_secret}.{encoded_path}", _LOGIN_TIMEOUT_SECONDS)
    return response


@router.get("/callback")
def complete_login(request: Request, state: str = "", code: str = "") -> Response:
    """Handle the provider's redirect: redeem `code`, and create a session if the user has a role."""
    login_secret, _, encoded_path = _get_pending_login_cookie(request).read(request).partition(".")
    time_prefix = login_secret.partition("~")[0]
    min_auth_time = int(time_prefix) if re.fullmatch("[0-9]{1,12}", time_prefix) else 0
    try:
        user = _get_oidc_client(request).exchange_code(login_secret, state, code, min_auth_time)
    except LoginError as error:
        return render_notice(request, 403, "Sign-in failed", str(error), login_path=build_login_path("/"))
    request_context = RequestContext(request, create_user_principal(user, _get_access_settings(request)))
    sessions = get_authenticator(request).sessions
    response: Response
    if request_context.principal.roles:
        request_context.audit("signed in")
        response = RedirectResponse(sanitize_return_path(unquote(encoded_path)), 303)
        sessions.cookie.set(response, sessions.create_session(user))
    else:
        request_context.audit("refused", detail="signed in, but has no role")
        sessions.revoke_roles(user)
        message = f"{user.name} has no role here. Ask whoever runs the worklist to give you one."
        response = render_notice(request, 403, "No access", message, login_path=build_login_path("/"))
    _get_previous_login_cookie(request).set(response, "yes", _YEAR_SECONDS)
    _get_pending_login_cookie(request).clear(response)
    return response


@router.get("/session")
def check_session(_: RefreshContext) -> Response:
    """Return 204 while the session is valid. Open pages poll this, and clear themselves on a 401."""
    return Response(status_code=204)


@router.post("/sign-out")
def log_out(request: Request, form: Annotated[dict[str, str], Depends(parse_form)]) -> Response:
    """Delete the session and its cookie. Raises `HttpError` 403 for a cross-site request.

    Needs no live session, since the user may sign out after a timeout.
    """
    authenticator = get_authenticator(request)
    cookie = authenticator.sessions.cookie.read(request)
    principal = authenticator.sessions.get_principal(cookie, active=False)
    if principal is None:
        principal = authenticator.sessions.get_expired_principal(cookie)
    fetch_site = request.headers.get("Sec-Fetch-Site")
    has_csrf_token = principal is None or is_same_secret(form.get("form_token", ""), principal.csrf_token)
    is_same_origin = fetch_site == "same-origin" if fetch_site else has_csrf_token
    if not is_same_origin:
        raise HttpError(403, "This form is from another site. You are still signed in.")
    if principal:
        authenticator.sessions.delete_session(cookie)
        RequestContext(request, principal).audit("signed out")
    login_path = build_login_path("/") if authenticator.provider else None
    response = render_notice(
        request, 200, "Signed out", "This browser no longer shows patients.", login_path=login_path
    )
    authenticator.sessions.cookie.clear(response)
    _get_previous_login_cookie(request).set(response, "yes", _YEAR_SECONDS)
    return response
