"""Task activity, the audit trail, sign-ins, cards, and finding a patient by record number."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Index, Integer, Text

revision = "worklist_0001"
down_revision = "0001"

_SERIAL = BigInteger().with_variant(Integer, "sqlite")


def upgrade() -> None:
    op.create_index("patients_by_record_number", "patients", ["record_number"])

    op.create_table(
        "activity",
        Column("id", _SERIAL, primary_key=True),
        Column("task", Text, nullable=False),
        Column("at", Double, nullable=False),
        Column("actor_name", Text, nullable=False),
        Column("summary", Text, nullable=False),
        Column("note", Text),
        Column("applied", Boolean, nullable=False),
        Index("activity_by_task", "task"),
    )

    op.create_table(
        "audit",
        Column("id", _SERIAL, primary_key=True),
        Column("at", Double, nullable=False),
        Column("actor", Text, nullable=False),
        Column("actor_name", Text, nullable=False),
        Column("address", Text),
        Column("action", Text, nullable=False),
        Column("detail", Text),
        Column("patient", Text),
        Column("pathway", Text),
        Column("facility", Text),
        Column("record", Text),
        Index("audit_by_actor", "actor", "at"),
        Index("audit_by_patient", "patient"),
        Index("audit_by_time", "at"),
    )

    op.create_table(
        "people",
        Column("subject", Text, primary_key=True),
        Column("name", Text, nullable=False),
        Column("groups", JSON, nullable=False),
        Column("practitioner", Text),
        Column("signed_in", Double, nullable=False),
    )

    op.create_table(
        "sessions",
        Column("digest", Text, primary_key=True),
        Column("subject", Text),
        Column("began", Double, nullable=False),
        Column("active", Double, nullable=False),
    )

    op.create_table(
        "used_tokens",
        Column("digest", Text, primary_key=True),
        Column("expires", Double, nullable=False),
        Index("used_tokens_by_expiry", "expires"),
    )

    op.create_table(
        "cards",
        Column("id", Text, primary_key=True),
        Column("shown", Double, nullable=False),
        Column("client", Text, nullable=False),
        Column("service", Text, nullable=False),
        Column("practitioner", Text, nullable=False),
        Column("patient", Text, nullable=False),
        Column("pathway", Text, nullable=False),
        Column("facility", Text),
        Column("task", Text),
        Column("outcome", Text),
        Column("answered", Double),
        Column("reason", Text),
        Column("comment", Text),
        Index("cards_by_patient", "patient"),
        Index("cards_by_time", "pathway", "shown"),
    )
