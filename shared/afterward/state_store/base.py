"""The `StateStore` protocol and its value types. Any call may raise `TransientError`.

For each key (see `afterward.chart.storage_keys`) a store keeps its facts, its links, a timer that says when
it is next evaluated, and the time of its latest open prediction point.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from math import inf
from typing import Protocol

from msgspec import Struct

from afterward.bus.base import PartitionOffsets
from afterward.chart.facts import FACT_FORMAT
from afterward.errors import TransientError, UserError
from afterward.timestamps import Timestamp

NO_OPEN_PREDICTION = -inf
"""The `latest_prediction_time` of a key without an open prediction point."""
ALWAYS, IF_OPEN, NEVER = -inf, -1e18, inf
"""Sentinel values of `KeyWrite.earliest_affected_time`."""

TOPIC_ID = "topic-id"
"""The checkpoint that holds the id of the `fhir.events` topic to which the stored offsets refer."""

_IMMEDIATE_TIMER_OFFSET = 2.0**40

type SerializedFacts = Mapping[bytes, bytes]
"""Maps each serialized fact of a key to its encoded first arrival, followed by its last if it was resent."""


def make_immediate_timer(caused_at: Timestamp = 0.0) -> float:
    """Return a timer that is due at any clock time and encodes `caused_at`, the triggering event's time."""
    return caused_at - _IMMEDIATE_TIMER_OFFSET


def get_timer_cause(timer: float) -> Timestamp | None:
    """Return the `caused_at` encoded by `make_immediate_timer`, or None if `timer` has none."""
    is_encoded = -_IMMEDIATE_TIMER_OFFSET < timer < -_IMMEDIATE_TIMER_OFFSET / 2
    return timer + _IMMEDIATE_TIMER_OFFSET if is_encoded else None


class KeyWrite(Struct, gc=False):
    """The facts and links that one batch adds under one key."""

    key: str
    due_at: float
    """The key's timer if a new fact requires an evaluation."""
    earliest_affected_time: float
    """An evaluation is required if this is at most the key's `latest_prediction_time`.

    A key that has never been evaluated requires one unless this is `NEVER`.
    """
    resources: list[str] = []
    facts: list[bytes] = []
    arrivals: list[bytes] = []
    """`resources`, `facts` and `arrivals` are parallel lists."""
    links: list[str] = []


class OffsetRange(Struct):
    """The offsets `[start, end)` of one partition of `fhir.events`."""

    partition: int
    start: int
    end: int
    topic_id: str = ""
    """The append is rejected unless this equals the `TOPIC_ID` checkpoint, which is initially empty."""


class Claim(Struct):
    """Due keys, with their timers, that one consumer has leased for evaluation at `now`."""

    revision: int
    """Higher than any earlier revision, even after data loss, because it follows the system clock."""
    now: Timestamp
    timers: dict[str, float]


class FactDeletion(Struct, gc=False):
    """One serialized fact to delete from a key."""

    key: str
    resource: str
    fact: bytes
    resource_key: str = ""
    """A key that still holds a version of the resource, if any does."""


class KeyUpdate(Struct):
    """The result of evaluating one set of linked keys."""

    keys: list[str]
    next_due_at: Timestamp | None
    latest_prediction_time: Timestamp = NO_OPEN_PREDICTION
    deletions: Sequence[FactDeletion] = ()
    unlinks: Sequence[str] = ()
    """Keys whose links are all deleted."""


class CheckpointStore(Protocol):
    """Durable named strings that record how far each source has been read."""

    def get_checkpoint(self, name: str) -> str | None: ...

    def set_checkpoint(self, name: str, value: str) -> None: ...


class StateStore(CheckpointStore, Protocol):
    """Facts, links and timers by key, stored atomically with the offsets of `fhir.events`."""

    def get_offsets(self) -> PartitionOffsets:
        """Return the stored offsets of `fhir.events`. Raises `TransientError` during a rebuild."""

    def replace_topic_id(self, old_id: str, new_id: str) -> bool:
        """Compare and set `TOPIC_ID`. Unless `old_id` is empty, atomically delete the offsets too."""

    def append(
        self, key_writes: Sequence[KeyWrite], offset_range: OffsetRange | None, retention_due_at: Timestamp
    ) -> bool:
        """Atomically store `key_writes` and advance the partition's offset to the end of `offset_range`.

        Returns False, and stores nothing, unless the stored offset is the start of `offset_range`, which is
        None only in a rebuild. A duplicate fact is stored once, with its first and last arrival. Keys that
        hold versions of one resource are linked. A key that needs no evaluation now gets the timer
        `retention_due_at`.
        """

    def claim(self, now: Timestamp, required_offsets: PartitionOffsets, limit: int) -> Claim | None:
        """Claim up to `limit` due keys, or return None while the offsets are behind `required_offsets`.

        The claim's time is the later of `now` and the time of any earlier claim. A key whose claim is not
        committed is returned again.
        """

    def get_facts(self, keys: Sequence[str]) -> list[SerializedFacts]: ...

    def get_links(self, keys: Sequence[str]) -> list[Collection[str]]: ...

    def commit_claim(self, claim: Claim, key_updates: Sequence[KeyUpdate]) -> None:
        """Apply each update, unless one of its keys changed after `claim`: then make it due immediately."""

    def count_pending_keys(self, now: Timestamp) -> int:
        """Return the number of keys that are due at `now` or claimed."""

    def iter_key_pages(self) -> Iterator[Sequence[str]]:
        """Yield every stored key, in pages."""

    def schedule_keys(self, keys: Sequence[str]) -> None:
        """Make `keys` due immediately."""

    def begin_rebuild(self) -> None:
        """Block all consumers, and delete everything but the checkpoints."""

    def end_rebuild(self, offsets: PartitionOffsets) -> None:
        """Unblock the consumers, which resume from `offsets`."""

    def close(self) -> None: ...


def require_usable(fact_format: int, is_rebuilding: bool) -> None:
    """Raise `UserError` if `fact_format` is newer than this release's, or `TransientError` if rebuilding."""
    if fact_format > FACT_FORMAT:
        raise UserError(
            f"The stored facts have format {fact_format}, which a newer Afterward wrote. "
            f"This one reads format {FACT_FORMAT}: upgrade it."
        )
    if is_rebuilding:
        raise TransientError(
            "The charts are being rebuilt. If `afterward rebuild` was interrupted, run it again."
        )
