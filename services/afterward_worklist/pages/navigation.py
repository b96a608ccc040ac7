"""The navigation links in the page header. Register a new page in `LINKS` and in `app.ROUTERS`."""

from collections.abc import Callable
from typing import NamedTuple

from afterward.database.access_scope import AccessScope
from afterward_worklist.auth.principal import Principal
from afterward_worklist.http_error import HttpError


class NavigationLink(NamedTuple):
    title: str
    path: str
    get_scope: Callable[[Principal], AccessScope]
    """The link is visible to a principal if the returned scope contains a pathway."""


LINKS = (
    NavigationLink("Worklist", "/", lambda principal: principal.read_scope),
    NavigationLink("Why no Task?", "/discharges", lambda principal: principal.read_scope),
    NavigationLink("Manager", "/manager", lambda principal: principal.manager_scope),
    NavigationLink("Models", "/monitoring", lambda principal: principal.manager_scope),
    NavigationLink("Feed check", "/check", lambda principal: principal.feed_scope),
    NavigationLink("Audit trail", "/audit", lambda principal: principal.audit_scope),
)


def list_navigation_links(principal: Principal) -> list[NavigationLink]:
    """Return the links to the pages that `principal` may open."""
    return [link for link in LINKS if link.get_scope(principal).pathways]


def require_scope(scope: AccessScope) -> AccessScope:
    """Return `scope`, or raise `HttpError` (403) if it contains no pathway."""
    if not scope.pathways:
        raise HttpError(403, "None of your roles opens this page.")
    return scope
