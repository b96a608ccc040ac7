"""Load the facts of connected sets of keys from the state store."""

from collections.abc import Collection

from msgspec import Struct

from afterward.chart.facts import DiagnosisFact, EncounterFact, Fact, Tombstone
from afterward.chart.linking import fetch_reachable_keys, iter_linked_key_sets
from afterward.chart.versions import BACKFILL_OFFSET, ignore_future_update
from afterward.state_store.base import SerializedFacts, StateStore
from afterward.state_store.write_batch import (
    ARRIVAL_BYTES,
    decode_arrival_time,
    deserialize_fact,
    is_backfill,
)


class StoredFact(Struct, gc=False):
    """A fact with its serialized form and one encoded arrival."""

    fact: Fact
    serialized_fact: bytes
    arrival: bytes


class LinkedFacts(Struct):
    """A connected set of keys with all the facts needed to build their charts."""

    keys: list[str]
    """Excludes keys that are shared with unrelated patients, such as a Medication's."""
    serialized: list[SerializedFacts]

    def list_stored_facts(self) -> list[StoredFact]:
        """Deserialize the facts in order of arrival, and set their `arrival` and `received` fields.

        A resent fact appears twice: at its first arrival and at its last.
        """
        rows = []
        for key_facts in self.serialized:
            for serialized_fact, arrivals in key_facts.items():
                first_arrival = arrivals[:ARRIVAL_BYTES]
                rows.append((first_arrival, first_arrival, serialized_fact))
                if len(arrivals) > ARRIVAL_BYTES:
                    rows.append((arrivals[ARRIVAL_BYTES:], first_arrival, serialized_fact))
        rows.sort()
        stored_facts = []
        for index, (arrival, first_arrival, serialized_fact) in enumerate(rows):
            fact = deserialize_fact(serialized_fact)
            # Format 1 marks only an EncounterFact as backfill.
            backfill = is_backfill(arrival) or (type(fact) is EncounterFact and fact.is_backfill)
            fact.arrival = index - BACKFILL_OFFSET if backfill else float(index)
            # A rebuild's export has record time 0, and was checked against the clock when it was read.
            if fact.updated is not None and (received := decode_arrival_time(first_arrival)):
                ignore_future_update(fact, received)
            if not backfill and (type(fact) is DiagnosisFact or (type(fact) is Tombstone and fact.deleted)):
                fact.received = decode_arrival_time(arrival)
            stored_facts.append(StoredFact(fact, serialized_fact, arrival))
        return stored_facts


def load_linked_facts(store: StateStore, seed_keys: Collection[str]) -> list[LinkedFacts]:
    """Return the facts of each connected set of keys that contains one of `seed_keys`.

    Takes two round trips to `store` for each level of links.
    """
    facts_by_key, links = fetch_reachable_keys(seed_keys, store.get_facts, store.get_links)
    return [
        LinkedFacts(evaluated_keys, [facts_by_key[key] for key in read_keys])
        for evaluated_keys, read_keys in iter_linked_key_sets(seed_keys, links)
    ]
