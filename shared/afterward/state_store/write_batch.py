"""Serialization of facts and their arrivals, and their grouping into writes by key."""

from struct import Struct

from msgspec import msgpack

from afterward.chart.facts import Fact, ObservationFact
from afterward.chart.storage_keys import get_linked_keys
from afterward.state_store.base import ALWAYS, IF_OPEN, NEVER, KeyWrite, make_immediate_timer
from afterward.timestamps import Timestamp

# Record time in milliseconds, offset, index in the batch. Big-endian, so that byte order is arrival order.
_ARRIVAL = Struct(">QQI")
_BACKFILL_BIT = 1 << 31  # of the last field
ARRIVAL_BYTES = _ARRIVAL.size
_pack_arrival = _ARRIVAL.pack
_serialize_fact = msgpack.Encoder().encode
_DECODER: msgpack.Decoder[Fact] = msgpack.Decoder(Fact)
deserialize_fact = _DECODER.decode


def decode_arrival_time(arrival: bytes) -> Timestamp:
    """Return the record timestamp of an encoded `arrival`, in seconds."""
    milliseconds: int = _ARRIVAL.unpack(arrival)[0]
    return milliseconds / 1000


def is_backfill(arrival: bytes) -> bool:
    """Return whether the encoded `arrival` has the backfill bit set."""
    return arrival[16] >= 0x80


def merge_arrivals(stored: bytes, arrival: bytes) -> bytes:
    """Add `arrival` to a fact's `stored` arrivals. Return the first, followed by the last if it differs.

    For the last, live arrivals sort after backfill. lua/append.lua has the same function.
    """
    first = min(stored[:ARRIVAL_BYTES], arrival)
    last = max(
        stored[-ARRIVAL_BYTES:], arrival, key=lambda candidate: (not is_backfill(candidate), candidate)
    )
    return first if first == last else first + last


class WriteBatchBuilder:
    """Groups one batch's facts into a `KeyWrite` for each key."""

    def __init__(self) -> None:
        self._key_writes: dict[str, KeyWrite] = {}
        self._fact_count = 0

    def add(self, fact: Fact, milliseconds: int, offset: int, is_backfill: bool = False) -> None:
        """Add `fact`, parsed from the record with timestamp `milliseconds` at `offset`."""
        key_write = self._key_writes.get(fact.key)
        if key_write is None:
            key_write = self._key_writes[fact.key] = KeyWrite(
                fact.key, make_immediate_timer(milliseconds / 1000), NEVER
            )
        self._fact_count += 1
        key_write.resources.append(fact.resource)
        key_write.facts.append(_serialize_fact(fact))
        index = self._fact_count | _BACKFILL_BIT if is_backfill else self._fact_count
        key_write.arrivals.append(_pack_arrival(milliseconds, offset, index))
        if type(fact) is not ObservationFact:
            key_write.earliest_affected_time = ALWAYS
            key_write.links += get_linked_keys(fact)
        elif fact.key != fact.resource:  # Without a patient, it matters only as a version of another fact.
            # With an identifier, it may replace a result of any date that came under another id.
            affected_time = IF_OPEN if fact.identifier else min(fact.effective, fact.available_at)
            if affected_time < key_write.earliest_affected_time:
                key_write.earliest_affected_time = affected_time

    @property
    def key_writes(self) -> list[KeyWrite]:
        return list(self._key_writes.values())
