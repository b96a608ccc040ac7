"""A task's unmapped disposition, and each week's capacity thresholds."""

from alembic import op
from sqlalchemy import JSON, Column, Double, Text

revision = "policy_0001"
down_revision = "worklist_0002"


def upgrade() -> None:
    op.add_column("tasks", Column("unmapped_disposition", Text))
    op.create_table(
        "weekly_thresholds",
        Column("pathway", Text, primary_key=True),
        Column("week", Double, primary_key=True),
        Column("settings_digest", Text, primary_key=True),
        Column("by_team", JSON, nullable=False),
    )
