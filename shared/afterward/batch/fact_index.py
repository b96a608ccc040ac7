"""An in-memory index of an export's serialized facts, read back by connected set of keys."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from msgspec import Struct, msgpack
from numpy.typing import NDArray

from afterward.chart.facts import Fact
from afterward.chart.linking import iter_linked_key_sets
from afterward.chart.storage_keys import (
    LINKING_FACT_TYPES,
    PATIENT_KEY_PREFIX,
    get_linked_keys,
    is_identifier_key,
    should_follow_links,
)

_ENCODER = msgpack.Encoder()
_DECODER = msgpack.Decoder(list[Fact])


class FactBatch(Struct):
    """Facts serialized by key, in a form that is cheap to pass between processes."""

    chunk_by_key: dict[str, bytes]
    counts: list[int]
    resources: list[str]
    """The resource of every fact, in the order of `chunk_by_key`. `counts` has the number for each key."""
    links: set[tuple[str, str]]


def serialize_facts(facts: list[Fact]) -> FactBatch:
    """Group `facts` by key, serialize each group, and collect their links."""
    by_key: dict[str, list[Fact]] = defaultdict(list)
    for fact in facts:
        by_key[fact.key].append(fact)
    return FactBatch(
        chunk_by_key={key: _ENCODER.encode(key_facts) for key, key_facts in by_key.items()},
        counts=list(map(len, by_key.values())),
        resources=[fact.resource for key_facts in by_key.values() for fact in key_facts],
        links={
            (fact.key, linked_key)
            for fact in facts
            if type(fact) in LINKING_FACT_TYPES
            for linked_key in get_linked_keys(fact)
        },
    )


def deserialize_facts(chunks: list[bytes]) -> list[Fact]:
    facts: list[Fact] = []
    for chunk in chunks:
        facts += _DECODER.decode(chunk)
    return facts


class FactIndex:
    """Serialized facts and links by key. Call `add` for each batch, then `finalize`, then iterate."""

    def __init__(self) -> None:
        self._chunks_by_key: dict[str, list[bytes]] = defaultdict(list)
        self._links: dict[str, set[str]] = defaultdict(set)
        # A dictionary of every resource would cost more memory than the facts do.
        self._key_numbers: dict[str, int] = {}
        self._resource_key_pairs: list[NDArray[np.int64]] = [np.empty((2, 0), np.int64)]
        """For each fact, the hash of its resource and the number of its key."""

    def add(self, fact_batch: FactBatch) -> None:
        """Add the facts and links of `fact_batch` to the index."""
        for key, chunk in fact_batch.chunk_by_key.items():
            self._chunks_by_key[key].append(chunk)
        numbers = [
            self._key_numbers.setdefault(key, len(self._key_numbers)) for key in fact_batch.chunk_by_key
        ]
        if numbers:
            hashes = np.fromiter(map(hash, fact_batch.resources), np.int64)
            self._resource_key_pairs.append(np.stack([hashes, np.repeat(numbers, fact_batch.counts)]))
        for key, linked_key in fact_batch.links:
            self._link_keys(key, linked_key)

    def finalize(self) -> None:
        """Link the keys that hold versions of one resource. A hash collision adds a harmless link."""
        hashes, numbers = np.concatenate(self._resource_key_pairs, axis=1)
        self._resource_key_pairs.clear()
        order = np.argsort(hashes)
        numbers, keys = numbers[order], list(self._key_numbers)
        for index in np.flatnonzero((np.diff(hashes[order]) == 0) & (np.diff(numbers) != 0)):
            self._link_keys(keys[numbers[index]], keys[numbers[index + 1]])

    def _link_keys(self, key: str, linked_key: str) -> None:
        self._links[key].add(linked_key)
        self._links[linked_key].add(key)

    def iter_linked_sets(self) -> Iterator[list[bytes]]:
        """Yield the serialized facts of each connected set that has a patient or identifier key."""
        links = {
            key: linked_keys
            for key, linked_keys in self._links.items()
            if should_follow_links(key, key in self._chunks_by_key)
        }
        seed_keys = sorted(
            key for key in self._chunks_by_key if key.startswith(PATIENT_KEY_PREFIX) or is_identifier_key(key)
        )
        # No patient may get two charts, so a key that is in two sets is read only for the first.
        for _, read_keys in iter_linked_key_sets(seed_keys, links, exclude_evaluated=True):
            yield [chunk for key in sorted(read_keys) for chunk in self._chunks_by_key.get(key, ())]
