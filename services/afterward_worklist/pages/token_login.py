"""Login through a link that carries the local token."""

from typing import Annotated

from fastapi import Depends, Request

from afterward_worklist.request_context import RequestContext, create_request_context, get_authenticator


def _authenticate_user_or_token_link(request: Request, token: str = "") -> RequestContext:
    """Start a session if the query parameter `token` is the local token, or else authenticate the user.

    There is no redirect, so that the link also works in a client that stores no cookies.
    """
    authenticator = get_authenticator(request)
    if not authenticator.is_local_token(token):
        return create_request_context(request, authenticator.authenticate_user(request))
    # Reuse an existing session, so that the CSRF tokens of forms in other tabs stay valid.
    principal = authenticator.sessions.get_principal(authenticator.sessions.cookie.read(request), active=True)
    if principal:
        return create_request_context(request, principal)
    cookie = request.state.new_session = authenticator.sessions.create_session(None)
    principal = authenticator.sessions.get_principal(cookie, active=True)
    assert principal
    request_context = create_request_context(request, principal)
    request_context.audit("signed in")
    return request_context


TokenLinkContext = Annotated[RequestContext, Depends(_authenticate_user_or_token_link)]
