"""The pathways and facilities that a user may access. Every query of the worklist takes a scope."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol, Self

from sqlalchemy import ColumnElement, Table, false, or_

from afterward.events import Pathway
from afterward.policy.thresholds import PATHWAYS
from afterward.site_config.access import Role


class ScopedRecord(Protocol):
    @property
    def pathway(self) -> Pathway: ...
    @property
    def facility(self) -> str | None: ...


@dataclass(frozen=True)
class AccessScope:
    facilities: dict[Pathway, frozenset[str] | None]
    """The allowed facilities by pathway. None allows every facility, and records that have none."""

    @classmethod
    def from_roles(cls, roles: Iterable[Role]) -> Self:
        """Return the union of the pathways and facilities that `roles` allow."""
        allowed: dict[Pathway, frozenset[str] | None] = {}
        for role in roles:
            for pathway in role.pathways:
                previous = allowed.get(pathway, frozenset())
                if previous is None or role.facilities is None:
                    allowed[pathway] = None
                else:
                    allowed[pathway] = previous.union(role.facilities)
        return cls({pathway: allowed[pathway] for pathway in PATHWAYS if pathway in allowed})

    @property
    def pathways(self) -> list[Pathway]:
        return list(self.facilities)

    def limit_to_pathways(self, pathways: Iterable[str]) -> AccessScope:
        requested = set(pathways)
        return AccessScope(
            {pathway: facilities for pathway, facilities in self.facilities.items() if pathway in requested}
        )

    def allow_facility(self, pathway: Pathway, facility: str | None) -> bool:
        """Return whether the scope includes `facility` on `pathway`."""
        facilities = self.facilities.get(pathway, frozenset())
        return facilities is None or facility in facilities

    def contains_record(self, record: ScopedRecord) -> bool:
        return self.allow_facility(record.pathway, record.facility)

    def build_filter(self, table: Table) -> ColumnElement[bool]:
        """Return the SQL equivalent of `contains_record`, on the `pathway` and `facility` columns of
        `table`.
        """
        return or_(
            false(),
            *(
                (table.c.pathway == pathway)
                & (facilities is None or table.c.facility.in_(sorted(facilities)))
                for pathway, facilities in self.facilities.items()
            ),
        )
