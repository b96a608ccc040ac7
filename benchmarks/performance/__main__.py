"""Benchmark Afterward and the baselines: `python -m benchmarks.performance [ROW...] [--scale FRACTION]`."""

import os
import sys
import time
from argparse import ArgumentParser
from contextlib import ExitStack, redirect_stdout

from benchmarks.performance import (
    batch_commands,
    hl7v2_parsing,
    ingest_throughput,
    latency,
    libraries,
    mllp,
    runtimes,
    skewed_inputs,
)
from benchmarks.performance.harness import PerformanceBenchmark
from benchmarks.performance.resource_usage import TABLE_HEADER

ROWS = {
    "state": ingest_throughput.measure_ingest_throughput,
    "files": batch_commands.compare_with_baselines,
    "hl7v2": hl7v2_parsing.compare_with_python_hl7,
    "growth": batch_commands.measure_scaling,
    "help": batch_commands.measure_startup,
    "latency": latency.measure_latency,
    "mllp": mllp.measure,
    "pair": runtimes.measure_feature_service_scaling,
    "libraries": libraries.compare_libraries,
    "shapes": skewed_inputs.measure_skewed_inputs,
    "runtimes": runtimes.compare_runtimes,
}


def main():
    parser = ArgumentParser(prog="python -m benchmarks.performance")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"Default: all of {', '.join(ROWS)}.")
    parser.add_argument("--scale", type=float, default=1, help="A fraction of the full size, such as 0.1.")
    options = parser.parse_args()
    if unknown_rows := set(options.rows) - set(ROWS):
        parser.error(f"unknown row {unknown_rows.pop()}. Choose from: {', '.join(ROWS)}")
    if not options.scale >= 0.01:
        parser.error(f"--scale must be at least 0.01, got {options.scale}")

    start_time, load_average = time.monotonic(), os.getloadavg()[0]
    print(TABLE_HEADER, flush=True)
    table_output = sys.stdout
    with ExitStack() as resources, redirect_stdout(sys.stderr):
        bench = PerformanceBenchmark(options.scale, resources)
        for name in options.rows or ROWS:
            for line in ROWS[name](bench):
                print(line, file=table_output, flush=True)
    elapsed_seconds = time.monotonic() - start_time
    print(
        f"\n{elapsed_seconds:.0f} s on {os.cpu_count()} cores, "
        f"with a load average of {load_average:.1f} beforehand."
    )


if __name__ == "__main__":
    main()
