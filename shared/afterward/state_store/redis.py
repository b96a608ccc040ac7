"""The Redis state store. Each write is one atomic Lua script; lua/common.lua has the key layout."""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import batched, chain
from pathlib import Path
from typing import Any

import redis
from msgspec import json, msgpack
from msgspec.structs import astuple
from redis.backoff import NoBackoff
from redis.retry import Retry

from afterward.bus.base import PartitionOffsets
from afterward.chart.facts import FACT_FORMAT
from afterward.chart.storage_keys import is_shared_key
from afterward.errors import TransientError, UserError
from afterward.state_store.base import (
    IF_OPEN,
    TOPIC_ID,
    Claim,
    KeyUpdate,
    KeyWrite,
    OffsetRange,
    SerializedFacts,
    make_immediate_timer,
    require_usable,
)
from afterward.timestamps import Timestamp

_SCRIPT_DIRECTORY = Path(__file__).parent / "lua"
_PAGE_SIZE = 1000
_MAX_CONNECTION_SECONDS = 60
_EVICTION_BASELINE, _EVICTED = "eviction_baseline", "evicted"
"""Fields of the state hash: the server's `evicted_keys` when the store was empty, and a flag."""


class EvictionPolicyError(TransientError):
    """Redis is configured to evict keys. Charts with missing facts would give wrong risks."""


