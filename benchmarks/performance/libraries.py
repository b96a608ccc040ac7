"""Compare the hot path's confluent-kafka and msgspec with kafka-python, Faust and fhir.resources."""

import sys
import time
from itertools import islice

from fhir.resources.R4B.observation import Observation as ValidatedObservation
from msgspec import json

from afterward.fhir.resources import Observation
from benchmarks.performance import inputs
from benchmarks.performance.harness import get_events_topic, iter_unkeyed_messages, run_baseline
from benchmarks.performance.resource_usage import ResourceUsage, format_result_row


def compare_libraries(bench):
    """Yield a result row for each Kafka client and each JSON decoder."""
    directory = inputs.write_lab_results(bench.scale_count(25_000))
    event_count = inputs.count_lines(directory)
    with bench.start_cluster() as cluster:
        bench.publish_atomically(cluster, iter_unkeyed_messages(directory), (), compression="none")
    arguments = bench.brokers, get_events_topic(cluster), event_count
    clients = {
        "confluent-kafka": [
            sys.executable,
            inputs.BASELINES_DIRECTORY / "read_only.py",
            *arguments,
            "confluent-kafka",
        ],
        "kafka-python": [
            sys.executable,
            inputs.BASELINES_DIRECTORY / "read_only.py",
            *arguments,
            "kafka-python",
        ],
        "Faust": [*inputs.build_baseline_command("with_faust"), *arguments, "read-only"],
    }
    for name, command in clients.items():
        usage, _ = run_baseline(command, (), bench.make_temporary_directory())
        yield format_result_row(
            "Reading from Kafka",
            name,
            event_count,
            usage,
            f"{usage.cpu_seconds / event_count * 1e6:.1f} µs each",
        )

    decoders = {
        "msgspec": (json.Decoder(Observation).decode, event_count),
        "fhir.resources": (ValidatedObservation.model_validate_json, event_count // 20),
    }
    for name, (decode, document_count) in decoders.items():
        documents = list(islice(inputs.iter_lines(directory), document_count))
        assert decode(documents[0]).id == json.decode(documents[0])["id"]
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        for document in documents:
            decode(document)
        usage = ResourceUsage(time.perf_counter() - wall_start, time.process_time() - cpu_start)
        yield format_result_row(
            "Decoding an Observation",
            name,
            document_count,
            usage,
            f"{usage.cpu_seconds / document_count * 1e6:.1f} µs each",
        )
