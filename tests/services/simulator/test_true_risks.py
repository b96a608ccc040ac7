"""The simulator's prediction points and true risks must agree with the rows that `rows` builds from its
FHIR.
"""

from collections import defaultdict

import numpy as np
import polars as pl
import pytest

from afterward.batch.export_reader import read_export
from afterward.batch.training_table import build_training_table
from afterward.programs import PROGRAMS
from afterward.site_config.schema import Site
from afterward.timestamps import to_iso
from afterward_simulator.event_stream import DEFAULT_UNTIL, SimulatedHospital, iter_events
from afterward_simulator.export import TRUE_RISK_FILE, write_export
from afterward_simulator.ground_truth import iter_true_risks

DOCUMENTED_RATES = {
    "cancer-48h": 0.21,
    "cancer-discharge": 0.21,
    "cirrhosis-14d": 0.13,
    "cirrhosis-30d": 0.27,
    "heart-failure": 0.22,
    "general-discharge": 0.21,
    "oncology-mortality": 0.13,
}


def load_export(directory):
    return read_export([directory], Site(), to_iso(DEFAULT_UNTIL))


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    directory = tmp_path_factory.mktemp("export")
    write_export(400, 11, directory)
    return load_export(directory), pl.read_csv(directory / TRUE_RISK_FILE)


def test_rates_are_as_documented():
    risks = defaultdict(list)
    for trajectory in SimulatedHospital(2500, 1, DEFAULT_UNTIL, 730).iter_trajectories():
        for risk in iter_true_risks(trajectory, DEFAULT_UNTIL):
            risks[risk.program].append(risk.probability)
    assert {name: np.mean(probabilities) for name, probabilities in risks.items()} == pytest.approx(
        DOCUMENTED_RATES, abs=0.02
    )


def test_nothing_is_rejected(export):
    assert not export[0].rejected


@pytest.mark.parametrize("name", DOCUMENTED_RATES)
def test_true_risks_cover_labelled_rows_and_are_calibrated(export, name):
    fhir_export, true_risks = export
    rows, true_risks = build_training_table(fhir_export, PROGRAMS[name]), true_risks.filter(program=name)
    assert set(true_risks["encounter"]) <= set(rows["encounter"])
    rows = rows.drop_nulls("label").join(true_risks, on=["patient", "encounter"], how="left", validate="1:1")
    assert rows.height > 100
    assert not rows["probability"].has_nulls()
    for half in (
        rows.sort("probability").head(rows.height // 2),
        rows.sort("probability").tail(rows.height // 2),
    ):
        residuals = half.group_by("patient").agg(pl.col("label").sub("probability").sum())["label"].to_numpy()
        assert abs(residuals.sum()) < 3.5 * np.linalg.norm(residuals)


def test_the_stream_and_the_export_give_the_same_rows(tmp_path):
    write_export(40, 2, tmp_path / "export")
    (tmp_path / "stream.ndjson").write_bytes(b"\n".join(body for _, body in iter_events(40, 2)))
    exported, streamed = (
        build_training_table(load_export(tmp_path / name), PROGRAMS["general-discharge"]).sort("encounter")
        for name in ("export", "stream.ndjson")
    )
    assert exported.height > 20
    assert exported.equals(streamed)
