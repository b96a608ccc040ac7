"""Settings of the FHIR server that receives Afterward's results."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from afterward.programs import PROGRAMS
from afterward.site_config.base import SiteSection, format_suggestion
from afterward.site_config.fhir_server import FhirServerSettings


class ObservationCode(SiteSection):
    """The code under which one program's risk is written to a server that accepts only Observations."""

    program: str
    """The program's name."""
    system: str = Field(pattern=r"^[a-z][a-z0-9+.-]*:\S+$")
    """The code's system, as a URI."""
    code: str = Field(pattern=r"^\S+( \S+)*$")
    """The site's code for this risk, such as a flowsheet row."""
    category: str = Field("survey", pattern=r"^[a-z-]+$")
    """A code of `observation-category` that the server accepts."""
    value_required: bool = False
    """Write a withdrawal or too little data as a text value, for a server that accepts no missing value."""

    @field_validator("program")
    @classmethod
    def _validate_program_name(cls, name: str) -> str:

        if name not in PROGRAMS:
            raise ValueError(f"'{name}' is not a program: {format_suggestion(name, list(PROGRAMS))}")
        return name


class WritebackSettings(FhirServerSettings):
    patients: Literal["same-id", "identifier", "create"] = "same-id"
    """How to find a patient there: by the feed's id, by record number, or as a newly created Patient."""
    record_number_system: str | None = None
    """The server's identifier system for record numbers. Default: the feed's."""
    poll_seconds: float = Field(60, gt=0, le=3600)
    """How often to poll for Tasks that staff have claimed or closed there."""
    observations: list[ObservationCode] = Field(default_factory=list)
    """With any, these Observations are written in place of RiskAssessments, Flags and Tasks."""

    @model_validator(mode="after")
    def _validate_observations(self) -> Self:
        if len({observation.program for observation in self.observations}) < len(self.observations):
            raise ValueError("`observations` names a program twice")
        if self.observations and self.patients == "create":
            raise ValueError("`observations` go into existing charts, so `patients` cannot be 'create'")
        return self
