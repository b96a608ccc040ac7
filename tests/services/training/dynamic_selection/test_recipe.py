"""Tests of the cirrhosis recipe through the training pipeline, the model registry and the scorer."""

from dataclasses import replace

import polars as pl
import pytest

from afterward.events import OpenPredictionPoint, Snapshot
from afterward.models.predictors.dynamic_selection import DynamicSelection
from afterward.models.registry import ModelRegistry
from afterward.programs import PROGRAMS
from afterward.site_config.schema import Site
from afterward_scoring.handler import ScoringHandler
from afterward_training.dynamic_selection.candidates import CandidateFactory
from afterward_training.experiment import run_experiment
from afterward_training.pipeline import store_experiment, train_version
from afterward_training.progress import ProgressReporter
from afterward_training.recipe_types import TrainingOptions
from afterward_training.recipes import cirrhosis
from tests.support.selection_fixtures import generate_interaction_table

FIXED = TrainingOptions(fixed=True, study_method=True)


def generate_table(stay_count):
    return generate_interaction_table(stay_count).drop("gout", "idle")


def score_row(models, row):
    points = tuple(
        OpenPredictionPoint(program=program, kind="discharge", encounter="e", as_of=0, horizon_end=1, row=row)
        for program in ("cirrhosis-14d", "cirrhosis-30d")
    )
    handler = ScoringHandler(models, Site(), live=False)
    return handler.score([Snapshot(patient="p", now=0, moments=points)], explain_all=True)[0].risks


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A registry whose 14-day model is trained on inverted labels, so its uncapped risk is often higher."""
    directory = tmp_path_factory.mktemp("models")
    train_version("cirrhosis-30d", generate_table(400), Site(), directory, FIXED)
    train_version(
        "cirrhosis-14d", generate_table(120).with_columns(label=1 - pl.col("label")), Site(), directory, FIXED
    )
    return directory


def test_an_assessment_says_what_was_chosen_and_why_the_risk_is_high(models):
    _, risk = score_row(models, {"ascites": 1, "sodium_last": 126, "bilirubin_last": 3})
    assert risk.probability > 0.5
    assert risk.reasons[0].feature == "sodium_last"
    assert "trained on patients with ascites" in risk.notes[0]
    assert "cross-validated AUC" in risk.notes[1]


def test_the_14_day_risk_never_exceeds_the_30_day_one(models):
    short, long = score_row(models, {"ascites": 1, "sodium_last": 141, "bilirubin_last": 2.5})
    assert short.probability == long.probability < 0.2


def test_each_model_chooses_classifiers_once_for_risk_notes_and_reasons(models, monkeypatch):
    choose_classifiers, batch_sizes = DynamicSelection.choose_classifiers, []

    def record_call(selection, x):
        batch_sizes.append(len(x))
        return choose_classifiers(selection, x)

    monkeypatch.setattr(DynamicSelection, "choose_classifiers", record_call)
    risks = score_row(models, {"ascites": 1, "sodium_last": 126, "bilirubin_last": 3})
    assert all(risk.notes and risk.reasons for risk in risks)
    assert batch_sizes == [1, 1]


def test_no_identifier_is_stored(models):
    stored = [path.read_bytes() for path in models.rglob("*") if path.is_file()]
    assert len(stored) > 33
    assert not any(
        "patient-".encode(encoding) in content for content in stored for encoding in ("utf-8", "utf-32-le")
    )


def test_the_report_has_the_studys_comparisons_and_warns_of_patient_data(tmp_path, monkeypatch):
    # The report has the same comparisons with a smaller pool, whose fitting dominates the run time.
    monkeypatch.setattr(
        cirrhosis,
        "CandidateFactory",
        lambda config, grid: CandidateFactory(replace(config, rules=2, trees=3, inner_folds=2), grid),
    )
    marked_up = (
        generate_table(300)
        .rename({"ascites": "<b>fluid"})
        .with_columns(
            meld_na=5 * pl.col("bilirubin_last"), jaundice=(pl.col("bilirubin_last") > 3.7).cast(pl.Int64)
        )
    )
    options = TrainingOptions(quick=True, study_method=True)
    store_experiment(
        run_experiment(PROGRAMS["cirrhosis-30d"], marked_up, Site(), options, ProgressReporter()),
        ModelRegistry(tmp_path),
    )
    page = next(tmp_path.rglob("report.html")).read_text()
    for expected in (
        "Without f6",
        "Plain META-DES",
        "Only quadratic discriminant analysis",
        "MELD-Na",
        "sensitivity above 0.5",
        "Patients with &lt;b&gt;fluid",
        "decompensated",
        "holds patient data",
    ):
        assert expected in page
