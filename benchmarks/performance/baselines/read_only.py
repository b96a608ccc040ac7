"""Reading a topic in batches and doing nothing else. Neither client checks CRCs."""

import sys

from common import print_message
from confluent_kafka import Consumer
from kafka import KafkaConsumer

brokers, topic, expected_count, client = sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4]
BATCH_SIZE = 5000


def consume_with_confluent_kafka():
    config = {"group.id": client, "auto.offset.reset": "earliest", "fetch.queue.backoff.ms": 10}
    consumer = Consumer({"bootstrap.servers": brokers, **config})
    consumer.subscribe([topic])
    while True:
        yield [message.value() for message in consumer.consume(BATCH_SIZE, 0.05)]


def consume_with_kafka_python():
    config = {"group_id": client, "auto_offset_reset": "earliest", "check_crcs": False}
    consumer = KafkaConsumer(topic, bootstrap_servers=brokers, max_poll_records=BATCH_SIZE, **config)
    while True:
        yield [record.value for records in consumer.poll(50).values() for record in records]


event_count = 0
for batch in consume_with_confluent_kafka() if client == "confluent-kafka" else consume_with_kafka_python():
    if batch and not event_count:
        print_message("started")
    if (event_count := event_count + len(batch)) >= expected_count:
        break
print_message("done")