class RedisStore:
    """A `StateStore` under the Redis key prefix `afterward:<namespace>`. Claims last `lease_seconds`."""

    def __init__(self, url: str, namespace: str, lease_seconds: float) -> None:
        try:
            # Disable retries: a lost connection may mean lost data, which callers must handle.
            self.client: Any = redis.Redis.from_url(
                url, socket_timeout=30, socket_connect_timeout=5, retry=Retry(NoBackoff(), 0), protocol=2
            )
        except ValueError:
            raise UserError("The address of Redis must look like rediss://:PASSWORD@HOST:6379/0.") from None
        self._prefix = f"afterward:{namespace}"
        self._lease_seconds = lease_seconds
        self._revision = 0
        self._reconnect_at = time.monotonic() + _MAX_CONNECTION_SECONDS
        common_script = (_SCRIPT_DIRECTORY / "common.lua").read_text(encoding="utf-8")
        self._scripts = {
            name: self.client.register_script(
                common_script + (_SCRIPT_DIRECTORY / f"{name}.lua").read_text(encoding="utf-8")
            )
            for name in ("append", "claim", "commit_claim", "replace_topic_id", "schedule_keys")
        }

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Convert Redis errors to `TransientError`, and reconnect after an error or at regular intervals."""
        if time.monotonic() > self._reconnect_at:  # a former primary may go on accepting writes
            self._reconnect()
        try:
            yield
        except redis.RedisError as error:
            self._reconnect()
            if isinstance(error, redis.ConnectionError | redis.TimeoutError):
                raise TransientError(f"Cannot reach Redis: {error}") from None
            # The server's message may quote a key, which identifies a patient.
            raise TransientError(f"Redis refused a command ({type(error).__name__}).") from None

    def _reconnect(self) -> None:
        """Close idle connections, which after a failover would stay on the former primary."""
        self._reconnect_at = time.monotonic() + _MAX_CONNECTION_SECONDS
        self.client.connection_pool.disconnect(inuse_connections=False)

    def _run_script(self, script: str, arguments: Sequence[Any]) -> Any:
        with self._translate_errors():
            return self._scripts[script](args=[self._prefix, *arguments])

    def _run_for_keys(self, command: str, key_prefix: str, keys: Sequence[str]) -> list[Any]:
        """Pipeline `command` on each of `keys` under `key_prefix`, and return the responses in order."""
        with self._translate_errors(), self.client.pipeline(transaction=False) as pipeline:
            for key in keys:
                pipeline.execute_command(command, self._prefix + key_prefix + key)
            return list(pipeline.execute())

    def get_offsets(self) -> PartitionOffsets:
        with self._translate_errors():
            with self.client.pipeline(transaction=False) as pipeline:
                state, info = pipeline.hgetall(self._prefix + "state").info("memory", "stats").execute()
            has_evicted = self._detect_eviction(state, info["evicted_keys"])
        _require_no_eviction_policy(info)
        require_usable(int(state.get(b"format", 0)), b"rebuilding" in state)
        if has_evicted:
            raise TransientError(
                "Halted: Redis has evicted keys, so charts may lack facts. Run `afterward rebuild`."
            )
        return {int(name): int(value) for name, value in state.items() if name.isdigit()}

    def _detect_eviction(self, state: dict[bytes, bytes], evicted_keys: int) -> bool:
        """Return whether Redis has evicted keys since the store was last empty, and record it if so.

        `state` is the state hash, and `evicted_keys` is the server's counter.
        """
        if _EVICTED.encode() in state:
            return True
        baseline = int(state.get(_EVICTION_BASELINE.encode(), 0))
        if evicted_keys == baseline:
            return False
        is_empty = b"format" not in state and not any(
            self.client.scan_iter(f"{self._prefix}facts:*", _PAGE_SIZE)
        )
        if is_empty or evicted_keys < baseline:  # a restart resets the counter
            self.client.hset(self._prefix + "state", _EVICTION_BASELINE, evicted_keys)
            return False
        with suppress(redis.OutOfMemoryError):
            self.client.hset(self._prefix + "state", _EVICTED, 1)
        return True

    def require_no_eviction_policy(self) -> None:
        """Raise `EvictionPolicyError` unless the server's `maxmemory-policy` is `noeviction`."""
        with self._translate_errors():
            _require_no_eviction_policy(self.client.info("memory"))

    def read_server_time(self) -> Timestamp:
        with self._translate_errors():
            seconds, microseconds = self.client.time()
        return float(seconds + microseconds / 1e6)

    def replace_topic_id(self, old_id: str, new_id: str) -> bool:
        return bool(self._run_script("replace_topic_id", [TOPIC_ID, old_id, new_id]))

    def append(
        self, key_writes: Sequence[KeyWrite], offset_range: OffsetRange | None, retention_due_at: Timestamp
    ) -> bool:
        arguments: list[object] = [FACT_FORMAT, IF_OPEN, retention_due_at, TOPIC_ID]
        arguments += astuple(offset_range) if offset_range else ("", "", "", "")
        return bool(self._run_script("append", [*arguments, *_encode_key_writes(key_writes)]))

    def claim(self, now: Timestamp, required_offsets: PartitionOffsets, limit: int) -> Claim | None:
        # The last revision is a lower bound, in case of failover to a replica whose clock is behind.
        arguments = [now, limit, self._lease_seconds, self._revision, make_immediate_timer()]
        response = self._run_script("claim", [*arguments, *chain.from_iterable(required_offsets.items())])
        if response is None:
            return None
        revision, watermark, due = response
        self._revision = int(revision)
        timers = {key.decode(): float(timer) for key, timer in zip(due[::2], due[1::2], strict=True)}
        return Claim(self._revision, float(watermark), timers)

    def get_facts(self, keys: Sequence[str]) -> list[SerializedFacts]:
        return self._run_for_keys("HGETALL", "facts:", keys)

    def get_links(self, keys: Sequence[str]) -> list[Collection[str]]:
        return [
            [linked_key.decode() for linked_key in linked_keys]
            for linked_keys in self._run_for_keys("SMEMBERS", "links:", keys)
        ]

    def commit_claim(self, claim: Claim, key_updates: Sequence[KeyUpdate]) -> None:
        arguments: list[object] = [claim.revision, make_immediate_timer()]
        for update in key_updates:
            arguments += (
                "" if update.next_due_at is None else update.next_due_at,
                update.latest_prediction_time,
            )
            arguments += (len(update.keys), len(update.deletions), len(update.unlinks), *update.keys)
            arguments += (value for deletion in update.deletions for value in astuple(deletion))
            arguments += update.unlinks
        self._run_script("commit_claim", arguments)

    def count_pending_keys(self, now: Timestamp) -> int:
        with self._translate_errors(), self.client.pipeline() as pipeline:
            pipeline.zcount(self._prefix + "marks", "-inf", now).zcard(self._prefix + "leases")
            return int(sum(pipeline.execute()))

    def iter_key_pages(self) -> Iterator[Sequence[str]]:
        with self._translate_errors():
            revisions = self.client.hscan_iter(self._prefix + "stamps", count=_PAGE_SIZE)
            for page in batched(revisions, _PAGE_SIZE, strict=False):
                yield [key.decode() for key, _ in page]

    def schedule_keys(self, keys: Sequence[str]) -> None:
        self._run_script("schedule_keys", [make_immediate_timer(), *keys])

    def begin_rebuild(self) -> None:
        state = self._prefix + "state"
        with self._translate_errors():
            info = self.client.info("memory", "stats")
            _require_no_eviction_policy(info)
            fields = {"rebuilding": 1, "format": FACT_FORMAT, _EVICTION_BASELINE: info["evicted_keys"]}
            with self.client.pipeline() as pipeline:
                pipeline.hset(state, mapping=fields).hdel(state, _EVICTED).execute()
            for partition in filter(bytes.isdigit, self.client.hkeys(state)):
                self.client.hdel(state, partition)
            self.client.unlink(
                *(self._prefix + name for name in ("homes", "stamps", "watches", "marks", "leases"))
            )
            for key_prefix in ("facts:", "links:"):
                redis_keys = self.client.scan_iter(f"{self._prefix}{key_prefix}*", count=_PAGE_SIZE)
                for page in batched(redis_keys, _PAGE_SIZE, strict=False):
                    self.client.unlink(*page)

    def end_rebuild(self, offsets: PartitionOffsets) -> None:
        state = self._prefix + "state"
        with self._translate_errors(), self.client.pipeline() as pipeline:
            pipeline.hset(state, mapping=dict(offsets)).hdel(state, "rebuilding").execute()

    def get_checkpoint(self, name: str) -> str | None:
        with self._translate_errors():
            value = self.client.hget(self._prefix + "bookmarks", name)
        return None if value is None else str(value, "utf-8")

    def set_checkpoint(self, name: str, value: str) -> None:
        with self._translate_errors():
            self.client.hset(self._prefix + "bookmarks", name, value)

    def close(self) -> None:
        self.client.close()


