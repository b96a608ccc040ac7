"""The core tables. Times are Unix timestamps. `afterward.policy.entities` documents the columns."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    false,
    text,
)

metadata = MetaData()


class SanitizedText(TypeDecorator[str]):
    """Text from a feed or a user, with NUL replaced by a space, since PostgreSQL would reject the row."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", " ")


patients = Table(
    "patients",
    metadata,
    Column("id", Text, primary_key=True),
    Column("revision", BigInteger, nullable=False),
    Column("seen", Double, nullable=False),
    Column("survivor", Text, nullable=False),
    Column("record_number", SanitizedText),
    Column("record_system", SanitizedText),
    Column("dead", Boolean, nullable=False, server_default=false()),
    Column("stay_digest", Text),
    Column("former_record_numbers", SanitizedText),
    Column("name", SanitizedText),
    Column("last_discharge", Double),
    Column("last_discharge_facility", SanitizedText),
    Index("patients_by_last_discharge", "last_discharge"),
    Index("patients_by_survivor", "survivor"),
    Index("patients_by_record_number", "record_number"),
)


def _define_assessment_table(name: str) -> Table:
    return Table(
        name,
        metadata,
        Column("id", Text, primary_key=True),
        Column("patient", Text, nullable=False),
        Column("origin", Text, nullable=False),
        Column("program", Text, nullable=False),
        Column("pathway", Text, nullable=False),
        Column("kind", Text, nullable=False),
        Column("encounter", Text, nullable=False),
        Column("as_of", Double, nullable=False),
        Column("horizon_end", Double),
        Column("status", Text, nullable=False),
        Column("model", Text, nullable=False),
        Column("probability", Double, nullable=False),
        Column("threshold", Double, nullable=False),
        Column("usual_rate", Double),
        Column("enough_data", Boolean, nullable=False),
        Column("validated_here", Boolean, nullable=False),
        Column("reasons", JSON, nullable=False),
        Column("missing", JSON, nullable=False),
        Column("notes", JSON, nullable=False),
        Column("earlier", JSON, nullable=False),
        Column("row", JSON, nullable=False),
        Column("matured", Boolean, nullable=False),
        Column("label", Integer),
        Column("team", Text, nullable=False),
        Column("facility", SanitizedText),
        Column("clinician", SanitizedText),
        Column("clinician_name", SanitizedText),
        Column("history", Boolean, nullable=False),
        Column("simulated", Boolean, nullable=False),
        Column("modified", Double, nullable=False),
        Column("version", Integer, nullable=False),
        Column("coding_lag_hours", Double),
        Index(f"{name}_by_patient", "patient"),
        Index(f"{name}_by_encounter", "encounter"),
        Index(f"{name}_by_time", "pathway", "as_of"),
    )


assessments = _define_assessment_table("assessments")
silent_assessments = _define_assessment_table("silent_assessments")

_IS_OPEN = text("closed IS NULL")

tasks = Table(
    "tasks",
    metadata,
    Column("id", Text, primary_key=True),
    Column("patient", Text, nullable=False),
    Column("pathway", Text, nullable=False),
    Column("step", Text, nullable=False),
    Column("raised_for", Text, nullable=False),
    Column("encounter", Text, nullable=False),
    Column("anchor", Double, nullable=False),
    Column("assessment", Text, nullable=False),
    Column("program", Text, nullable=False),
    Column("risk", Double, nullable=False),
    Column("enough_data", Boolean, nullable=False),
    Column("status", Text, nullable=False),
    Column("business_status", SanitizedText),
    Column("outcome", SanitizedText),
    Column("reason", SanitizedText),
    Column("closed_by", SanitizedText),
    Column("owner", SanitizedText),
    Column("owner_name", SanitizedText),
    Column("team", Text, nullable=False),
    Column("facility", SanitizedText),
    Column("clinician", SanitizedText),
    Column("clinician_name", SanitizedText),
    Column("destination", SanitizedText),
    Column("unmapped_disposition", SanitizedText),
    Column("name", SanitizedText),
    Column("record_number", SanitizedText),
    Column("phone", SanitizedText),
    Column("simulated", Boolean, nullable=False),
    Column("authored", Double, nullable=False),
    Column("step_started", Double, nullable=False),
    Column("due", Double, nullable=False),
    Column("expires", Double),
    Column("snoozed_until", Double),
    Column("first_contact", Double),
    Column("attempts", Integer, nullable=False),
    Column("earlier_steps", JSON, nullable=False, server_default="[]"),
    Column("closed", Double),
    Column("flag_ended", Double),
    Column("modified", Double, nullable=False),
    Column("version", Integer, nullable=False),
    Index(
        "one_open_task", "patient", "pathway", unique=True, sqlite_where=_IS_OPEN, postgresql_where=_IS_OPEN
    ),
    Index("open_tasks_by_due", "due", "id", sqlite_where=_IS_OPEN, postgresql_where=_IS_OPEN),
    Index("open_tasks_by_team", "pathway", "team", "due", sqlite_where=_IS_OPEN, postgresql_where=_IS_OPEN),
    Index("open_tasks_by_owner", "owner", "due", sqlite_where=_IS_OPEN, postgresql_where=_IS_OPEN),
    Index("tasks_by_patient", "patient"),
    Index("tasks_by_encounter", "encounter"),
    Index("tasks_by_cause", "raised_for"),
    Index("tasks_by_record_number", "record_number"),
    Index("tasks_by_authored", "authored"),
    Index("tasks_by_modified", "modified"),
)
"""A task is open while `closed` is null, and its Flag is active while `flag_ended` is null."""

weekly_thresholds = Table(
    "weekly_thresholds",
    metadata,
    Column("pathway", Text, primary_key=True),
    Column("week", Double, primary_key=True),
    # A digest of the costs, capacities and teams from which the thresholds were computed.
    Column("settings_digest", Text, primary_key=True),
    Column("by_team", JSON, nullable=False),
)

outbox = Table(
    "outbox",
    metadata,
    # The id of a task or an assessment. What is sent is the record's state at the time of sending.
    Column("id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("pathway", Text, nullable=False),
    Column("version", Integer, nullable=False),
    # When it was queued. Null once the server has accepted or rejected that version.
    Column("queued", Double),
    Column("not_before", Double, nullable=False, server_default="0"),
    Column("attempts", Integer, nullable=False, server_default="0"),
    # The error of the last attempt. If `queued` is null, the write was rejected and is not retried.
    Column("error", Text),
    Column("sent_version", Integer),
    # The server's state after the last write: a Task's ETag, or a digest of an Observation.
    Column("receipt", Text),
    Index(
        "outbox_waiting",
        "queued",
        sqlite_where=text("queued IS NOT NULL"),
        postgresql_where=text("queued IS NOT NULL"),
    ),
)
