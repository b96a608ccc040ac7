"""Simulated inputs, models and baseline environments, each created once and cached in `.cache/speed`."""

import shutil
import subprocess
import sys
from functools import wraps
from hashlib import sha256
from pathlib import Path
from random import Random

from afterward.site_config.schema import Site
from afterward.timestamps import DAY, HOUR
from afterward_cli.demo import STUDY_PROGRAMS, train_demo_models
from afterward_simulator import resources
from afterward_simulator.analytes import BASIC
from afterward_simulator.event_stream import DEFAULT_UNTIL, iter_events, iter_hl7v2_events
from afterward_simulator.export import write_export
from tests.support.servers import CACHE

BASELINES_DIRECTORY = Path(__file__).parent / "baselines"
AFTERWARD = Path(sys.executable).with_name("afterward")
NOW = DEFAULT_UNTIL
SEED = 41
DRAWS_PER_PATIENT, TESTS_PER_DRAW = 2, 2


def cache_directory(populate):
    """Cache the directory that `populate(directory, *arguments)` fills.

    The decorated function takes only `arguments`, and returns the directory.
    """

    @wraps(populate)
    def get_or_create(*arguments):
        directory = CACHE / "speed" / "-".join([populate.__name__, *map(str, arguments)])
        if not (directory / ".whole").exists():
            print(f"Making {directory.name}", file=sys.stderr)
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir(parents=True)
            populate(directory, *arguments)
            (directory / ".whole").touch()
        return directory

    return get_or_create


def iter_lines(directory):
    for path in sorted(directory.glob("*.ndjson")):
        with path.open("rb") as file:
            yield from (line.rstrip() for line in file)


def count_lines(directory):
    return sum(1 for _ in iter_lines(directory))


@cache_directory
def write_simulated_export(directory, patient_count):
    write_export(patient_count, SEED, directory)


@cache_directory
def write_tenfold_export(directory, patient_count):
    """Write ten copies of the simulated export, each with distinct ids and record numbers."""
    for path in write_simulated_export(patient_count).glob("*.ndjson"):
        text = path.read_bytes()
        with (directory / path.name).open("wb") as file:
            for copy_index in range(10):
                renamed = text.replace(b"sim%d-" % SEED, b"sim%d%d-" % (SEED, copy_index))
                file.write(renamed.replace(b"SIM%d-" % SEED, b"SIM%d%d-" % (SEED, copy_index)))


@cache_directory
def write_event_stream(directory, patient_count, days):
    """Write every version of every resource to `feed.ndjson`, in the order of delivery."""
    with (directory / "feed.ndjson").open("wb") as file:
        file.writelines(document + b"\n" for _, document in iter_events(patient_count, SEED, days=days))


@cache_directory
def write_hl7v2_feed(directory, patient_count):
    """Write the simulated hospital's HL7 v2 messages to `feed.hl7`, in the order of delivery."""
    with (directory / "feed.hl7").open("wb") as file:
        file.writelines(message + b"\n" for _, message in iter_hl7v2_events(patient_count, SEED))


@cache_directory
def write_lab_results(directory, patient_count):
    """Write a week of laboratory results, with so few per patient that caching and batching do not help."""
    rng = Random(SEED)
    draws = sorted(
        (NOW - rng.uniform(2 * HOUR, 7 * DAY), patient_index)
        for patient_index in range(patient_count)
        for _ in range(DRAWS_PER_PATIENT)
    )
    with (directory / "results.ndjson").open("w") as file:
        for draw_index, (collection_time, patient_index) in enumerate(draws):
            references = (
                f'"subject":{{"reference":"Patient/p{patient_index}"}},'
                f'"encounter":{{"reference":"Encounter/e{patient_index}"}}'
            )
            panel_fields = resources.format_panel_fields(
                references, "laboratory", collection_time, collection_time + HOUR
            )
            for test in rng.sample(BASIC, TESTS_PER_DRAW):
                content = resources.format_measurement(test, test.usual * rng.uniform(0.9, 1.1))
                observation = resources.build_observation(
                    f"r{draw_index}-{test.loinc}", panel_fields, content, collection_time + HOUR
                )
                file.write(observation.text + "\n")


@cache_directory
def prepare_demo_models(directory):
    """Train four of the demo's models, one for each study."""
    train_demo_models(directory, Site(), NOW, STUDY_PROGRAMS)


BASELINE_PYTHON_VERSIONS = {"with_quix": "3.14", "with_feast": "3.14", "with_faust": "3.14"}
"""Their pinned confluent-kafka, pandas and rocksdict have no wheels for Python 3.15."""


@cache_directory
def create_environment(directory, baseline, _requirements_hash):
    """Create a virtual environment for the script `baseline`. `_requirements_hash` is only a cache key."""
    uv = [sys.executable, "-m", "uv", "--quiet"]
    python = BASELINE_PYTHON_VERSIONS.get(baseline, sys.executable)
    subprocess.run([*uv, "venv", "--python", python, directory], check=True)
    install = [
        "pip",
        "install",
        "--compile-bytecode",
        "--python",
        directory,
        "-r",
        BASELINES_DIRECTORY / f"{baseline}.txt",
    ]
    subprocess.run([*uv, *install], check=True)


def build_baseline_command(baseline):
    """Return the command that runs the script `baseline` in its own virtual environment."""
    requirements_hash = sha256((BASELINES_DIRECTORY / f"{baseline}.txt").read_bytes()).hexdigest()[:8]
    return [
        create_environment(baseline, requirements_hash) / "bin" / "python",
        BASELINES_DIRECTORY / f"{baseline}.py",
    ]
