"""The consumed offsets of `risk.events`, stored in the same transaction as the events' effects."""

from collections.abc import Sequence
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    Double,
    Integer,
    Table,
    Text,
    delete,
    func,
    insert,
    select,
    update,
)

from afterward.bus.base import Batch, PartitionOffsets
from afterward.database.repository import build_upsert
from afterward.database.tables import metadata, patients
from afterward.database.worklist_tables import activity, audit
from afterward.timestamps import Timestamp

input_state = Table(
    "input_state",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("topic_id", Text, nullable=False),
    Column("checkpoint", BigInteger, nullable=False),
    Column("staff_version", BigInteger, nullable=False),
    Column("rewound_at", Double),
    Column("upgraded_at", Double),
)
"""At most one row."""

input_offsets = Table(
    "input_offsets",
    metadata,
    Column("partition_number", Integer, primary_key=True, autoincrement=False),
    Column("next_offset", BigInteger, nullable=False),
    Column("replay_end", BigInteger, nullable=False),
)


class InputState(Struct, frozen=True, kw_only=True):
    """The alerting service's position in `risk.events`, and the counters that detect a reverted database."""

    topic_id: str = ""
    """Empty until alerting has first run on this database."""
    offsets: PartitionOffsets = {}
    replay_ends: PartitionOffsets = {}
    """After a rewind, the offsets below which events may already have been applied once."""
    checkpoint: int = 0
    """Incremented after staff writes, which move no offset, and then copied to the bus."""
    staff_version: int = 0
    """The value of `get_staff_version` that `checkpoint` covers."""
    rewound_at: Timestamp | None = None
    """When the database was last found to have reverted further than the topic could replay."""
    upgraded_at: Timestamp | None = None
    """When a database from a release without offsets adopted those of the consumer group."""


class StaleBatchError(Exception):
    """The stored offset or topic id is not the batch's. The transaction must be rolled back."""


def read_input_state(connection: Connection, *, lock: bool = False) -> InputState:
    """Return the stored `InputState`, or an empty one. If `lock`, lock its rows until the transaction
    ends.
    """
    if lock:
        connection.execute(select(input_state).with_for_update())
        connection.execute(select(input_offsets).order_by(input_offsets.c.partition_number).with_for_update())
    # One statement, so that the topic id and the offsets come from one snapshot.
    query = select(input_state, input_offsets).outerjoin(input_offsets, input_state.c.id == 1)
    rows = connection.execute(query).all()
    if not rows:
        return InputState()
    partitions = [row for row in rows if row.partition_number is not None]
    return InputState(
        offsets={row.partition_number: row.next_offset for row in partitions},
        replay_ends={row.partition_number: row.replay_end for row in partitions},
        **{column.name: getattr(rows[0], column.name) for column in input_state.c if column.name != "id"},
    )


def write_input_state(connection: Connection, state: InputState) -> None:
    """Replace the stored input state and all partition offsets with `state`."""
    values = asdict(state)
    del values["offsets"], values["replay_ends"]
    statement = build_upsert(connection, input_state).values(id=1, **values)
    connection.execute(statement.on_conflict_do_update(index_elements=["id"], set_=values))
    connection.execute(delete(input_offsets))
    for partition, offset in state.offsets.items():
        replay_end = state.replay_ends.get(partition, 0)
        connection.execute(insert(input_offsets).values((partition, offset, replay_end)))


def advance_offsets(connection: Connection, topic_id: str, batches: Sequence[Batch]) -> None:
    """Move each partition's stored offset from `batch.start` to `batch.end`.

    Raises `StaleBatchError` if a stored offset is not `batch.start`, or the stored topic id is not
    `topic_id`.
    """
    columns = input_offsets.c
    for batch in sorted(batches, key=attrgetter("partition")):
        statement = update(input_offsets).where(
            columns.partition_number == batch.partition,
            columns.next_offset == batch.start,
            select(input_state.c.topic_id).scalar_subquery() == topic_id,
        )
        if not connection.execute(statement.values(next_offset=batch.end)).rowcount:
            raise StaleBatchError


def increment_checkpoint(connection: Connection, checkpoint: int, staff_version: int) -> bool:
    """Store `checkpoint + 1` and `staff_version` if the stored checkpoint is still `checkpoint`.

    Returns whether it was.
    """
    statement = update(input_state).where(input_state.c.checkpoint == checkpoint)
    values = {"checkpoint": checkpoint + 1, "staff_version": staff_version}
    return bool(connection.execute(statement.values(values)).rowcount)


def get_staff_version(connection: Connection) -> int:
    """Return a number that changes with each new audit or activity entry."""
    last_ids = (select(func.max(table.c.id)).scalar_subquery() for table in (audit, activity))
    return sum(last_id or 0 for last_id in connection.execute(select(*last_ids)).one())


def has_patients(connection: Connection) -> bool:
    return connection.scalar(select(patients.c.id).limit(1)) is not None
