"""Data stored by an earlier release can be read, and data in a newer format is rejected."""

import csv
import shutil
import sqlite3
from contextlib import closing
from hashlib import sha256
from typing import get_args

import pytest
from msgspec import json

from afterward.bus.base import FEATURE_ROWS, RISK_EVENTS, Message
from afterward.chart.facts import FACT_FORMAT, Fact, ListUpdateFact
from afterward.errors import UserError
from afterward.runtime import metrics
from afterward.state_store.linked_facts import load_linked_facts
from afterward.state_store.redis import RedisStore
from tests.compatibility.generate_fixtures import DATABASES, PROGRAM, SAMPLES
from tests.support.embedded_harness import open_embedded, read_feature_rows, read_tasks
from tests.support.simulated_feed import run_cli

parametrize_samples = pytest.mark.parametrize("sample", sorted(SAMPLES.iterdir()), ids=lambda path: path.name)


def restore_databases(sample, data_directory):
    for name in DATABASES:
        with closing(sqlite3.connect(data_directory / f"{name}.sqlite")) as database:
            database.executescript((sample / f"{name}.sql").read_text())


@parametrize_samples
def test_deployment_resumes_from_stored_facts_and_database(sample, tmp_path):
    restore_databases(sample, tmp_path)
    with open_embedded(tmp_path) as deployment:
        (stored_task,) = read_tasks(deployment)
        (linked_facts,) = load_linked_facts(deployment.store, ["Patient/p"])
        assert {type(entry.fact) for entry in linked_facts.list_stored_facts()} == set(
            get_args(Fact.__value__)
        ) - {ListUpdateFact}  # since format 3
        deployment.store.schedule_keys(["Patient/p"])
        deployment.drain()
        assert [(task.id, task.status, task.name) for task in read_tasks(deployment)] == [
            (stored_task.id, "requested", "Sample")
        ]
        row = read_feature_rows(deployment)["p"]
        assert (row["age"], row["sodium_max"], row["charlson"], row["medication_count"]) == (73, 125, 6, 1)


@parametrize_samples
def test_stored_charts_are_evaluated_once_after_an_upgrade(sample, tmp_path):
    restore_databases(sample, tmp_path)
    counts = [metrics.EVALUATIONS._value.get()]
    for _ in range(2):
        with open_embedded(tmp_path):
            counts.append(metrics.EVALUATIONS._value.get())
    assert counts[0] < counts[1] == counts[2]


@parametrize_samples
@pytest.mark.parametrize("topic", [FEATURE_ROWS, RISK_EVENTS])
def test_a_stored_event_raises_its_task(sample, topic, tmp_path):
    with open_embedded(tmp_path) as deployment:
        deployment.bus.publish(topic, [Message(b"p", (sample / f"{topic}.json").read_bytes())])
        deployment.drain()
        assert [(task.patient, task.step) for task in read_tasks(deployment)] == [("p", "outreach")]


@parametrize_samples
def test_stored_model_predictions_are_unchanged(sample, tmp_path):
    def read_probabilities(path):
        return [float(row["probability"]) for row in csv.DictReader(path.read_text().splitlines())]

    run_cli(
        "predict", PROGRAM, sample / "table.csv", "--models", sample / "models", "--out", tmp_path / "p.csv"
    )
    assert read_probabilities(tmp_path / "p.csv") == pytest.approx(
        read_probabilities(sample / "predictions.csv"), abs=1e-6
    )


def test_newer_fact_format_is_rejected_with_its_number(store, tmp_path):
    if isinstance(store, RedisStore):
        store.client.hset("afterward:state", "format", FACT_FORMAT + 1)
    else:
        with closing(sqlite3.connect(tmp_path / "charts.sqlite", isolation_level=None)) as database:
            database.execute("UPDATE state SET format = format + 1")
    with pytest.raises(UserError, match=f"facts have format {FACT_FORMAT + 1}"):
        store.get_offsets()


@parametrize_samples
def test_newer_model_format_is_rejected_with_its_number(sample, tmp_path):
    version = shutil.copytree(sample / "models", tmp_path / "models") / PROGRAM / "v1"
    manifest = json.encode(json.decode((version / "manifest.json").read_bytes()) | {"format": 99})
    (version / "manifest.json").write_bytes(manifest)
    (version / "manifest.sha256").write_text(sha256(manifest).hexdigest())
    with pytest.raises(UserError, match="model format 99"):
        run_cli(
            "predict",
            PROGRAM,
            sample / "table.csv",
            "--models",
            tmp_path / "models",
            "--out",
            tmp_path / "p.csv",
        )
