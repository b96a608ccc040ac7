"""Building and consuming numbered messages in bus tests."""

import time

from afterward.bus.base import Message


def build_numbered_messages(count, key=b"one"):
    return [Message(key, b"%d" % number) for number in range(count)]


def consume_records(consumer, count, resume_at=None):
    """Poll until `count` records have arrived and return their batches, advancing `resume_at` in place."""
    batches, deadline = [], time.monotonic() + 30
    while sum(len(batch.records) for batch in batches) < count:
        assert time.monotonic() < deadline
        for batch in consumer.poll(0.2, resume_at):
            batches.append(batch)
            if resume_at is not None:
                assert batch.start == resume_at.get(batch.partition, 0)
                resume_at[batch.partition] = batch.end
    return batches


def get_values(batches):
    return [int(record.value) for batch in batches for record in batch.records]
