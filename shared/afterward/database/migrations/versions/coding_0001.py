"""An assessment's measured coding lag."""

from alembic import op
from sqlalchemy import Column, Double

revision = "coding_0001"
down_revision = "policy_0001"


def upgrade() -> None:
    for table in ("assessments", "silent_assessments"):
        op.add_column(table, Column("coding_lag_hours", Double))
