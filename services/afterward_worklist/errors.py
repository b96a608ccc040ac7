"""Exception handlers, which respond with HTML, an OperationOutcome or JSON, depending on the route."""

from http import HTTPStatus

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, RedirectResponse, Response

from afterward.errors import TransientError, UserError
from afterward.runtime.logs import format_error, log
from afterward_worklist.api.responses import build_error_response
from afterward_worklist.http_error import HttpError
from afterward_worklist.pages.login import build_login_path
from afterward_worklist.pages.rendering import render_notice
from afterward_worklist.request_context import get_authenticator

_STATUS_TITLES = {
    401: "Not signed in",
    403: "Not allowed",
    404: "Not found",
    422: "That cannot be done",
    503: "Not available just now",
}


def install_error_handlers(app: FastAPI) -> None:
    for error_type in (HttpError, HTTPException, RequestValidationError, TransientError, UserError):
        app.add_exception_handler(error_type, _handle_error)


def _handle_error(request: Request, error: Exception) -> Response:
    """Return the response for `error`, and audit a 403 or 404 for an authenticated principal."""
    http_error = _to_http_error(error)
    request_context = getattr(request.state, "request_context", None)
    if request_context and http_error.status in (403, 404):
        try:
            request_context.audit("refused", detail=f"{http_error.status} on {request.scope['route'].path}")
        except TransientError as transient_error:
            http_error = _to_http_error(transient_error)
    response = _render_error(request, http_error)
    if isinstance(error, HTTPException):
        response.headers.update(error.headers or {})
    if response.status_code == 401:
        response.headers.setdefault("WWW-Authenticate", "Bearer")
    if response.status_code == 503:
        response.headers.setdefault("Retry-After", "5")
    return response


def _to_http_error(error: Exception) -> HttpError:
    """Convert `error` to an `HttpError`. A `TransientError` or `UserError` is logged and becomes 503."""
    match error:
        case HttpError():
            return error
        case HTTPException():
            return HttpError(error.status_code, str(error.detail))
        case RequestValidationError():
            return HttpError(
                400, " ".join(f"{detail['loc'][-1]}: {detail['msg']}." for detail in error.errors())
            )
    # The cause can name servers and files, so it is logged and not sent to the client.
    log.warning("request failed", cause=format_error(error))
    return HttpError(503, "A server that the worklist needs cannot be used. Try again in a moment.")


def _render_error(request: Request, http_error: HttpError) -> Response:
    """Return `http_error` as an OperationOutcome, JSON or an HTML page, depending on the request path.

    With OIDC configured, a 401 for a page navigation becomes a redirect to the login.
    """
    path, status = request.scope["path"], http_error.status
    if path.startswith(("/fhir", "/ingest")):
        return build_error_response(http_error)
    if path.startswith("/cds-services"):
        return JSONResponse({"error": http_error.message}, status)
    login_path = None
    if status == 401 and get_authenticator(request).provider:
        # Redirect only navigations. A poll needs the 401, and after a POST "back" must restore the note.
        if request.method == "GET" and "text/html" in request.headers.get("Accept", ""):
            return RedirectResponse(build_login_path(f"{path}?{request.url.query}".rstrip("?")), 303)
        login_path = build_login_path("/")
    title = _STATUS_TITLES.get(status, HTTPStatus(status).phrase)
    return render_notice(request, status, title, http_error.message, login_path=login_path)
