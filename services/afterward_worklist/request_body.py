"""FastAPI dependencies that read a request body, after authentication and up to `MAX_BODY_BYTES`."""

from typing import Annotated, Any
from urllib.parse import parse_qsl

import msgspec
from fastapi import Depends, Request
from starlette.requests import ClientDisconnect

from afterward.fhir.decoding import remove_bom
from afterward_worklist.auth.authenticator import is_same_secret
from afterward_worklist.http_error import HttpError
from afterward_worklist.request_context import ApiContext, HookContext, PageContext, RequestContext

MAX_BODY_BYTES = 1024 * 1024


async def read_body(request: Request) -> bytes:
    """Return the body. Raises `HttpError`: 413 above `MAX_BODY_BYTES`, 400 if the client disconnects."""
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise HttpError(413, "The body is over 1 MiB.")
    except ClientDisconnect:
        raise HttpError(400, "The connection closed before the body was complete.") from None
    return bytes(body)


def _check_csrf(request_context: RequestContext, submitted_token: str) -> None:
    """Raise `HttpError` (403) unless the request is same-origin and carries the session's CSRF token.

    A principal with a bearer token has no CSRF token and is not checked.
    """
    if request_context.principal.csrf_token is None:
        return
    is_same_origin = request_context.request.headers.get("Sec-Fetch-Site", "same-origin") == "same-origin"
    if not (is_same_origin and is_same_secret(submitted_token, request_context.principal.csrf_token)):
        raise HttpError(403, "This form is from another site or an earlier sign-in. Nothing was saved.")


async def parse_form(request: Request) -> dict[str, str]:
    """Return the URL-encoded form's fields, stripped, without NUL characters and with LF line endings."""
    fields = parse_qsl((await read_body(request)).decode(errors="replace"))
    return {name: value.replace("\0", "").replace("\r\n", "\n").strip() for name, value in fields}


async def read_form(request_context: PageContext) -> dict[str, str]:
    """Return the form fields of an authenticated request. Raises `HttpError` (403) if the CSRF check
    fails.
    """
    form = await parse_form(request_context.request)
    _check_csrf(request_context, form.get("form_token", ""))
    return form


async def _read_json_object(request_context: RequestContext) -> dict[str, Any]:
    """Return the body as a JSON object. Raises `HttpError` (400) if it is malformed or contains NUL."""
    body = remove_bom(await read_body(request_context.request))
    if b"\\u0000" in body.replace(b"\\\\", b""):
        raise HttpError(400, "The body holds a NUL character.")
    try:
        return msgspec.json.decode(body, type=dict[str, Any])
    except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
        raise HttpError(400, "The body must be a JSON object in UTF-8.") from None


async def _read_resource_body(request_context: ApiContext) -> dict[str, Any]:
    """Return the JSON body of a FHIR API write. Raises `HttpError` (403) for cookie authentication."""
    if request_context.principal.csrf_token:
        raise HttpError(403, "A change through the API needs a bearer token.")
    return await _read_json_object(request_context)


async def _read_hook_body(request_context: HookContext) -> dict[str, Any]:
    return await _read_json_object(request_context)


def describe_request_body(media_type: str, description: str) -> dict[str, Any]:
    """Return the `openapi_extra` for a required body that a dependency reads, which FastAPI cannot infer."""
    content = {media_type: {"schema": {"type": "object"}}}
    return {"requestBody": {"required": True, "description": description, "content": content}}


FormBody = Annotated[dict[str, str], Depends(read_form)]
ResourceBody = Annotated[dict[str, Any], Depends(_read_resource_body)]
HookBody = Annotated[dict[str, Any], Depends(_read_hook_body)]
