"""The consumed offsets of `risk.events`."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, Text

revision = "offsets_0001"
down_revision = "coding_0001"


def upgrade() -> None:
    op.create_table(
        "input_state",
        Column("id", Integer, primary_key=True, autoincrement=False),
        Column("topic_id", Text, nullable=False),
        Column("checkpoint", BigInteger, nullable=False),
        Column("staff_version", BigInteger, nullable=False),
        Column("rewound_at", Double),
        Column("upgraded_at", Double),
    )

    op.create_table(
        "input_offsets",
        Column("partition_number", Integer, primary_key=True, autoincrement=False),
        Column("next_offset", BigInteger, nullable=False),
        Column("replay_end", BigInteger, nullable=False),
    )
