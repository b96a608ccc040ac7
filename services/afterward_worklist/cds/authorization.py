"""Authorization of CDS cards for the EHR user of a hook request."""

from dataclasses import dataclass
from typing import Self

from afterward.database.access_scope import AccessScope
from afterward.policy.entities import Task
from afterward_worklist.formatting import list_live_pathways
from afterward_worklist.request_context import RequestContext

_PRACTITIONER_PREFIXES = ("Practitioner/", "PractitionerRole/")


@dataclass(frozen=True)
class CardAudience:
    """The EHR user of a hook request, and the scopes that determine which cards the user may view."""

    user: str
    user_scope: AccessScope
    """The scope of the client's roles that list this user in `practitioners`."""
    client_scope: AccessScope
    """The scope of the client's roles that have no `practitioners`."""

    @classmethod
    def from_request(cls, request_context: RequestContext, user: str) -> Self:
        """Return the audience of `user`, limited to live pathways. A non-practitioner gets empty scopes."""
        # A portal calls the same hooks, with a patient or a relative as its user.
        roles = request_context.principal.roles if user.startswith(_PRACTITIONER_PREFIXES) else ()
        live_pathways = list_live_pathways(request_context.site)
        return cls(
            user,
            user_scope=AccessScope.from_roles(
                role for role in roles if user in role.practitioners
            ).limit_to_pathways(live_pathways),
            client_scope=AccessScope.from_roles(
                role for role in roles if not role.practitioners
            ).limit_to_pathways(live_pathways),
        )

    def can_view(self, task: Task) -> bool:
        """Return whether the user may view the card of `task`.

        The client scope applies to all EHR users, so it grants a mortality risk only to the task's clinician.
        """
        is_addressed_to_user = task.pathway != "conversation" or task.clinician == self.user
        return self.user_scope.contains_record(task) or (
            is_addressed_to_user and self.client_scope.contains_record(task)
        )

    @property
    def transition_scopes(self) -> list[AccessScope]:
        """The user and client scopes that include the transition pathway."""
        return [scope for scope in (self.user_scope, self.client_scope) if "transition" in scope.pathways]
