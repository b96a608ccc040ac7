"""Backs up an embedded deployment's data directory."""

import shutil
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from afterward.bus.sqlite import SqliteBus
from afterward.errors import UserError
from afterward_cli.wiring.embedded import BUS_FILE, DATABASE_FILE, STORE_FILE, DataDirectory, open_sqlite_file

_FILES_IN_COPY_ORDER = (STORE_FILE, BUS_FILE, DATABASE_FILE)
"""The copy order. Whatever one copy records as processed is in the next, so the three are consistent."""


def create_backup(deployment: DataDirectory, output_directory: Path) -> None:
    """Copy the SQLite files and models to `output_directory`, which becomes a data directory.

    The server may be running. Raises `UserError` if `output_directory` exists or a file is missing.
    """
    if output_directory.exists():
        raise UserError(f"{output_directory} exists already. Choose a new directory.")
    deployment.settings.require_model_directory()
    for name in _FILES_IN_COPY_ORDER:
        if not (deployment.settings.data / name).is_file():
            raise UserError(f"{name} is missing from {deployment.settings.data}. Run `afterward doctor`.")
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=output_directory.parent, prefix=".backup-") as temporary_directory:
        staging_directory = Path(temporary_directory, "data")
        staging_directory.mkdir(mode=0o700)
        for name in _FILES_IN_COPY_ORDER:
            (staging_directory / name).touch(mode=0o600)
            with (
                open_sqlite_file(deployment.settings.data / name) as source,
                open_sqlite_file(staging_directory / name) as destination,
            ):
                source.backup(destination)
        _advance_checkpoint(staging_directory)
        if deployment.model_directory and deployment.model_directory.is_dir():
            shutil.copytree(deployment.model_directory, staging_directory / "models")
        staging_directory.rename(output_directory)


def _advance_checkpoint(directory: Path) -> None:
    """Set the copied bus's checkpoint past the copied database's, so that alerting detects the restore."""
    with open_sqlite_file(directory / DATABASE_FILE) as database:
        # The schema may predate this table, and a backup does not migrate it.
        has_state = database.execute("PRAGMA table_info(input_state)").fetchall()
        row = database.execute("SELECT checkpoint FROM input_state").fetchone() if has_state else None
    with closing(SqliteBus(directory / BUS_FILE)) as bus:
        bus.set_checkpoint((row[0] if row else 0) + 1)
