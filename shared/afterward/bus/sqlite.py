"""The embedded bus: each topic is one partition of a log in SQLite."""

import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import msgpack

from afterward.bus.base import (
    MAX_BATCH_MESSAGES,
    MAX_MESSAGE_BYTES,
    SNAPSHOT_TOPICS,
    Batch,
    Message,
    PartitionOffsets,
    Record,
    require_keys,
)
from afterward.sqlite import SqliteDatabase

_SCHEMA = """
CREATE TABLE IF NOT EXISTS messages (
    topic TEXT, position INTEGER, stored INTEGER, time INTEGER, key BLOB, headers BLOB, value BLOB,
    PRIMARY KEY (topic, position)
);
CREATE TABLE IF NOT EXISTS ends (topic TEXT PRIMARY KEY, position INTEGER);
CREATE TABLE IF NOT EXISTS commits (topic TEXT, name TEXT, position INTEGER, PRIMARY KEY (topic, name));
CREATE TABLE IF NOT EXISTS log (one INTEGER PRIMARY KEY, id TEXT, checkpoint INTEGER);
INSERT OR IGNORE INTO log VALUES (1, hex(randomblob(16)), 0);
"""
_END_OFFSET_QUERY = "SELECT coalesce((SELECT position FROM ends WHERE topic = ?1), 0)"
_decode_headers = msgpack.Decoder(list[tuple[str, bytes]]).decode


