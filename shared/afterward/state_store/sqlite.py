"""The SQLite state store. One thread evaluates, so claims need no lease: a timer stays until its commit."""

import time
from collections.abc import Collection, Iterator, Sequence
from math import inf
from pathlib import Path
from sqlite3 import Connection
from typing import Any

from msgspec import json

from afterward.bus.base import PartitionOffsets, compute_lag
from afterward.chart.facts import FACT_FORMAT
from afterward.chart.storage_keys import is_shared_key
from afterward.sqlite import SqliteDatabase
from afterward.state_store.base import (
    IF_OPEN,
    NEVER,
    TOPIC_ID,
    Claim,
    KeyUpdate,
    KeyWrite,
    OffsetRange,
    SerializedFacts,
    make_immediate_timer,
    require_usable,
)
from afterward.state_store.write_batch import merge_arrivals
from afterward.timestamps import Timestamp

_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS facts (key TEXT, fact BLOB, arrival BLOB, PRIMARY KEY (key, fact)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS homes (resource TEXT PRIMARY KEY, key TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS links (key TEXT, other TEXT, PRIMARY KEY (key, other)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS keys (key TEXT PRIMARY KEY, stamp INTEGER, mark REAL, watch REAL) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS marks ON keys (mark) WHERE mark IS NOT NULL;
CREATE TABLE IF NOT EXISTS positions (part INTEGER PRIMARY KEY, position INTEGER);
CREATE TABLE IF NOT EXISTS bookmarks (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE IF NOT EXISTS state (one INTEGER PRIMARY KEY, format INT, rebuilding INT, revision INT);
INSERT OR IGNORE INTO state VALUES (1, {FACT_FORMAT}, 0, 0);
"""
_ADD_FACT = """INSERT INTO facts VALUES (?, ?, ?)
    ON CONFLICT DO UPDATE SET arrival = merge_arrivals(arrival, excluded.arrival)
    WHERE arrival != merge_arrivals(arrival, excluded.arrival)"""
_UPSERT_KEY = """INSERT INTO keys VALUES (?1, ?2, ?3, NULL)
    ON CONFLICT DO UPDATE SET stamp = ?2, mark = coalesce(min(mark, ?3), mark, ?3)"""
_IN_JSON_ARRAY = "IN (SELECT value FROM json_each(?))"
_SELECT_LINKED_KEYS = "SELECT other FROM links WHERE key = ?"


class SqliteStore:
    """A `StateStore` in the SQLite file at `path`."""

    def __init__(self, path: Path) -> None:
        self._database = SqliteDatabase(path, _SCHEMA)
        with self._database.transaction(write=False) as connection:
            connection.create_function("merge_arrivals", 2, merge_arrivals, deterministic=True)
        self._now = -inf

    def get_offsets(self) -> PartitionOffsets:
        with self._database.transaction(write=False) as connection:
            return _read_offsets(connection)

    def replace_topic_id(self, old_id: str, new_id: str) -> bool:
        with self._database.transaction() as connection:
            if _get_topic_id(connection) != old_id:
                return False
            if old_id:
                connection.execute("DELETE FROM positions")
            connection.execute("REPLACE INTO bookmarks VALUES (?, ?)", (TOPIC_ID, new_id))
        return True

    def append(
        self, key_writes: Sequence[KeyWrite], offset_range: OffsetRange | None, retention_due_at: Timestamp
    ) -> bool:
        with self._database.transaction() as connection:
            if offset_range:
                if _read_offsets(connection).get(offset_range.partition, 0) != offset_range.start:
                    return False
                if _get_topic_id(connection) != offset_range.topic_id:
                    return False
                connection.execute(
                    "REPLACE INTO positions VALUES (?, ?)", (offset_range.partition, offset_range.end)
                )
            connection.execute("UPDATE state SET format = ?1 WHERE format < ?1", (FACT_FORMAT,))
            revision = _allocate_revision(connection)
            for key_write in key_writes:
                _apply_key_write(connection, key_write, revision, retention_due_at)
        return True

    def claim(self, now: Timestamp, required_offsets: PartitionOffsets, limit: int) -> Claim | None:
        with self._database.transaction() as connection:
            if compute_lag(_read_offsets(connection), required_offsets):
                return None
            self._now = max(self._now, now)
            query = "SELECT key, mark FROM keys WHERE mark <= ? ORDER BY mark LIMIT ?"
            timers = dict(connection.execute(query, (self._now, limit)))
            return Claim(_allocate_revision(connection) if timers else 0, self._now, timers)

    def get_facts(self, keys: Sequence[str]) -> list[SerializedFacts]:
        with self._database.transaction(write=False) as connection:
            return [
                dict(connection.execute("SELECT fact, arrival FROM facts WHERE key = ?", (key,)))
                for key in keys
            ]

    def get_links(self, keys: Sequence[str]) -> list[Collection[str]]:
        with self._database.transaction(write=False) as connection:
            return [_select_column(connection, _SELECT_LINKED_KEYS, key) for key in keys]

    def commit_claim(self, claim: Claim, key_updates: Sequence[KeyUpdate]) -> None:
        with self._database.transaction() as connection:
            for key_update in key_updates:
                _apply_key_update(connection, key_update, claim.revision)

    def count_pending_keys(self, now: Timestamp) -> int:
        with self._database.transaction(write=False) as connection:
            return int(_select_column(connection, "SELECT count(*) FROM keys WHERE mark <= ?", now)[0])

    def iter_key_pages(self) -> Iterator[Sequence[str]]:
        page = [""]
        while page:
            with self._database.transaction(write=False) as connection:
                page = _select_column(
                    connection, "SELECT key FROM keys WHERE key > ? ORDER BY key LIMIT 1000", page[-1]
                )
            yield page

    def schedule_keys(self, keys: Sequence[str]) -> None:
        with self._database.transaction() as connection:
            revision = _allocate_revision(connection)
            connection.executemany(_UPSERT_KEY, ((key, revision, make_immediate_timer()) for key in keys))

    def begin_rebuild(self) -> None:
        with self._database.transaction() as connection:
            connection.execute("UPDATE state SET rebuilding = 1, format = ?", (FACT_FORMAT,))
            for table in ("facts", "homes", "links", "keys", "positions"):
                connection.execute(f"DELETE FROM {table}")

    def end_rebuild(self, offsets: PartitionOffsets) -> None:
        with self._database.transaction() as connection:
            connection.executemany("REPLACE INTO positions VALUES (?, ?)", offsets.items())
            connection.execute("UPDATE state SET rebuilding = 0")

    def get_checkpoint(self, name: str) -> str | None:
        with self._database.transaction(write=False) as connection:
            return next(
                iter(_select_column(connection, "SELECT value FROM bookmarks WHERE name = ?", name)), None
            )

    def set_checkpoint(self, name: str, value: str) -> None:
        with self._database.transaction() as connection:
            connection.execute("REPLACE INTO bookmarks VALUES (?, ?)", (name, value))

    def close(self) -> None:
        self._database.close()


def _select_column(connection: Connection, query: str, *arguments: object) -> list[Any]:
    """Run a single-column `query` and return its values."""
    return [value for (value,) in connection.execute(query, arguments)]


def _encode_json_array(values: Sequence[object]) -> str:
    return json.encode(values).decode()


def _read_offsets(connection: Connection) -> PartitionOffsets:
    """Return the stored offsets, after checking the store's state with `require_usable`."""
    require_usable(*connection.execute("SELECT format, rebuilding FROM state").fetchone())
    return dict(connection.execute("SELECT part, position FROM positions"))


def _get_topic_id(connection: Connection) -> str:
    return next(iter(_select_column(connection, "SELECT value FROM bookmarks WHERE name = ?", TOPIC_ID)), "")


def _allocate_revision(connection: Connection) -> int:
    """Store and return a revision above the last one and no lower than the clock in microseconds."""
    connection.execute("UPDATE state SET revision = max(revision + 1, ?)", (time.time_ns() // 1000,))
    return int(_select_column(connection, "SELECT revision FROM state")[0])


def _apply_key_write(
    connection: Connection, key_write: KeyWrite, revision: int, retention_due_at: Timestamp
) -> None:
    """Insert the facts and links of `key_write`, and set the revision and timer of each affected key.

    Does nothing if all the facts are already stored with these arrivals.
    """
    key, resources, affected_time = key_write.key, key_write.resources, key_write.earliest_affected_time
    keys = [key] * len(resources)
    if not connection.executemany(
        _ADD_FACT, zip(keys, key_write.facts, key_write.arrivals, strict=True)
    ).rowcount:
        return
    links = set(key_write.links)
    inserted = connection.executemany(
        "INSERT OR IGNORE INTO homes VALUES (?, ?)", zip(resources, keys, strict=True)
    )
    if inserted.rowcount < len(keys):
        affected_time = min(affected_time, IF_OPEN)
        links.update(
            _select_column(
                connection,
                f"SELECT key FROM homes WHERE resource {_IN_JSON_ARRAY}",
                _encode_json_array(resources),
            )
        )
    links.discard(key)
    for linked_key in links:
        connection.execute("INSERT OR IGNORE INTO links VALUES (?1, ?2), (?2, ?1)", (key, linked_key))
        connection.execute(_UPSERT_KEY, (linked_key, revision, None))
    if is_shared_key(key):
        connection.executemany(
            _UPSERT_KEY,
            [
                (linked_key, revision, key_write.due_at)
                for linked_key in _select_column(connection, _SELECT_LINKED_KEYS, key)
            ],
        )
        return
    prediction_times = _select_column(
        connection, "SELECT watch FROM keys WHERE key = ? AND watch IS NOT NULL", key
    )
    is_urgent = links or (
        affected_time <= prediction_times[0] if prediction_times else affected_time != NEVER
    )
    connection.execute(_UPSERT_KEY, (key, revision, key_write.due_at if is_urgent else retention_due_at))


def _apply_key_update(connection: Connection, key_update: KeyUpdate, revision: int) -> None:
    """Apply `key_update`, or make its first key due immediately if any key changed after `revision`."""
    keys, first_key = _encode_json_array(key_update.keys), key_update.keys[0]
    if _select_column(
        connection, f"SELECT 1 FROM keys WHERE key {_IN_JSON_ARRAY} AND stamp > ?", keys, revision
    ):
        connection.execute(
            "UPDATE keys SET mark = min(coalesce(mark, ?1), ?1) WHERE key = ?2",
            (make_immediate_timer(), first_key),
        )
        return
    for deletion in key_update.deletions:
        connection.execute("DELETE FROM facts WHERE key = ? AND fact = ?", (deletion.key, deletion.fact))
        connection.execute("DELETE FROM homes WHERE resource = ?", (deletion.resource,))
        if deletion.resource_key:
            connection.execute("INSERT INTO homes VALUES (?, ?)", (deletion.resource, deletion.resource_key))
    for key in key_update.unlinks:
        connection.execute(
            f"DELETE FROM links WHERE other = ? AND key IN ({_SELECT_LINKED_KEYS})", (key, key)
        )
        connection.execute("DELETE FROM links WHERE key = ?", (key,))
    has_facts = "EXISTS (SELECT 1 FROM facts WHERE facts.key = keys.key)"
    connection.execute(
        f"UPDATE keys SET mark = iif(key = ?, ?, NULL), watch = iif({has_facts}, ?, NULL)"
        f" WHERE key {_IN_JSON_ARRAY}",
        (first_key, key_update.next_due_at, key_update.latest_prediction_time, keys),
    )
    connection.execute(
        f"DELETE FROM keys WHERE key {_IN_JSON_ARRAY} AND mark IS NULL AND watch IS NULL"
        " AND NOT EXISTS (SELECT 1 FROM links WHERE links.key = keys.key)",
        (keys,),
    )
