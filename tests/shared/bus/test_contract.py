from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from afterward.bus.base import FEATURE_ROWS, FHIR_EVENTS, MAX_MESSAGE_BYTES, Message, compute_lag
from tests.support.bus_helpers import build_numbered_messages, consume_records, get_values
from tests.support.servers import wait_until


def test_a_message_arrives_with_its_key_headers_and_time(bus):
    bus.publish(FHIR_EVENTS, [Message(b"key", b"\xff\x00", [("name", b"value")], 1_700_000_000_123)])
    with closing(bus.create_consumer(FHIR_EVENTS, "group")) as consumer:
        (record,) = [record for batch in consume_records(consumer, 1) for record in batch.records]
    assert (record.key, record.value, record.time) == (b"key", b"\xff\x00", 1_700_000_000_123)
    assert (record.get_header("name"), record.get_header("other")) == (b"value", None)


def test_a_group_resumes_in_order_from_its_committed_offset(bus):
    bus.publish(FEATURE_ROWS, build_numbered_messages(500))
    with closing(bus.create_consumer(FEATURE_ROWS, "group")) as consumer:
        first, *_ = batches = consume_records(consumer, 500)
        assert get_values(batches) == list(range(500))
        consumer.commit([first])
        wait_until(
            lambda: bus.get_committed_offsets(FEATURE_ROWS, "group") == {first.partition: first.end},
            "the commit",
        )
    assert (
        compute_lag(bus.get_committed_offsets(FEATURE_ROWS, "group"), bus.get_end_offsets(FEATURE_ROWS))
        == 500 - first.end
    )
    with closing(bus.create_consumer(FEATURE_ROWS, "group")) as consumer:
        assert get_values(consume_records(consumer, 500 - first.end)) == list(range(first.end, 500))


def test_resume_at_rewinds_the_consumer(bus):
    bus.publish(FHIR_EVENTS, build_numbered_messages(10))
    offsets = {}
    with closing(bus.create_consumer(FHIR_EVENTS, "group")) as consumer:
        consumer.commit(consume_records(consumer, 10, offsets))
        (partition,) = offsets
        assert get_values(consume_records(consumer, 4, {partition: 6})) == [6, 7, 8, 9]
        assert get_values(consume_records(consumer, 10, {})) == list(range(10))


def test_scan_returns_the_records_between_two_offsets(bus):
    bus.publish(FHIR_EVENTS, build_numbered_messages(3))
    starts = bus.get_end_offsets(FHIR_EVENTS)
    bus.publish(FHIR_EVENTS, build_numbered_messages(5))
    ends = bus.get_end_offsets(FHIR_EVENTS)
    bus.publish(FHIR_EVENTS, build_numbered_messages(2))
    assert get_values(bus.scan(FHIR_EVENTS, starts, ends)) == [0, 1, 2, 3, 4]
    assert not list(bus.scan(FHIR_EVENTS, ends, ends))
    assert not any(bus.get_start_offsets(FHIR_EVENTS).values())
    bus.commit(FHIR_EVENTS, "idle", ends)
    assert bus.get_committed_offsets(FHIR_EVENTS, "idle") == ends


def test_threads_share_a_publisher_and_the_largest_message_fits(bus):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: bus.publish(FHIR_EVENTS, build_numbered_messages(25, key=None)), range(8)))
    bus.publish(FHIR_EVENTS, [Message(None, b"x" * MAX_MESSAGE_BYTES)])
    sizes = [
        len(record.value)
        for batch in bus.scan(FHIR_EVENTS, {}, bus.get_end_offsets(FHIR_EVENTS))
        for record in batch.records
    ]
    assert (len(sizes), max(sizes)) == (201, MAX_MESSAGE_BYTES)


@pytest.mark.parametrize("key", [None, b""])
def test_a_snapshot_message_requires_a_key(bus, key):
    with pytest.raises(ValueError, match="needs a patient"):
        bus.publish(FEATURE_ROWS, [Message(key, b"{}")])
