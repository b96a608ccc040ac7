"""Monthly sums of assessments."""

from alembic import op
from sqlalchemy import Column, Date, Double, Index, Integer, LargeBinary, Text

revision = "monitoring_0001"
down_revision = "worklist_0001"


def upgrade() -> None:
    op.create_table(
        "summed_months",
        Column("month", Date, primary_key=True),
        Column("layout", Text, nullable=False),
        Column("assessments", Integer, nullable=False),
        Column("summed", Double, nullable=False),
    )

    op.create_table(
        "month_cells",
        Column("month", Date, nullable=False),
        Column("pathway", Text, nullable=False),
        Column("program", Text, nullable=False),
        Column("facility", Text),
        Column("role", Text, nullable=False),
        Column("model", Text, nullable=False),
        Column("sex", Text, nullable=False),
        Column("age", Text, nullable=False),
        Column("counts", LargeBinary, nullable=False),
        Index("month_cells_by_program", "program", "month"),
    )
