"""The authenticated identity of a request, and the access scopes of its roles."""

from dataclasses import dataclass
from functools import cached_property

from afterward.database.access_scope import AccessScope
from afterward.policy.thresholds import PATHWAYS
from afterward.site_config.access import AccessSettings, Role
from afterward_worklist.queries.sessions import User


@dataclass(frozen=True, kw_only=True)
class Principal:
    """An authenticated user, API client or CDS client.

    Each scope is the union over the roles that have that permission.
    """

    id: str
    name: str
    roles: tuple[Role, ...]
    practitioner: str | None = None
    csrf_token: str | None = None
    """The value that each form must submit. None for bearer tokens, which another site cannot send."""

    @cached_property
    def read_scope(self) -> AccessScope:
        return AccessScope.from_roles(self.roles)

    @cached_property
    def write_scope(self) -> AccessScope:
        return AccessScope.from_roles(role for role in self.roles if not role.read_only)

    @cached_property
    def manager_scope(self) -> AccessScope:
        return AccessScope.from_roles(role for role in self.roles if role.manager)

    @cached_property
    def feed_scope(self) -> AccessScope:
        """The manager roles without a facility limit, since the feed's counts cover every facility."""
        return AccessScope.from_roles(role for role in self.roles if role.manager and not role.facilities)

    @cached_property
    def audit_scope(self) -> AccessScope:
        return AccessScope.from_roles(role for role in self.roles if role.auditor)


def create_local_principal() -> Principal:
    """Return the principal of the local token, which has every permission.

    Whoever holds that token can read the database files anyway.
    """
    unrestricted_role = Role(pathways=list(PATHWAYS), manager=True, auditor=True)
    return Principal(id="local", name="Local user", roles=(unrestricted_role,))


def create_user_principal(user: User, access: AccessSettings) -> Principal:
    """Return the principal of `user`, with the roles in `access` that match their subject or groups."""
    roles = tuple(
        role
        for role in access.roles.values()
        if user.subject in role.subjects or set(user.groups) & set(role.groups)
    )
    return Principal(id=user.subject, name=user.name, roles=roles, practitioner=user.practitioner)
