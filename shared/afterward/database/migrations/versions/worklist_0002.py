"""Draft notes, undo data, a task's earlier steps, and a patient's vital status and former record numbers."""

from alembic import op
from sqlalchemy import JSON, Boolean, Column, Double, Index, Text, false

revision = "worklist_0002"
down_revision = "monitoring_0001"


def upgrade() -> None:
    op.add_column("patients", Column("dead", Boolean, nullable=False, server_default=false()))
    op.add_column("patients", Column("stay_digest", Text))
    op.add_column("patients", Column("former_record_numbers", Text))
    op.add_column("tasks", Column("earlier_steps", JSON, nullable=False, server_default="[]"))
    op.add_column("activity", Column("undo", JSON))
    op.create_table(
        "drafts",
        Column("task", Text, primary_key=True),
        Column("actor", Text, primary_key=True),
        Column("note", Text, nullable=False),
        Column("at", Double, nullable=False),
        Index("drafts_by_actor", "actor"),
    )
