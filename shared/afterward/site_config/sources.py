"""Settings of the FHIR servers that the gateway polls or exports from."""

from datetime import date
from typing import Annotated, Literal, Self
from urllib.parse import parse_qsl

from pydantic import AfterValidator, Field, model_validator

from afterward.domain_types import READ_TYPES
from afterward.site_config.base import format_suggestion
from afterward.site_config.fhir_server import FhirServerSettings

_DEFAULT_INTERVAL_MINUTES = {"poll": 1, "export": 24 * 60, "patient": 6 * 60}
# These would hide changes, or return a partial resource that would then replace the complete one.
_RESERVED_PARAMETERS = ("_lastUpdated", "_summary", "_elements", "_format")


def get_resource_type(search: str) -> str:
    """Return the resource type of a `search` such as `Observation?category=laboratory`."""
    return search.partition("?")[0]


def _validate_search(search: str) -> str:
    """Return `search`. Raises `ValueError` if its type is unsupported or it sets a reserved parameter."""
    resource_type, _, query = search.partition("?")
    if resource_type not in READ_TYPES:
        hint = format_suggestion(resource_type, sorted(READ_TYPES))
        raise ValueError(f"'{resource_type}' is not a supported resource type: {hint}")
    for name, _ in parse_qsl(query):
        if name in _RESERVED_PARAMETERS:
            raise ValueError(f"a search may not set {name}")
    return search


class SourceSettings(FhirServerSettings):
    mode: Literal["poll", "export", "patient"] = "poll"
    """Search by `_lastUpdated`, request Bulk Data exports, or fetch each patient whom the feed names."""
    searches: tuple[Annotated[str, AfterValidator(_validate_search)], ...] = Field(
        tuple(sorted(READ_TYPES - {"Linkage", "DiagnosticReport"})), min_length=1
    )
    """Resource types, each with an optional query, as in `Observation?category=laboratory,vital-signs`."""
    group: str | None = Field(None, pattern=r"^[A-Za-z0-9._-]+$")
    """The id of the Group to export. Default: the whole server."""
    every_minutes: float | None = Field(None, gt=0, le=60 * 24 * 31)
    """The interval between runs. Default: 1 minute for polling, 1 day for exports, 6 hours per patient."""
    overlap_minutes: float = Field(5, ge=0, le=60 * 24 * 31)
    """How far each poll reaches back before the last one, for writes that became visible late."""
    reconcile_minutes: float = Field(15, ge=0, le=60 * 24 * 31)
    """How often polling reads `_history` for deletions. 0 is never, for a server without it."""
    history_from: date | None = None
    """The first load takes only what was updated since this day. Default: everything."""
    load: int = 1
    """Increase it to read the source again from the start, as a backfill."""
    incremental: bool = True
    """Whether exports send `_since`. If false, every export is complete, and is a backfill."""
    observation_days: int = Field(365, ge=1, le=36500)
    """In patient mode, how many days of Observations to fetch."""
    test_patient: str | None = Field(None, pattern=r"^[A-Za-z0-9._-]+$")
    """In patient mode, the server's id of a test patient, with which `doctor` tries each search."""

    @model_validator(mode="after")
    def _validate_group_mode(self) -> Self:
        if self.group and self.mode != "export":
            raise ValueError('`group` needs `mode = "export"`')
        return self

    @model_validator(mode="after")
    def _validate_mode_settings(self) -> Self:
        if not self.incremental and self.mode != "export":
            raise ValueError('`incremental = false` needs `mode = "export"`')
        if self.history_from and (self.mode == "patient" or not self.incremental):
            raise ValueError("`history_from` needs `_lastUpdated` or `_since`, which this source never sends")
        if self.mode == "patient":
            if "Linkage" in self.types:
                raise ValueError("Linkage cannot be searched by patient: remove it from `searches`")
            names = {name for search in self.searches for name, _ in parse_qsl(search.partition("?")[2])}
            if names & {"patient", "subject"}:
                raise ValueError("in patient mode, a search may not set `patient` or `subject`")
        return self

    @property
    def types(self) -> list[str]:
        types = {get_resource_type(search) for search in self.searches}
        return sorted(types | {"Patient"} if self.mode == "patient" else types)

    @property
    def required_scope(self) -> str:
        """The SMART scopes that are needed to read this source's resource types."""
        return " ".join(f"system/{resource_type}.read" for resource_type in self.types)

    @property
    def interval_seconds(self) -> float:
        return 60 * (self.every_minutes or _DEFAULT_INTERVAL_MINUTES[self.mode])
