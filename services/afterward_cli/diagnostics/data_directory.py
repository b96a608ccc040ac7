"""Checks the embedded deployment's data directory and SQLite files."""

import os
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from afterward_cli.diagnostics.check_result import CheckResult, report_error, report_ok, report_warning
from afterward_cli.diagnostics.rebuild import check_rebuild_due
from afterward_cli.wiring.embedded import BUS_FILE, DATABASE_FILE, STORE_FILE, DataDirectory

_WARNING_FREE_BYTES, _ERROR_FREE_BYTES = 2**30, 2**26
_RESTORE_REMEDIATION = "Restore a backup."
_REMEDIATIONS = frozendict(
    {
        BUS_FILE: _RESTORE_REMEDIATION,
        STORE_FILE: "Delete it, and run `afterward rebuild`.",
        DATABASE_FILE: _RESTORE_REMEDIATION,
    }
)
_MAX_FUTURE_WRITE_SECONDS = 60


def check_data_directory(deployment: DataDirectory) -> Iterator[CheckResult]:
    """Check the directory's permissions and free space, and that each SQLite file exists and is intact."""
    data_directory = deployment.settings.data
    if not os.access(data_directory, os.R_OK | os.W_OK):
        yield report_error(f"This user cannot write to {data_directory}.", "Run as the directory's owner.")
    if os.name == "posix" and data_directory.stat().st_mode & 0o077:
        yield report_warning(f"Other users can access {data_directory}.", "Run `chmod 700` on it.")
    free_bytes = shutil.disk_usage(data_directory).free
    message = f"{free_bytes / 2**20:,.0f} MiB are free on its disk."
    if free_bytes > _WARNING_FREE_BYTES:
        yield report_ok(message)
    else:
        report = report_warning if free_bytes > _ERROR_FREE_BYTES else report_error
        yield report(message, "Free some disk space.")
    for name, remediation in _REMEDIATIONS.items():
        if not (data_directory / name).is_file():
            yield report_error(
                f"{name} is missing.", "Run `afterward rebuild`." if name == STORE_FILE else remediation
            )
            continue
        try:
            yield from _check_sqlite_file(data_directory / name)
        except sqlite3.DatabaseError as error:
            yield report_error(f"{name} is corrupt: {error}.", remediation)
        else:
            if name == STORE_FILE:
                deployment.store.get_offsets()  # Raises if the format is newer or a rebuild is incomplete.
                yield from check_rebuild_due(deployment.store, deployment.site)


def _check_sqlite_file(path: Path) -> Iterator[CheckResult]:
    """Check one file's integrity and the state store's last write time. Raises `sqlite3.DatabaseError`."""
    with closing(sqlite3.connect(path, timeout=30)) as connection:
        if connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            raise sqlite3.DatabaseError("it fails PRAGMA quick_check")
        yield report_ok(f"{path.name} is intact.")
        if path.name == STORE_FILE:
            (revision,) = connection.execute("SELECT revision FROM state").fetchone()
            if (seconds_ahead := revision / 1e6 - time.time()) > _MAX_FUTURE_WRITE_SECONDS:
                yield report_error(
                    f"The state store's last write is {seconds_ahead:,.0f} s in the future: "
                    "the clock has been set back.",
                    "Correct the clock, and run NTP.",
                )
