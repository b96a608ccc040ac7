"""Stores a sample of the current storage formats for the compatibility tests.

    python -m tests.compatibility.generate_fixtures NAME

Add a sample whenever a format version is incremented. Never rewrite a released sample.
"""

import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from msgspec import json

from afterward.site_config.schema import Site
from afterward.snapshots.builder import build_snapshot
from afterward.state_store.chart_loader import load_chart
from afterward_training.pipeline import train_version
from afterward_training.recipe_types import TrainingOptions
from tests.support import fhir_builders
from tests.support.embedded_harness import NOW, build_high_risk_discharge, open_embedded
from tests.support.simulated_feed import run_cli

SAMPLES = Path(__file__).parent / "samples"
DATABASES = ("bus", "charts", "ledger")
PROGRAM = "heart-failure"


def build_resources_for_all_fact_types():
    """Return FHIR resources that together produce every type of stored fact."""
    patient, retired = ({"reference": f"Patient/{name}"} for name in ("p", "old"))
    linkage_items = [{"type": "source", "resource": patient}, {"type": "historical", "resource": retired}]
    return [
        *build_high_risk_discharge(
            name=[{"family": "Sample"}], identifier=[fhir_builders.build_record_number("1")]
        ),
        fhir_builders.build_observation("r", 125, "03-14 08:00"),
        fhir_builders.build_observation("wrong", 150, "03-14 09:00"),
        fhir_builders.build_deletion("Observation/wrong"),
        fhir_builders.build_administration(
            "d", "03-14 08:00", medicationReference={"reference": "Medication/m"}
        ),
        {"resourceType": "Medication", "id": "m", "code": {"text": "aspirin"}},
        {"resourceType": "Coverage", "id": "c", "status": "active", "beneficiary": patient},
        {"resourceType": "Linkage", "id": "l", "item": linkage_items},
    ]


def write_state(sample_directory, data_directory):
    """Write events and SQL dumps to `sample_directory`, from a deployment run in `data_directory`."""
    with open_embedded(data_directory, *build_resources_for_all_fact_types()) as deployment:
        snapshot = build_snapshot(
            load_chart(deployment.store, deployment.site, lambda: NOW, "p"), NOW
        ).snapshot
        (sample_directory / "feature.rows.json").write_bytes(json.encode(snapshot))
        (sample_directory / "risk.events.json").write_bytes(
            json.encode(deployment.scorer.score([snapshot])[0])
        )
    for name in DATABASES:
        with closing(sqlite3.connect(data_directory / f"{name}.sqlite")) as database:
            dump = "".join(f"{line}\n" for line in database.iterdump())
            # SQLite dumps negative infinity as -Inf, which it cannot parse.
            (sample_directory / f"{name}.sql").write_text(dump.replace("-Inf)", "-9e999)"))


def write_model(sample_directory, scratch_directory):
    """Write a trained model, an input table and its predictions to `sample_directory`."""
    ages = [40 + number % 50 for number in range(600)]
    labels = [int(number * 37 % 100 < age - 35) for number, age in enumerate(ages)]
    table = pl.DataFrame({"patient": list(map(str, range(600))), "label": labels, "age": ages})
    train_version(PROGRAM, table, Site(), sample_directory / "models", TrainingOptions(fixed=True))
    table.select("age").head(50).gather_every(7).write_csv(sample_directory / "table.csv")
    run_cli(
        "predict",
        PROGRAM,
        sample_directory / "table.csv",
        "--models",
        sample_directory / "models",
        "--out",
        scratch_directory / "p.csv",
    )
    shutil.copy(scratch_directory / "p.csv", sample_directory / "predictions.csv")


if __name__ == "__main__":
    directory = SAMPLES / sys.argv[1]
    directory.mkdir(parents=True)
    with TemporaryDirectory() as temporary:
        write_state(directory, Path(temporary))
        write_model(directory, Path(temporary))
