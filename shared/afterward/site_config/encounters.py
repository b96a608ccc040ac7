"""Rules that classify Encounters, for feeds in which no single code does."""

from collections.abc import Collection

from pydantic import Field, model_validator

from afterward.domain_types import EncounterKind, Priority
from afterward.site_config.base import SiteSection

type _Codes = Collection[tuple[str | None, str | None]]


class EncounterMatch(SiteSection):
    """Every key that is given must match. A code is written `code` or `system|code`."""

    identifier_system: str | None = None
    """The system of any of its identifiers."""
    class_: list[str] = Field([], alias="class")
    """Any of these classes."""
    priority: list[str] = []
    """Any of these priorities."""
    type: list[str] = []
    """Any of these in `type` or `serviceType`. In HL7 v2 these are PV1-18 and PV1-10."""

    def matches(
        self, identifier_systems: Collection[str | None], classes: _Codes, priorities: _Codes, types: _Codes
    ) -> bool:
        """Return whether an encounter with these pairs of system and code meets every condition."""
        return (self.identifier_system is None or self.identifier_system in identifier_systems) and all(
            not tokens or any(code in tokens or f"{system}|{code}" in tokens for system, code in codes)
            for tokens, codes in ((self.class_, classes), (self.priority, priorities), (self.type, types))
        )


class EncounterRule(SiteSection):
    """Rules take precedence over codes. For each value, the first matching rule that sets it applies."""

    when: EncounterMatch
    """Which Encounters it applies to."""
    kind: EncounterKind | None = None
    """The kind to assign. `other` is care that does not count as a stay, such as obstetrics."""
    priority: Priority | None = None
    """The priority to assign."""

    @model_validator(mode="after")
    def _validate_not_empty(self) -> EncounterRule:
        if self.when == EncounterMatch():
            raise ValueError("'when' is empty, so the rule would match every Encounter")
        if not (self.kind or self.priority):
            raise ValueError("the rule sets neither 'kind' nor 'priority'")
        return self
