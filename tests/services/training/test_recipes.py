import json

import numpy as np
import pytest
from typer.testing import CliRunner

from afterward.models.registry import ModelRegistry
from afterward.programs import PROGRAMS
from afterward.site_config.schema import Site
from afterward_cli.main import app
from afterward_training import metrics
from afterward_training.experiment import run_experiment
from afterward_training.progress import ProgressReporter
from afterward_training.recipe_types import TrainingOptions
from afterward_training.tables.reader import read_table
from tests.support.training_fixtures import generate_discharges, shuffle_labels


def run_cli(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_train_predict_promote_and_rollback_commands(tmp_path):
    training_path, scoring_path, models = (
        tmp_path / "known.csv",
        tmp_path / "new.parquet",
        ("--models", tmp_path / "models"),
    )
    generate_discharges(1000).write_csv(training_path, separator=";", decimal_comma=True, include_bom=True)
    (unseen := generate_discharges(4000, seed=1)).drop("label", "patient").write_parquet(scoring_path)

    assert "Stored heart-failure v1" in run_cli("train", "heart-failure", training_path, "--quick", *models)
    run_cli("predict", "heart-failure", scoring_path, "--out", tmp_path / "risks.csv", *models)

    risks = read_table(tmp_path / "risks.csv")["probability"].to_numpy()
    assert np.abs(risks - unseen["meta_true_risk"].to_numpy()).mean() < 0.05
    assert 0.8 < metrics.compute_calibration_slope(unseen["label"].to_numpy(), risks) < 1.2
    version = tmp_path / "models/heart-failure/v1"
    assert "Forward in time" in (version / "report.html").read_text()
    assert json.loads((version / "metrics.json").read_text())
    assert "v1   silent" in run_cli("models", "list", *models)
    run_cli("models", "promote", "heart-failure", *models)
    assert "v1   serving" in run_cli("models", "list", *models)
    assert "raises no alerts" in run_cli("models", "rollback", "heart-failure", *models)


def test_shuffled_labels_give_chance_auc_after_feature_selection():
    table = shuffle_labels(generate_discharges(1000, noise_columns=40))
    experiment = run_experiment(
        PROGRAMS["cancer-discharge"], table, Site(), TrainingOptions(quick=True), ProgressReporter()
    )
    candidates = experiment.proposal.all_candidates
    assert len(candidates) == 8
    assert sum(result.candidate.is_study for result in candidates) == 1
    for result in candidates:
        assert metrics.compute_auc(experiment.context.dataset.label, result.log_odds[0]) == pytest.approx(
            0.5, abs=0.07
        )
    assert metrics.compute_auc(
        experiment.held_out_result.held_out.label, experiment.held_out_risks
    ) == pytest.approx(0.5, abs=0.1)
    assert np.ptp(experiment.held_out_risks) < 0.25


def test_same_seed_gives_same_model_for_any_column_order(train_fixed, tmp_path):
    table, registry = generate_discharges(), ModelRegistry(tmp_path)
    versions = train_fixed(table), train_fixed(table.select(table.columns[::-1])), train_fixed(table, seed=1)
    first, second, reseeded = (registry.read_manifest("heart-failure", version) for version in versions)
    assert (first.checksums, first.calibration, first.fingerprint) == (
        second.checksums,
        second.calibration,
        second.fingerprint,
    )
    assert first.checksums != reseeded.checksums


def test_held_out_labels_do_not_affect_the_model():
    def run_quick_experiment(table):
        return run_experiment(
            PROGRAMS["heart-failure"], table, Site(), TrainingOptions(quick=True), ProgressReporter()
        )

    table = generate_discharges(400)
    original = run_quick_experiment(table)
    labels = table["label"].to_numpy().copy()
    labels[original.held_out_result.held_out.row_indices] ^= 1
    assert np.array_equal(
        run_quick_experiment(table.with_columns(label=labels)).held_out_risks, original.held_out_risks
    )
