"""Patients, assessments, tasks and the outbox."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Index, Integer, Text, text

revision = "0001"
down_revision = None

_OPEN = text("closed IS NULL")


def upgrade() -> None:
    op.create_table(
        "patients",
        Column("id", Text, primary_key=True),
        Column("revision", BigInteger, nullable=False),
        Column("seen", Double, nullable=False),
        Column("survivor", Text, nullable=False),
        Column("record_number", Text),
        Column("record_system", Text),
        Index("patients_by_survivor", "survivor"),
    )

    _create_assessments("assessments")
    _create_assessments("silent_assessments")

    op.create_table(
        "tasks",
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
        Column("business_status", Text),
        Column("outcome", Text),
        Column("reason", Text),
        Column("closed_by", Text),
        Column("owner", Text),
        Column("owner_name", Text),
        Column("team", Text, nullable=False),
        Column("facility", Text),
        Column("clinician", Text),
        Column("clinician_name", Text),
        Column("destination", Text),
        Column("name", Text),
        Column("record_number", Text),
        Column("phone", Text),
        Column("simulated", Boolean, nullable=False),
        Column("authored", Double, nullable=False),
        Column("step_started", Double, nullable=False),
        Column("due", Double, nullable=False),
        Column("expires", Double),
        Column("snoozed_until", Double),
        Column("first_contact", Double),
        Column("attempts", Integer, nullable=False),
        Column("closed", Double),
        Column("flag_ended", Double),
        Column("modified", Double, nullable=False),
        Column("version", Integer, nullable=False),
        Index("one_open_task", "patient", "pathway", unique=True, sqlite_where=_OPEN, postgresql_where=_OPEN),
        Index("open_tasks_by_due", "due", "id", sqlite_where=_OPEN, postgresql_where=_OPEN),
        Index("open_tasks_by_team", "pathway", "team", "due", sqlite_where=_OPEN, postgresql_where=_OPEN),
        Index("open_tasks_by_owner", "owner", "due", sqlite_where=_OPEN, postgresql_where=_OPEN),
        Index("tasks_by_patient", "patient"),
        Index("tasks_by_encounter", "encounter"),
        Index("tasks_by_cause", "raised_for"),
        Index("tasks_by_record_number", "record_number"),
        Index("tasks_by_authored", "authored"),
        Index("tasks_by_modified", "modified"),
    )

    op.create_table(
        "outbox",
        Column("id", Text, primary_key=True),
        Column("kind", Text, nullable=False),
        Column("pathway", Text, nullable=False),
        Column("version", Integer, nullable=False),
        Column("queued", Double),
        Column("not_before", Double, nullable=False, server_default="0"),
        Column("attempts", Integer, nullable=False, server_default="0"),
        Column("error", Text),
        Column("sent_version", Integer),
        Column("receipt", Text),
        Index(
            "outbox_waiting",
            "queued",
            sqlite_where=text("queued IS NOT NULL"),
            postgresql_where=text("queued IS NOT NULL"),
        ),
    )


def _create_assessments(name: str) -> None:
    op.create_table(
        name,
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
        Column("facility", Text),
        Column("clinician", Text),
        Column("clinician_name", Text),
        Column("history", Boolean, nullable=False),
        Column("simulated", Boolean, nullable=False),
        Column("modified", Double, nullable=False),
        Column("version", Integer, nullable=False),
        Index(f"{name}_by_patient", "patient"),
        Index(f"{name}_by_encounter", "encounter"),
        Index(f"{name}_by_time", "pathway", "as_of"),
    )
