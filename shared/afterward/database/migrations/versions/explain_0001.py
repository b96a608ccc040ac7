"""A patient's name and last reported discharge."""

from alembic import op
from sqlalchemy import Column, Double, Text

revision = "explain_0001"
down_revision = "offsets_0001"


def upgrade() -> None:
    op.add_column("patients", Column("name", Text))
    op.add_column("patients", Column("last_discharge", Double))
    op.add_column("patients", Column("last_discharge_facility", Text))
    op.create_index("patients_by_last_discharge", "patients", ["last_discharge"])
