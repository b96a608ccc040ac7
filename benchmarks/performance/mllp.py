"""Acknowledged HL7 v2 messages on one MLLP connection, whose sender waits for each ACK."""

from benchmarks.performance.resource_usage import Stopwatch, format_result_row, format_target_status
from tests.support.mllp_client import MllpClient, build_admission
from tests.support.processes import Installation

_TARGET_RATE = 500
_DIAGNOSES = "".join(
    f"\rDG1|{number}||I50.{number}^Heart failure, as the admitting clinician described it^I10|||A"
    for number in range(1, 10)
)
"""With these, a message is about 1 kB."""


def measure(bench):
    messages = [build_admission(number, extra=_DIAGNOSES) for number in range(bench.scale_count(10_000))]
    with bench.start_cluster(mllp_port=0) as cluster:
        yield _measure_connection("Gateway, to Kafka", cluster.start("gateway"), messages, [bench.kafka])
    directory = bench.make_temporary_directory()
    with Installation(directory, data=directory / "data", mllp_port=0) as embedded:
        yield _measure_connection("Embedded, with all services", embedded.start(), messages, [])


def _measure_connection(label, process, messages, servers):
    """Send `messages` to `process` one at a time, and return the result row."""
    with MllpClient(process.mllp_port) as client:
        assert process.url and client.send_message(messages[0]) == ("AA", "c0")  # warm-up
        stopwatch = Stopwatch([process.popen.pid], servers)
        for number, message in enumerate(messages):
            assert client.send_message(message) == ("AA", f"c{number}")
        usage = stopwatch.read()
    rate = len(messages) / usage.wall_seconds
    note = f"{rate:,.0f} acknowledged a second {format_target_status(rate >= _TARGET_RATE, _TARGET_RATE)}"
    return format_result_row("One MLLP connection", label, len(messages), usage, note)
