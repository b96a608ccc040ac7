"""The top-level schema of the site file."""

from datetime import UTC, date, tzinfo
from functools import cached_property
from typing import Literal
from zoneinfo import ZoneInfo, available_timezones

from pydantic import Field, field_validator

from afterward.domain_types import READ_TYPES
from afterward.site_config.access import AccessSettings
from afterward.site_config.base import SiteSection, format_suggestion
from afterward.site_config.codes import CodeSettings
from afterward.site_config.encounters import EncounterRule
from afterward.site_config.hl7v2 import Hl7v2Settings
from afterward.site_config.monitoring import MonitoringSettings
from afterward.site_config.pathways import Pathways
from afterward.site_config.retention import RetentionSettings
from afterward.site_config.sources import SourceSettings
from afterward.site_config.writeback import WritebackSettings


class Site(SiteSection):
    preset: Literal["epic", "cerner"] | None = None
    """The EHR vendor whose defaults this file extends. The file's own keys take precedence."""
    timezone: str | None = None
    """IANA zone of calendar days (unset, UTC), and of times without an offset (unset, they are rejected)."""
    base_urls: list[str] = []
    """The site's own FHIR bases. An absolute reference to any other is rejected."""
    coding_lag_hours: float = Field(0, ge=0, le=24 * 365)
    """How long after its encounter's end a Condition without `recordedDate` becomes known."""
    deaths_complete_through: date | None = None
    """Death labels are empty where the horizon runs past this day."""
    dates_shifted: bool = False
    """The dates are de-identified by shifting, and so may lie in the future."""
    observation_is_stay: bool = False
    """Count observation care (`OBSENC`) as a stay."""
    record_number_systems: list[str] = []
    """Identifier systems that hold record numbers, besides identifiers of type `MR`."""
    placeholder_record_numbers: list[str] = []
    """Numbers that identify nobody, besides the built-in ones. Case and punctuation are ignored."""
    encounters: list[EncounterRule] = []
    codes: CodeSettings = Field(default_factory=CodeSettings)
    hl7v2: Hl7v2Settings = Field(default_factory=Hl7v2Settings)
    pathways: Pathways = Field(default_factory=Pathways)
    sources: list[SourceSettings] = []
    access: AccessSettings = Field(default_factory=AccessSettings)
    writeback: WritebackSettings | None = None
    retention: RetentionSettings = Field(default_factory=RetentionSettings)
    monitoring: MonitoringSettings = Field(default_factory=MonitoringSettings)

    @field_validator("timezone")
    @classmethod
    def _validate_timezone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except KeyError, ValueError, OSError:
            hint = format_suggestion(name, sorted(available_timezones()))
            raise ValueError(f"'{name}' is not an IANA time zone: {hint}") from None
        return name

    @field_validator("base_urls")
    @classmethod
    def _validate_base_urls(cls, urls: list[str]) -> list[str]:
        for url in urls:
            if not url.startswith(("http://", "https://")):
                raise ValueError(f"'{url}' must begin with http:// or https://")
        return [url.rstrip("/") for url in urls]

    @cached_property
    def ingested_types(self) -> frozenset[str]:
        """The resource types that the gateway stores. An Appointment only triggers a source's fetch."""
        has_patient_source = any(source.mode == "patient" for source in self.sources)
        return READ_TYPES | {"Appointment"} if has_patient_source else READ_TYPES

    @cached_property
    def zone(self) -> tzinfo:
        return ZoneInfo(self.timezone) if self.timezone else UTC
