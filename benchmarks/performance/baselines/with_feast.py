"""Feast: batches from confluent-kafka, pushed to its Redis store without the read that orders versions."""

import sys
from pathlib import Path

import pandas as pd
from common import FIELDS, decode_result, print_message
from confluent_kafka import Consumer
from feast import Entity, FeatureStore, FeatureView, Field, FileSource, PushSource, RepoConfig, ValueType
from feast.types import Float64, String

brokers, topic, expected_count, redis_port = sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4]
BATCH_SIZE = 5000


def to_dataframe(results):
    table = pd.DataFrame(results, columns=FIELDS)
    return table.assign(at=pd.to_datetime(table["time"], format="ISO8601"))


to_dataframe([("", "", "", "2025-01-01T00:00:00Z", 0.0)]).to_parquet("offline.parquet")
online = {"type": "redis", "connection_string": f"127.0.0.1:{redis_port}", "skip_dedup": True}
registry = {"path": "registry.db", "cache_ttl_seconds": 0}
store = FeatureStore(
    config=RepoConfig(project="b", provider="local", registry=registry, online_store=online, repo_path=Path())
)
keys = [Entity(name=name, value_type=ValueType.STRING) for name in FIELDS[:2]]
schema = [Field(name=name, dtype=Float64 if name == "value" else String) for name in FIELDS]
source = PushSource(name="feed", batch_source=FileSource(path="offline.parquet", timestamp_field="at"))
store.apply([*keys, FeatureView(name="results", entities=keys, schema=schema, source=source)])

config = {"group.id": f"feast-{topic}", "auto.offset.reset": "earliest", "enable.auto.commit": False}
consumer = Consumer({"bootstrap.servers": brokers, "fetch.queue.backoff.ms": 10, **config})
consumer.subscribe([topic])
event_count, sample = 0, []
while event_count < expected_count:
    if messages := consumer.consume(min(BATCH_SIZE, expected_count - event_count), 1):
        if not event_count:
            print_message("started")
        results = [decode_result(message.value()) for message in messages]
        store.push("feed", to_dataframe(results))
        consumer.commit(asynchronous=True)
        event_count += len(results)
        sample += results[::50]
print_message("done")

rows = [{"patient": patient, "id": id_} for patient, id_, *_ in sample]
online_features = store.get_online_features([f"results:{name}" for name in FIELDS[2:]], rows).to_dict()
print_message({"sample": list(zip(*(online_features[name] for name in FIELDS), strict=True))})
consumer.close()
