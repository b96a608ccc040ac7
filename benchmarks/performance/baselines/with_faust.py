"""Faust: its C extensions, uvloop, a table in memory with a changelog, and a producer that batches.

A table cannot be changed from a batch that `take` gives, so the agent takes events singly.
"""

import asyncio
import os
import sys

import faust
import uvloop
from common import decode_result, print_message
from msgspec import json

brokers, topic, expected_count = sys.argv[1], sys.argv[2], int(sys.argv[3])
asyncio.set_event_loop(loop := uvloop.new_event_loop())
app = faust.App(
    f"faust-{topic}",
    broker=f"kafka://{brokers}",
    loop=loop,
    broker_check_crcs=False,
    broker_max_poll_records=5000,
    stream_buffer_maxsize=20_000,
    stream_recovery_delay=0,
    producer_linger=0.05,
    producer_max_batch_size=2**19,
    producer_compression_type="lz4",
    key_serializer="raw",
    value_serializer="raw",
    topic_partitions=6,
    topic_disable_leader=True,
    web_enabled=False,
)
app.producer.buffer.max_messages = 10_000  # The default pauses the consumer every 100 changes.
table = app.Table("results", key_type=bytes, value_type=bytes)


async def count_events(documents):
    """Count events without storing them, and exit after `expected_count`."""
    event_count = 0
    async for _ in documents:
        if not event_count:
            print_message("started")
        if (event_count := event_count + 1) == expected_count:
            print_message("done")
            os._exit(0)


async def store_results(documents):
    """Store each result in the table, and exit once `expected_count` are flushed to the changelog."""
    event_count = 0
    async for document in documents:
        if not event_count:
            print_message("started")
        result = decode_result(document)
        table[result[1].encode()] = json.encode(result)
        if (event_count := event_count + 1) == expected_count:
            while app.producer.buffer.size:
                await asyncio.sleep(0.01)
            await app.producer.flush()
            print_message("done")
            print_message({"changelog": table.changelog_topic.get_topic_name()})
            os._exit(0)


app.agent(app.topic(topic))(count_events if sys.argv[4] == "read-only" else store_results)
faust.Worker(app, loop=loop, loglevel="info").execute_from_commandline()
