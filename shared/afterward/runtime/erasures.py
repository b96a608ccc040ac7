"""Tombstones of erased patients, on a topic that is never trimmed.

Every service that could restore a patient from older messages reads them first. A tombstone holds salted
digests, so it identifies nobody; someone who already has an id can test it, as the services do.
"""

import secrets
import threading
from collections.abc import Iterable
from hashlib import blake2b

from msgspec import MsgspecError, Struct, json

from afterward.bus.base import ERASURES, Bus, Message, PartitionOffsets
from afterward.chart.facts import Fact
from afterward.chart.storage_keys import PATIENT_KEY_PREFIX
from afterward.errors import UserError
from afterward.events import Snapshot
from afterward.timestamps import Timestamp

_FORMAT = 1
_MAX_CACHED_KEYS = 200_000
_ANY_RESOURCE = "*"


class ErasureTombstone(Struct, frozen=True, kw_only=True):
    """The record of one erasure."""

    format: int = _FORMAT
    id: str
    time: Timestamp
    """The time of the erasure by the state store's clock, from which revisions are derived."""
    topic_id: str
    end_offsets: dict[int, int]
    """The end offsets of `fhir.events` at that time. `topic_id` identifies that topic."""
    salt: bytes
    digests: frozenset[bytes]
    """The digest of each erased key, and of each (key, resource) erased from another patient's key."""


class Tombstones:
    """An in-memory index of the erasure topic. Thread-safe."""

    def __init__(self, bus: Bus) -> None:
        self._bus, self._lock = bus, threading.Lock()
        self._offsets: PartitionOffsets = {}
        self._by_digest: dict[bytes, list[ErasureTombstone]] = {}
        self._salts: list[bytes] = []
        self._cache: dict[str, tuple[tuple[ErasureTombstone, ...], bool]] = {}
        self.ids: frozenset[str] = frozenset()

    def load(self) -> None:
        """Read and index the tombstones that were published since the last call."""
        with self._lock:
            if (ends := self._bus.get_end_offsets(ERASURES)) == self._offsets:
                return
            starts = {
                partition: offset
                for partition, offset in self._offsets.items()
                if offset <= ends.get(partition, 0)
            }
            for batch in self._bus.scan(ERASURES, starts, ends) if any(ends.values()) else ():
                for record in batch.records:
                    self._index_tombstone(_decode_tombstone(record.value or b"", record.offset))
            self._offsets = ends

    def _index_tombstone(self, tombstone: ErasureTombstone) -> None:
        """Index `tombstone` by its digests, unless it is already known, and clear the lookup cache."""
        if tombstone.id not in self.ids:
            for digest in tombstone.digests:
                self._by_digest.setdefault(digest, []).append(tombstone)
            if tombstone.salt not in self._salts:
                self._salts.append(tombstone.salt)
            self._cache, self.ids = {}, self.ids | {tombstone.id}

    def publish(
        self,
        keys: Iterable[str],
        moved_resources: Iterable[tuple[str, str]],
        time: Timestamp,
        topic_id: str,
        end_offsets: PartitionOffsets,
    ) -> None:
        """Publish a tombstone for the erased `keys` and the (key, resource) pairs in `moved_resources`.

        `time`, `topic_id` and `end_offsets` are stored as the `ErasureTombstone` fields of those names.
        """
        self.load()
        # One salt for the installation, so that a lookup costs one digest.
        salt = self._salts[0] if self._salts else secrets.token_bytes(16)
        digests = {_compute_digest(salt, key) for key in keys}
        for key, resource in moved_resources:
            digests |= {_compute_digest(salt, key, resource), _compute_digest(salt, key, _ANY_RESOURCE)}
        tombstone = ErasureTombstone(
            id=secrets.token_hex(8),
            time=time,
            topic_id=topic_id,
            end_offsets=dict(end_offsets),
            salt=salt,
            digests=frozenset(digests),
        )
        self._bus.publish(ERASURES, [Message(tombstone.id.encode(), json.encode(tombstone))])

    def find(self, *names: str) -> tuple[ErasureTombstone, ...]:
        """Return the tombstones that match `names`: a key, or a key and a resource."""
        digests = (_compute_digest(salt, *names) for salt in self._salts)
        return tuple(tombstone for digest in digests for tombstone in self._by_digest.get(digest, ()))

    def find_for_fact(self, fact: Fact) -> tuple[ErasureTombstone, ...]:
        """Return the tombstones of the key of `fact`, and of its resource under that key."""
        cache = self._cache
        if (cached := cache.get(fact.key)) is None:
            if len(cache) >= _MAX_CACHED_KEYS:
                cache.clear()
            cached = cache[fact.key] = self.find(fact.key), bool(self.find(fact.key, _ANY_RESOURCE))
        tombstones, has_moved_resources = cached
        return tombstones + self.find(fact.key, fact.resource) if has_moved_resources else tombstones

    def is_revision_erased(self, patient_id: str, revision: int) -> bool:
        """Return whether the patient was erased at or after `revision`, which is in Unix microseconds."""
        return any(
            revision <= tombstone.time * 1e6 for tombstone in self.find(PATIENT_KEY_PREFIX + patient_id)
        )

    def is_snapshot_erased(self, snapshot: Snapshot) -> bool:
        """Return whether the patient of `snapshot` was erased after it was built."""
        return self.is_revision_erased(snapshot.patient, snapshot.revision)


def _compute_digest(salt: bytes, *names: str) -> bytes:
    return blake2b(json.encode(names), key=salt, digest_size=16).digest()


def _decode_tombstone(value: bytes, offset: int) -> ErasureTombstone:
    """Decode the tombstone at `offset`. Raises `UserError` if it is invalid or of a newer format.

    It is never skipped, because that would restore an erased patient.
    """
    try:
        tombstone = json.decode(value, type=ErasureTombstone)
    except MsgspecError, UnicodeDecodeError:
        raise UserError(
            f"Offset {offset} of {ERASURES} is not a tombstone that this release can read."
        ) from None
    if tombstone.format > _FORMAT:
        raise UserError(f"Offset {offset} of {ERASURES} has a format which a newer Afterward wrote. Upgrade.")
    return tombstone
