"""Measurement of process time and memory through Linux's /proc, and formatting of the result table."""

import os
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
TABLE_HEADER = (
    "| Work | Who | Events | Wall, s | CPU, s | CPU in servers, s | Events a CPU second | Peak MB | Note |\n"
    "|-|-|-:|-:|-:|-|-:|-:|-|"
)


@dataclass
class ResourceUsage:
    """The time and memory that one measured run used."""

    wall_seconds: float
    process_cpu_seconds: float
    """CPU time of the measured processes and their children."""
    server_cpu_seconds: dict[str, float] = field(default_factory=dict)
    """CPU time of each server, such as Kafka or Redis, by name."""
    peak_megabytes: float = 0

    @property
    def cpu_seconds(self):
        return self.process_cpu_seconds + sum(self.server_cpu_seconds.values())


def format_result_row(workload, implementation, event_count, usage, note=""):
    """Return one Markdown row under `TABLE_HEADER`. An `event_count` of 0 leaves the event columns empty."""
    cells = [
        workload,
        implementation,
        f"{event_count:,}" if event_count else "",
        f"{usage.wall_seconds:.2f}",
        f"{usage.cpu_seconds:.2f}",
        ", ".join(f"{name} {seconds:.1f}" for name, seconds in usage.server_cpu_seconds.items()),
        f"{round(event_count / usage.cpu_seconds, -2):,.0f}" if event_count and usage.cpu_seconds else "",
        f"{usage.peak_megabytes:,.0f}" if usage.peak_megabytes else "",
        note,
    ]
    return f"| {' | '.join(cells)} |"


def format_target_status(is_met, target):
    return f"(target {target}: {'met' if is_met else '**missed**'})"


def list_process_tree(pid):
    """Return `pid` and the ids of all its descendants."""
    pids = [pid]
    for parent in pids:
        with suppress(OSError):
            for thread in Path(f"/proc/{parent}/task").iterdir():
                pids += map(int, (thread / "children").read_text().split())
    return pids


def read_cpu_seconds(pids):
    """Return the total CPU time of `pids`, including that of their children that have exited."""
    ticks = 0
    for pid in pids:
        with suppress(OSError):
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            ticks += sum(map(int, fields[11:15]))  # utime, stime, cutime, cstime
    return ticks / _TICKS_PER_SECOND


def read_memory_megabytes(pids, status_field="VmRSS"):
    """Return the sum over `pids` of the /proc status field `status_field`, in megabytes."""
    kilobytes = 0
    for pid in pids:
        with suppress(OSError, IndexError):
            kilobytes += int(Path(f"/proc/{pid}/status").read_text().split(f"{status_field}:")[1].split()[0])
    return kilobytes * 1024 / 1e6


class Stopwatch:
    """Measures the resource usage of the running processes `pids` and of `servers` since its creation."""

    def __init__(self, pids, servers=()):
        self._pids, self._servers = pids, servers
        self._start = self._read_counters()

    def _read_counters(self):
        servers = {
            type(server).__name__: read_cpu_seconds(list_process_tree(server.process.pid))
            for server in self._servers
        }
        return ResourceUsage(time.perf_counter(), read_cpu_seconds(self._pids), servers)

    def read(self):
        start, now = self._start, self._read_counters()
        servers = {
            name: seconds - start.server_cpu_seconds[name] for name, seconds in now.server_cpu_seconds.items()
        }
        return ResourceUsage(
            now.wall_seconds - start.wall_seconds,
            now.process_cpu_seconds - start.process_cpu_seconds,
            servers,
            read_memory_megabytes(self._pids, "VmHWM"),
        )


def measure_command(*command, env=None):
    """Run `command` and return its resource usage. Peak memory is summed over its process tree."""
    with TemporaryFile() as output:
        start, peak_megabytes, poll_count = time.perf_counter(), 0, 0
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, env=env)
        while not (wait_result := os.wait4(process.pid, os.WNOHANG))[0]:
            if (poll_count := poll_count + 1) % 10 == 0:
                peak_megabytes = max(peak_megabytes, read_memory_megabytes(list_process_tree(process.pid)))
            time.sleep(0.005)
        wall_seconds, process.returncode = (
            time.perf_counter() - start,
            os.waitstatus_to_exitcode(wait_result[1]),
        )
        output.seek(0)
        assert process.returncode == 0, output.read().decode()[-3000:]
    return ResourceUsage(
        wall_seconds, wait_result[2].ru_utime + wait_result[2].ru_stime, peak_megabytes=peak_megabytes
    )


def measure_median_run(run_count, *command):
    """Run `command` `run_count` times, and return the usage of the run with the median CPU time."""
    return sorted((measure_command(*command) for _ in range(run_count)), key=lambda usage: usage.cpu_seconds)[
        run_count // 2
    ]
