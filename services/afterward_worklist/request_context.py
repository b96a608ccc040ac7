"""The per-request context. A route that depends on one of the `*Context` types requires authentication."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Protocol

from fastapi import Depends, Request
from fastapi.security import HTTPBearer
from sqlalchemy import Connection

from afterward.database.access_scope import ScopedRecord
from afterward.database.connection import Database
from afterward.site_config.schema import Site
from afterward.timestamps import Timestamp
from afterward_worklist.auth.authenticator import Authenticator, is_same_secret
from afterward_worklist.auth.principal import Principal
from afterward_worklist.dependencies import AppDependencies
from afterward_worklist.http_error import HttpError
from afterward_worklist.queries.audit import AuditEntry, add_audit_entries


class AuditedRecord(ScopedRecord, Protocol):
    """A record whose access can be written to the audit trail."""

    @property
    def id(self) -> str: ...
    @property
    def patient(self) -> str: ...


@dataclass(frozen=True)
class RequestContext:
    """An authenticated request, with its principal and the application's dependencies."""

    request: Request
    principal: Principal

    @property
    def dependencies(self) -> AppDependencies:
        dependencies: AppDependencies = self.request.app.state.dependencies
        return dependencies

    @property
    def database(self) -> Database:
        return self.dependencies.database

    @property
    def site(self) -> Site:
        return self.dependencies.site

    @cached_property
    def now(self) -> Timestamp:
        """The clinical time, read once per request."""
        return self.dependencies.clock()

    @cached_property
    def stall_time(self) -> Timestamp | None:
        """The time of the last chart evaluation if evaluation has stalled, otherwise None."""
        return self.dependencies.get_stall_time(self.now)

    @property
    def base_url(self) -> str:
        return get_base_url(self.request)

    def audit(self, action: str, records: Iterable[AuditedRecord] = (), detail: str | None = None) -> None:
        """Write `action` on `records` to the audit trail, in a new transaction.

        Call it before responding, so that no data is disclosed if the write fails.
        """
        with self.database.write() as connection:
            self.audit_in_transaction(connection, action, records, detail)

    def audit_in_transaction(
        self,
        connection: Connection,
        action: str,
        records: Iterable[AuditedRecord] = (),
        detail: str | None = None,
    ) -> None:
        """Insert one audit entry for each of `records`, or a single entry if `records` is empty."""
        now, client = time.time(), self.request.client
        audited_records: list[AuditedRecord | None] = [*records] or [None]
        entries = [
            AuditEntry(
                at=now,
                actor=self.principal.id,
                actor_name=self.principal.name,
                address=client.host if client else None,
                action=action,
                detail=detail,
                patient=record.patient if record else None,
                pathway=record.pathway if record else None,
                facility=record.facility if record else None,
                record=record.id if record else None,
            )
            for record in audited_records
        ]
        add_audit_entries(connection, entries)


def get_base_url(request: Request) -> str:
    """Return the configured `public_url`, or else the request's base URL without a trailing slash."""
    return request.app.state.dependencies.site.access.public_url or str(request.base_url).rstrip("/")


def get_authenticator(request: Request) -> Authenticator:
    authenticator: Authenticator = request.app.state.authenticator
    return authenticator


def create_request_context(request: Request, principal: Principal) -> RequestContext:
    """Create the context of `request` and store it in `request.state`.

    Raises `HttpError` (400) if the URL contains a NUL character.
    """
    # The error handler reads it, to audit the rejection and to render the navigation links.
    request_context = request.state.request_context = RequestContext(request, principal)
    if "\0" in request.scope["path"] or b"%00" in request.scope["query_string"]:
        raise HttpError(400, "The address holds a NUL character.")
    return request_context


_BEARER = Depends(HTTPBearer(auto_error=False))
"""Declares the bearer scheme in the OpenAPI document. It does not authenticate."""


def _authenticate_page_request(request: Request) -> RequestContext:
    """Authenticate the user of a page request, and return the request context."""
    return create_request_context(request, get_authenticator(request).authenticate_user(request))


def _authenticate_poll_request(request: Request) -> RequestContext:
    """Authenticate a poll without extending the session's idle timeout, and return the request context.

    Raises `HttpError` (401) if the polling page was rendered for another session.
    """
    principal = get_authenticator(request).authenticate_user(request, active=False)
    # The cookie may belong to a new user's session while the previous user's page is still polling.
    page_token = request.headers.get("Afterward-Form-Token")
    if page_token and not is_same_secret(page_token, principal.csrf_token):
        raise HttpError(401, "This page is from an earlier sign-in.")
    return create_request_context(request, principal)


def _authenticate_api_request(request: Request, _: Annotated[object, _BEARER]) -> RequestContext:
    """Authenticate the user or API client of a FHIR API request, and return the request context."""
    return create_request_context(request, get_authenticator(request).authenticate_api_client(request))


def _authenticate_hook_request(request: Request, _: Annotated[object, _BEARER]) -> RequestContext:
    """Authenticate the client of a CDS Hooks request, and return the request context."""
    return create_request_context(request, get_authenticator(request).authenticate_cds_client(request))


PageContext = Annotated[RequestContext, Depends(_authenticate_page_request)]
RefreshContext = Annotated[RequestContext, Depends(_authenticate_poll_request)]
ApiContext = Annotated[RequestContext, Depends(_authenticate_api_request)]
HookContext = Annotated[RequestContext, Depends(_authenticate_hook_request)]
