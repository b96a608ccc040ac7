"""Benchmarks of a simulated hospital in every deployment mode, and with one or two feature services."""

from afterward.timestamps import to_iso
from benchmarks.performance import inputs
from benchmarks.performance.batch_commands import build_replay_command, build_rows_command
from benchmarks.performance.harness import (
    iter_unkeyed_messages,
    run_embedded_ingest,
    wait_until_idle,
    wait_until_stored,
)
from benchmarks.performance.resource_usage import format_result_row, measure_command
from tests.support.final_state import read_replay_state

SERVICES = ("features", "scoring", "alerting")
STREAM_DAYS = 90


def compare_runtimes(bench):
    """Yield a result row for each deployment mode, scoring with LACE.

    Every live deployment must end with the same tasks as `replay`.
    """
    for full_count, runtimes in ((500, ("native", "faust")), (5000, ("native",))):
        patient_count = bench.scale_count(full_count)
        stream_directory = inputs.write_event_stream(patient_count, STREAM_DAYS)
        output_directory = bench.make_temporary_directory()
        workload = f"{patient_count:,} patients"
        event_count, until = inputs.count_lines(stream_directory), ("--until", to_iso(inputs.NOW))
        yield format_result_row(
            workload,
            "`rows`",
            event_count,
            measure_command(*build_rows_command(stream_directory, output_directory), *until),
        )
        yield format_result_row(
            workload,
            "`replay`",
            event_count,
            measure_command(*build_replay_command(stream_directory, output_directory), *until),
        )
        expected = read_replay_state(output_directory / "replay", inputs.NOW)

        with run_embedded_ingest(stream_directory, output_directory) as (embedded, usage):
            yield format_result_row(workload, "Embedded, fed by `send`", event_count, usage)
            assert embedded.wait_until_idle() == expected

        for runtime in runtimes:
            with bench.start_cluster(*SERVICES, runtime=runtime) as cluster:
                stopwatch = bench.publish_atomically(
                    cluster,
                    iter_unkeyed_messages(stream_directory),
                    (bench.redis, bench.kafka, bench.postgres),
                )
                wait_until_stored(cluster, event_count)
                wait_until_idle(cluster)
                usage = stopwatch.read()
                note = f"{bench.measure_redis_bytes() / event_count:.0f} bytes of Redis an event"
                yield format_result_row(workload, f"Cluster, {runtime}", event_count, usage, note)
                assert cluster.wait_until_idle() == expected


def measure_feature_service_scaling(bench):
    """Yield result rows for one and for two feature services on the same events."""
    stream_directory = inputs.write_event_stream(bench.scale_count(2500), STREAM_DAYS)
    event_count, wall_times = inputs.count_lines(stream_directory), []
    for name, service_count in (("One feature service", 1), ("Two feature services", 2)):
        with bench.start_cluster(*["features"] * service_count) as cluster:
            stopwatch = bench.publish_atomically(
                cluster, iter_unkeyed_messages(stream_directory), (bench.redis, bench.kafka)
            )
            wait_until_stored(cluster, event_count)
            wait_until_idle(cluster, stage_count=2)
            usage = stopwatch.read()
        wall_times.append(usage.wall_seconds)
        speedup = wall_times[0] / usage.wall_seconds
        note = f"{speedup:.2f}× the speed of one; {usage.cpu_seconds / usage.wall_seconds:.1f} cores busy"
        yield format_result_row("Storing and evaluating", name, event_count, usage, note)
