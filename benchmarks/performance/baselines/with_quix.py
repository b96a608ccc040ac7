"""Quix Streams: RocksDB with a changelog, written in batches at each checkpoint. State is never read."""

import sys

from common import decode_result, print_message
from quixstreams import Application

brokers, topic, expected_count = sys.argv[1], sys.argv[2], int(sys.argv[3])
app = Application(
    brokers,
    consumer_group=f"quix-{topic}",
    auto_offset_reset="earliest",
    loglevel="WARNING",
    consumer_extra_config={"fetch.queue.backoff.ms": 10},
    producer_extra_config={"linger.ms": 50, "compression.type": "lz4"},
)
started = False


def store_result(document, state):
    global started
    if not started:
        started = True
        print_message("started")
    result = decode_result(document)
    state.set(result[1], result)


app.dataframe(app.topic(topic, value_deserializer="bytes")).update(store_result, stateful=True)
app.run(count=expected_count, collect=False)  # Commits a checkpoint before returning.
print_message("done")
print_message({"changelog": f"changelog__quix-{topic}--{topic}--default"})
