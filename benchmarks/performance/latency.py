"""Latency from sending a discharge until its Task is in the database, under 2,000 other events a second."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from math import ceil, inf

from confluent_kafka import Producer
from sqlalchemy import select

from afterward.database.tables import tasks
from afterward.timestamps import DAY, HOUR, to_iso
from benchmarks.performance import inputs
from benchmarks.performance.harness import get_events_topic, wait_until_idle, wait_until_stored
from benchmarks.performance.resource_usage import Stopwatch, format_result_row, format_target_status
from benchmarks.performance.runtimes import SERVICES, STREAM_DAYS
from tests.support import fhir_builders

_EVENTS_PER_SECOND, _DURATION_SECONDS = 2000, 25
_EVENTS_PER_PROBE = 100
_POLL_INTERVAL_SECONDS = 0.02
_TIMEOUT_SECONDS = 60


def measure_latency(bench):
    """Yield the result row with the median and 99th percentile latency of the probe discharges.

    The background load is the end of a simulated event stream, whose beginning is stored beforehand.
    """
    feed = list(inputs.iter_lines(inputs.write_event_stream(bench.scale_count(2500), STREAM_DAYS)))
    event_count = bench.scale_count(_EVENTS_PER_SECOND * _DURATION_SECONDS)
    probes = [f"probe-{index}" for index in range(ceil(event_count / _EVENTS_PER_PROBE))]
    preloaded_events = feed[:-event_count] + [
        document for probe in probes for document in _build_admission_documents(probe)
    ]
    with (
        bench.start_cluster(*SERVICES, models=inputs.prepare_demo_models()) as cluster,
        ThreadPoolExecutor(1) as executor,
    ):
        bench.publish_atomically(cluster, ((None, document) for document in preloaded_events), ())
        wait_until_stored(cluster, len(preloaded_events))
        wait_until_idle(cluster)
        servers = (bench.redis, bench.kafka, bench.postgres)
        stopwatch = Stopwatch([process.popen.pid for process in cluster.processes], servers)
        send_future = executor.submit(
            _send_events, bench.brokers, get_events_topic(cluster), feed[-event_count:], probes
        )
        arrival_times = _poll_probe_tasks(
            cluster.deployment.database, len(probes), event_count / _EVENTS_PER_SECOND + _TIMEOUT_SECONDS
        )
        usage, send_times = stopwatch.read(), send_future.result()
    latencies = sorted(arrival_times.get(probe, inf) - send_times[probe] for probe in probes)
    median, p99 = latencies[len(latencies) // 2], latencies[ceil(0.99 * len(latencies)) - 1]
    note = f"of {len(latencies)} discharges, half within {median:.2f} s and 99% within {p99:.2f} s"
    yield format_result_row(
        "Discharge to Task",
        "Cluster, four models",
        event_count,
        usage,
        f"{note} {format_target_status(p99 <= 1, '1 s')}",
    )


def _build_probe_stay(probe, end=None):
    subject, start = {"reference": f"Patient/{probe}"}, to_iso(inputs.NOW - 15 * DAY)
    return fhir_builders.build_encounter(
        probe, start, end, priority="EM", subject=subject, meta={"versionId": str(1 + bool(end))}
    )


def _build_admission_documents(probe):
    """Return the resources of a long, urgent stay with advanced HIV disease.

    It has a LACE score of 15, and matches only the general program.
    """
    subject, recorded = {"reference": f"Patient/{probe}"}, to_iso(inputs.NOW - 15 * DAY)
    chart = (
        fhir_builders.build_patient(probe),
        _build_probe_stay(probe),
        fhir_builders.build_condition(probe, "B20", recorded, subject=subject),
    )
    return [json.dumps(document).encode() for document in chart]


def _send_events(brokers, topic, background, probes):
    """Produce `background` at a fixed rate with a discharge for each probe, and return their scheduled times.

    Scheduled times are used instead of actual ones so that a sender that falls behind hides no latency.
    """
    producer = Producer({"bootstrap.servers": brokers, "compression.type": "lz4", "linger.ms": 25})
    start_time, send_times = time.monotonic(), {}
    for index, document in enumerate(background):
        scheduled_time = start_time + index / _EVENTS_PER_SECOND
        if index % 10 == 0:
            time.sleep(max(0, scheduled_time - time.monotonic()))
        producer.produce(topic, document)
        if index % _EVENTS_PER_PROBE == 0:
            send_times[probe := probes[len(send_times)]] = scheduled_time
            producer.produce(topic, json.dumps(_build_probe_stay(probe, to_iso(inputs.NOW - HOUR))))
    assert producer.flush(_TIMEOUT_SECONDS) == 0
    return send_times


def _poll_probe_tasks(database, probe_count, timeout_seconds):
    """Poll for up to `timeout_seconds`, and return the time at which each probe's task first appeared."""
    arrival_times, deadline = {}, time.monotonic() + timeout_seconds
    query = select(tasks.c.patient).where(tasks.c.patient.between("probe-0", "probe-z"))
    while len(arrival_times) < probe_count and time.monotonic() < deadline:
        with database.read() as connection:
            arrival_times = dict.fromkeys(connection.scalars(query).all(), time.monotonic()) | arrival_times
        time.sleep(_POLL_INTERVAL_SECONDS)
    return arrival_times