class SqliteBus:
    """A `Bus` in one SQLite file. Every topic has only partition 0."""

    def __init__(self, path: Path) -> None:
        self._database = SqliteDatabase(path, _SCHEMA)
        self._published = threading.Condition()

    def publish(self, topic: str, messages: Sequence[Message]) -> None:
        """Append `messages` to `topic` in one transaction, and wake this process's waiting consumers."""
        require_keys(topic, messages)
        if not messages:
            return
        with self._database.transaction() as connection:
            now_ms = int(time.time() * 1000)
            (end,) = connection.execute(_END_OFFSET_QUERY, (topic,)).fetchone()
            rows = (
                (
                    topic,
                    offset,
                    now_ms,
                    message.time or now_ms,
                    message.key,
                    msgpack.encode(message.headers) if message.headers else None,
                    message.value,
                )
                for offset, message in enumerate(messages, end)
            )
            connection.executemany("INSERT INTO messages VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
            connection.execute("REPLACE INTO ends VALUES (?, ?)", (topic, end + len(messages)))
        with self._published:
            self._published.notify_all()

    def create_consumer(self, topic: str, group: str) -> SqliteConsumer:
        return SqliteConsumer(self, topic, group)

    def _query_offsets(self, query: str, *arguments: str) -> PartitionOffsets:
        """Run `query`, and return its single value as the offset of partition 0, or {} if it has no row."""
        with self._database.transaction(write=False) as connection:
            return dict(enumerate(offset for (offset,) in connection.execute(query, arguments)))

    def get_topic_id(self, topic: str) -> str:
        """Return the id of the file, which all topics share because they are created with it."""
        with self._database.transaction(write=False) as connection:
            return str(connection.execute("SELECT id FROM log").fetchone()[0])

    def get_checkpoint(self) -> int:
        return self._query_offsets("SELECT checkpoint FROM log")[0]

    def set_checkpoint(self, checkpoint: int) -> None:
        with self._database.transaction() as connection:
            connection.execute("UPDATE log SET checkpoint = ?", (checkpoint,))

    def get_start_offsets(self, topic: str) -> PartitionOffsets:
        return self._query_offsets(
            f"SELECT coalesce(min(position), ({_END_OFFSET_QUERY})) FROM messages WHERE topic = ?1", topic
        )

    def get_end_offsets(self, topic: str) -> PartitionOffsets:
        return self._query_offsets(_END_OFFSET_QUERY, topic)

    def get_committed_offsets(self, topic: str, group: str) -> PartitionOffsets:
        return self._query_offsets("SELECT position FROM commits WHERE topic = ? AND name = ?", topic, group)

    def commit(self, topic: str, group: str, offsets: PartitionOffsets) -> None:
        """Set the committed offset of `group`, and delete the consumed messages of a snapshot topic."""
        with self._database.transaction() as connection:
            connection.execute("REPLACE INTO commits VALUES (?, ?, ?)", (topic, group, offsets[0]))
            if topic in SNAPSHOT_TOPICS:  # each has one consumer, and can be recomputed from the charts
                connection.execute(
                    "DELETE FROM messages WHERE topic = ? AND position < ?", (topic, offsets[0])
                )

    def scan(self, topic: str, starts: PartitionOffsets, ends: PartitionOffsets) -> Iterator[Batch]:
        """Yield the batches from offsets `starts` up to `ends`."""
        offset = starts.get(0, 0)
        while batch := self.read(topic, offset, ends[0]):
            yield batch
            offset = batch.end

    def read(self, topic: str, start: int, end: int) -> Batch | None:
        """Return the first batch in the offset range [`start`, `end`), or None if the range is empty.

        A batch ends at `MAX_BATCH_MESSAGES`, or once its values exceed `MAX_MESSAGE_BYTES`.
        """
        if start >= end:
            return None
        records, size = [], 0
        with self._database.transaction(write=False) as connection:
            rows = connection.execute(
                "SELECT position, time, key, value, headers FROM messages"
                " WHERE topic = ? AND position >= ? AND position < ? ORDER BY position LIMIT ?",
                (topic, start, end, MAX_BATCH_MESSAGES[topic]),
            )
            for offset, record_time, key, value, headers in rows:
                records.append(Record(offset, record_time, key, value, headers and _decode_headers(headers)))
                size += len(value or b"")
                if size > MAX_MESSAGE_BYTES:
                    break
            rows.close()
        return Batch(topic, 0, start, records[-1].offset + 1 if records else end, records)

    def wait(self, topic: str, offset: int, timeout: float) -> int:
        """Return the end offset of `topic` once it differs from `offset`, or after `timeout` seconds."""
        with self._published:
            self._published.wait_for(lambda: self.get_end_offsets(topic)[0] != offset, timeout)
        return self.get_end_offsets(topic)[0]

    def trim(self, topic: str, stored_before: float, offset: int) -> None:
        """Delete the messages below `offset` that were stored before the Unix time `stored_before`."""
        with self._database.transaction() as connection:
            first_retained = connection.execute(
                "SELECT position FROM messages WHERE topic = ? AND stored >= ? ORDER BY position LIMIT 1",
                (topic, stored_before * 1000),
            ).fetchone()
            limit_offset = min(offset, first_retained[0]) if first_retained else offset
            connection.execute("DELETE FROM messages WHERE topic = ? AND position < ?", (topic, limit_offset))

    def overwrite_messages(self, topic: str, offsets: Sequence[int], value: bytes | None) -> None:
        """Replace the messages at `offsets` by `value`, without key or headers. None deletes them."""
        with self._database.transaction() as connection:
            statement = (
                "UPDATE messages SET key = NULL, headers = NULL, value = ?3"
                if value
                else "DELETE FROM messages"
            )
            parameters = [(topic, offset, value) if value else (topic, offset) for offset in offsets]
            connection.executemany(f"{statement} WHERE topic = ?1 AND position = ?2", parameters)

    def close(self) -> None:
        self._database.close()


class SqliteConsumer:
    """A `Consumer` of one topic of a `SqliteBus`."""

    def __init__(self, bus: SqliteBus, topic: str, group: str) -> None:
        self._bus, self._topic, self._group = bus, topic, group
        self._offset = bus.get_committed_offsets(topic, group).get(0, 0)

    def poll(self, timeout: float, resume_at: PartitionOffsets | None = None) -> list[Batch]:
        """Return at most one batch, waiting at most `timeout` seconds for it. See `Consumer.poll`."""
        if resume_at is not None:
            self._offset = resume_at.get(0, 0)
        end = self._bus.wait(self._topic, self._offset, timeout)
        if end < self._offset:  # the log was restored to an older state, so rewind to its start
            batch: Batch | None = Batch(self._topic, 0, self._offset, 0, [])
        else:
            batch = self._bus.read(self._topic, self._offset, end)
        if batch is None:
            return []
        self._offset = batch.end
        return [batch]

    def reset(self) -> None:
        self._offset = 0

    def commit(self, batches: Sequence[Batch]) -> None:
        if batches:
            self._bus.commit(self._topic, self._group, {0: batches[-1].end})

    def close(self) -> None:
        """Do nothing: the bus owns the connection."""
