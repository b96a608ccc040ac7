"""The demo: trains models on one simulated hospital, then streams another through the embedded services."""

import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import select
from typer import echo

from afterward.batch.export_reader import read_export
from afterward.batch.training_table import build_training_table
from afterward.bus.base import BACKFILL_HEADER, Message
from afterward.database import tables
from afterward.database.connection import Database
from afterward.database.repository import read_records
from afterward.models.promotion import promote_version
from afterward.models.registry import ModelRegistry
from afterward.policy.entities import OPEN_STATUSES, Task
from afterward.programs import PROGRAMS
from afterward.programs.program import Program
from afterward.settings import load_settings
from afterward.site_config.schema import Site
from afterward.timestamps import DAY, Timestamp
from afterward_cli.wiring.embedded import EmbeddedDeployment
from afterward_simulator.codes import FACILITIES
from afterward_simulator.event_stream import iter_events
from afterward_simulator.export import write_export
from afterward_training.pipeline import train_version
from afterward_training.recipe_types import TrainingOptions

STUDY_PROGRAMS = ("cancer-discharge", "heart-failure", "cirrhosis-30d", "oncology-mortality")
_DEMO_PROGRAMS = ("cancer-48h", *STUDY_PROGRAMS)
_TRAINING_PATIENT_COUNT, _TRAINING_SEED = 1500, 1
_STREAM_PATIENT_COUNT, _STREAM_SEED, _STREAM_DAYS = 1000, 2, 150
_LIVE_PERIOD_SECONDS = 5 * DAY
"""Events older than this are sent as a backfill, as at a hospital that has just gone live."""


def run_demo(port: int | None, serve: bool) -> None:
    """Run the demo in a temporary directory and print its open tasks. If `serve`, then serve on `port`."""
    facility_names = {f"sim-facility-{number}": name for number, name in enumerate(FACILITIES)}
    site = Site.model_validate({"access": {"facility_names": facility_names}})
    with TemporaryDirectory(prefix="afterward-demo-") as temporary_directory:
        directory = Path(temporary_directory)
        settings = load_settings(data=directory / "data", models=directory / "models", port=port)
        now = settings.clock()
        train_demo_models(directory / "models", site, now)
        with EmbeddedDeployment(settings, site) as deployment:
            echo(f"Streaming {_STREAM_PATIENT_COUNT:,} other simulated patients through the services.")
            started_at = time.monotonic()
            deployment.publish(simulate_recent_messages(now))
            deployment.drain()
            echo(f"That took {time.monotonic() - started_at:.0f} s.")
            echo(_format_task_summary(deployment.database))
            if serve:
                deployment.serve()


def train_demo_models(
    model_directory: Path, site: Site, now: Timestamp, programs: Sequence[str] = _DEMO_PROGRAMS
) -> None:
    """Train and promote a model for each of `programs` on simulated patients up to `now`."""
    with TemporaryDirectory(prefix="afterward-demo-") as export_directory:
        echo(f"Simulating two years of {_TRAINING_PATIENT_COUNT:,} patients.")
        write_export(
            _TRAINING_PATIENT_COUNT, _TRAINING_SEED, Path(export_directory), until=_floor_to_day(now)
        )
        export = read_export([Path(export_directory)], site)
    for name in programs:
        table = build_training_table(export, PROGRAMS[name])
        echo(f"Training {name} on {table['label'].count():,} simulated prediction points.")
        version = train_version(
            name, table, site, model_directory, TrainingOptions(fixed=True, study_method=True)
        )
        promote_version(
            ModelRegistry(model_directory), name, version, "A demonstration on simulated patients."
        )


def simulate_recent_messages(now: Timestamp) -> list[Message]:
    """Return the `fhir.events` messages of a simulated hospital's last months before `now`."""
    return [
        Message(None, resource, [(BACKFILL_HEADER, b"")] if sent_at < now - _LIVE_PERIOD_SECONDS else ())
        for sent_at, resource in iter_events(
            _STREAM_PATIENT_COUNT, _STREAM_SEED, until=_floor_to_day(now), days=_STREAM_DAYS
        )
    ]


def _floor_to_day(now: Timestamp) -> Timestamp:
    """Return the last UTC midnight before `now`.

    The simulator generates the same patients for any midnight, so every run shows all three triggers.
    """
    return now // DAY * DAY


def _describe_trigger(program: Program) -> str:
    if program.moment == "in-hospital":
        return f"at {program.hours_in_hospital:g} hours in hospital"
    return "at discharge" if program.moment == "discharge" else "at an oncology contact"


def _format_task_summary(database: Database) -> str:
    """Return the number of open tasks by pathway and program, as text."""
    with database.read() as connection:
        query = select(tables.tasks).where(tables.tasks.c.status.in_(OPEN_STATUSES))
        tasks = read_records(connection, Task, query)
    counts = Counter((task.pathway, task.program) for task in tasks)
    lines = [
        f"  {count:3} {pathway} ({program}), {_describe_trigger(PROGRAMS[program])}"
        for (pathway, program), count in sorted(counts.items())
    ]
    return "\n".join([f"{len(tasks)} open tasks, all for simulated patients:", *lines])
