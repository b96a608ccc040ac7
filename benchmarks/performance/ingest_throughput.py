"""Throughput of one consumer that stores laboratory results by patient in durable state."""

import json
from contextlib import closing
from datetime import datetime

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from afterward.chart.storage_keys import PATIENT_KEY_PREFIX
from afterward.state_store.write_batch import deserialize_fact
from benchmarks.performance import inputs
from benchmarks.performance.harness import get_events_topic, run_baseline, wait_until_stored
from benchmarks.performance.resource_usage import format_result_row, format_target_status

WORKLOAD = "Rolling state"
_BASELINES = {
    "Quix Streams": ("with_quix", 1),
    "Faust, with a table": ("with_faust", 5),
    "Feast, pushing to Redis": ("with_feast", 5),
}
"""Each baseline's script and event count divisor. Slow baselines stop early, to keep the run short."""


def add_patient_keys(documents):
    """Yield each document with its patient id as the key: baselines need a patient's events in one
    partition.
    """
    return ((document.partition(b'"Patient/')[2].partition(b'"')[0], document) for document in documents)


def measure_ingest_throughput(bench):
    """Yield a result row for each baseline and for Afterward, checking that they store the same results."""
    patient_count = bench.scale_count(100_000)
    directory, servers = inputs.write_lab_results(patient_count), (bench.redis, bench.kafka)
    event_count = inputs.count_lines(directory)
    with bench.start_cluster("features") as cluster:
        stopwatch = bench.publish_atomically(cluster, add_patient_keys(inputs.iter_lines(directory)), servers)
        wait_until_stored(cluster, event_count)
        afterward_usage = stopwatch.read()
        cluster.processes[0].kill()
        bytes_per_result = bench.measure_redis_bytes() / event_count
        stored_results = _read_stored_results(cluster.deployment.store, patient_count)
    assert len(stored_results) == event_count

    cpu_seconds_per_event = []
    for name, (script, divisor) in _BASELINES.items():
        bench.reset_redis()
        topic, consumed_count = get_events_topic(cluster), event_count // divisor
        command = [
            *inputs.build_baseline_command(script),
            bench.brokers,
            topic,
            consumed_count,
            bench.redis.port,
        ]
        usage, (output,) = run_baseline(command, servers, bench.make_temporary_directory())
        output = json.loads(output)
        records = output.get("sample") or _read_changelog(bench, output["changelog"])
        baseline_results = {
            (patient, id_, datetime.fromisoformat(time).timestamp(), value)
            for patient, id_, _code, time, value in records
        }
        expected_count = len(output["sample"]) if "sample" in output else consumed_count
        assert baseline_results <= stored_results and len(baseline_results) == expected_count, (
            f"{name} stored different results"
        )
        cpu_seconds_per_event.append(usage.cpu_seconds / consumed_count)
        yield format_result_row(
            WORKLOAD, name, consumed_count, usage, f"{len(baseline_results):,} stored results equal ours"
        )
    speedup = min(cpu_seconds_per_event) / (afterward_usage.cpu_seconds / event_count)
    status = format_target_status(speedup >= 2, "2×")
    note = f"{speedup:.2f}× the fastest {status}; {bytes_per_result:.0f} bytes of Redis a result"
    yield format_result_row(WORKLOAD, "**Afterward**", event_count, afterward_usage, note)


def _read_stored_results(store, patient_count):
    """Return the (patient, observation id, time, value) of every result in Afterward's `store`."""
    serialized_facts = store.get_facts([f"{PATIENT_KEY_PREFIX}p{index}" for index in range(patient_count)])
    facts = (deserialize_fact(packed) for patient_facts in serialized_facts for packed in patient_facts)
    return {(fact.key, fact.resource.partition("/")[2], fact.effective, fact.values[0][1]) for fact in facts}


def _read_changelog(bench, topic):
    """Yield the values in the changelog `topic`, from which a baseline would recover its state."""
    config = {"bootstrap.servers": bench.brokers, "group.id": "check", "enable.partition.eof": True}
    with closing(Consumer(config)) as consumer:
        pending_partitions = consumer.list_topics(topic).topics[topic].partitions
        consumer.assign(
            [TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in pending_partitions]
        )
        while pending_partitions:
            for message in consumer.consume(10_000, 0.2):
                if message.error():
                    del pending_partitions[message.partition()]
                else:
                    yield json.loads(message.value())