def _require_no_eviction_policy(info: dict[str, Any]) -> None:
    if (policy := info["maxmemory_policy"]) != "noeviction":
        raise EvictionPolicyError(
            f"Halted: Redis's maxmemory-policy is {policy}, which can drop charts. Set it to noeviction."
        )


def _encode_key_writes(key_writes: Sequence[KeyWrite]) -> tuple[bytes, ...]:
    """Encode `key_writes` as the four column-oriented arguments of lua/append.lua.

    The Redis client spends about a microsecond on each argument, so one argument for each value would be
    slow.
    """
    keys = [write.key for write in key_writes]
    by_key = (
        keys,
        # JSON formats a float much faster than `repr` or Redis does.
        [json.encode(write.due_at).decode() for write in key_writes],
        [write.earliest_affected_time for write in key_writes],
        [len(write.facts) for write in key_writes],
        {write.key: write.links for write in key_writes if write.links},
        dict.fromkeys(filter(is_shared_key, keys), True),
    )
    facts = [fact for write in key_writes for fact in write.facts]
    by_fact = [resource for write in key_writes for resource in write.resources], list(map(len, facts))
    arrivals = [arrival for write in key_writes for arrival in write.arrivals]
    return msgpack.encode(by_key), msgpack.encode(by_fact), b"".join(facts), b"".join(arrivals)
