"""Data retention periods."""

from pydantic import Field

from afterward.site_config.base import SiteSection


class RetentionSettings(SiteSection):
    results_days: int = Field(450, ge=450)
    """How long a result stays in the charts. The default is the minimum that the features need."""
    visits_days: int = Field(450, ge=450)
    """The same for visits and treatments, counted from their end."""
    events_days: int = Field(400, ge=1)
    """How long `fhir.events` and `fhir.rejected` keep a message. On Kafka, set at topic creation."""
    states_days: int = Field(30, ge=1)
    """How long Kafka keeps `feature.rows` and `risk.events`, set at topic creation."""
    ledger_days: int | None = Field(None, ge=365)
    """How long the database keeps closed tasks, past assessments and cards. Default: indefinitely."""
