"""`promote` and the label "validated at this site" require positive evidence from the report's metrics."""

import shutil

import numpy as np
import polars as pl
import pytest
from fastapi.testclient import TestClient

from afterward.errors import UserError
from afterward.features import definitions
from afterward.models.arrays import expit, logit
from afterward.models.formatting import describe_program
from afterward.models.promotion import find_objections, promote_version
from afterward.models.registry import ModelRegistry
from afterward.models.revalidation import get_revalidation_reason
from afterward.programs import PROGRAMS
from afterward.site_config.schema import Site
from afterward_cli.wiring.services.worklist import build_worklist_app
from afterward_scoring.handler import ScoringHandler
from afterward_training import metrics
from afterward_training.experiment import run_experiment
from afterward_training.out_of_sample import predict_out_of_sample
from afterward_training.pipeline import store_experiment, train_version
from afterward_training.prediction import predict_table
from afterward_training.progress import ProgressReporter
from afterward_training.recalibration import recalibrate_version
from afterward_training.recipe_types import TrainingOptions
from afterward_training.report.analysis import ReportAnalysis
from afterward_training.report.sections.acceptance_checks import run_acceptance_checks
from afterward_training.report.sections.summary import _build_headline
from afterward_training.report_data import Score
from afterward_training.tables.reader import normalize_table
from tests.compatibility.generate_fixtures import SAMPLES
from tests.support.embedded_harness import open_embedded
from tests.support.report_fixtures import ParsedReport, build_report_data
from tests.support.scoring_fixtures import score_row
from tests.support.training_fixtures import generate_discharges, shuffle_labels
from tests.support.worklist_harness import TOKEN

PROGRAM, GENERAL, MORTALITY = "heart-failure", "general-discharge", "oncology-mortality"


@pytest.fixture
def registry(tmp_path):
    return ModelRegistry(tmp_path)


def get_live_risk(registry, program=PROGRAM):
    return score_row(ScoringHandler(registry.root, Site(), live=True), program)[0]


def get_objections(registry, version, program=PROGRAM):
    return " ".join(find_objections(registry, registry.read_manifest(program, version)))


def train_nested(program, table, registry):
    """Train and store a version with nested cross-validation, but with no search or report."""
    experiment = run_experiment(
        PROGRAMS[program], table, Site(), TrainingOptions(fixed=True), ProgressReporter()
    )
    return store_experiment(experiment, registry, predict_out_of_sample(experiment))


def test_override_reason_allows_promotion_but_not_the_validated_label(train_fixed, registry):
    version = train_fixed(shuffle_labels(generate_discharges(300)))
    assert not get_live_risk(registry).validated_here
    with pytest.raises(UserError, match=r"(?s)Too few events.*above chance is not shown"):
        promote_version(registry, PROGRAM, version)
    promote_version(registry, PROGRAM, version, "A trial run")
    risk = get_live_risk(registry)
    assert risk.may_alert and not risk.validated_here


def test_a_validated_model_needs_revalidation_when_a_definition_changes(train_fixed, registry, monkeypatch):
    promote_version(registry, PROGRAM, train_fixed(generate_discharges(3000)), "A reason that was not needed")
    before = get_live_risk(registry)
    assert before.validated_here and "Validated at this site." in " ".join(
        describe_program(registry, PROGRAM)
    )

    monkeypatch.setitem(definitions._VERSIONS, "age", 99)
    after = get_live_risk(registry)
    assert (after.probability, after.may_alert, after.validated_here) == (before.probability, True, False)
    assert after.notes == ("This model needs revalidation: it was fitted to earlier definitions of age.",)
    assert after.notes[0] in " ".join(describe_program(registry, PROGRAM))


def test_a_model_of_the_first_release_serves_and_needs_revalidation(tmp_path):
    registry = ModelRegistry(shutil.copytree(SAMPLES / "0.1/models", tmp_path / "models"))
    with pytest.raises(UserError, match="needs revalidation"):
        promote_version(registry, PROGRAM, "v1")
    (registry.root / PROGRAM / "promotions.jsonl").write_text(
        '{"at":"2025-01-01T00:00:00Z","promoted":"v1"}\n'
    )
    risk = get_live_risk(registry)
    assert risk.may_alert and not risk.validated_here and "needs revalidation" in risk.notes[0]
    with open_embedded(tmp_path) as deployment, TestClient(build_worklist_app(deployment, TOKEN)) as client:
        page = client.get("/monitoring", headers={"Authorization": f"Bearer {TOKEN}"})
    assert risk.notes[0] in page.text

    table = generate_discharges(600).with_columns(
        patient=pl.int_range(600).cast(pl.String)
    )  # The sample's ids.
    version = recalibrate_version(PROGRAMS[PROGRAM], table, Site(), registry.root)
    recalibrated = registry.read_manifest(PROGRAM, version)
    assert get_revalidation_reason(recalibrated) is None
    # Only the held-out patients are known to be new to it.
    assert recalibrated.metrics["rows"] == registry.read_manifest(PROGRAM, "v1").metrics["rows"]


def test_model_is_compared_with_amended_lace_points(train_fixed, registry):
    points = (9 + 3 * pl.col("meta_true_risk").map_batches(lambda risk: logit(risk.to_numpy()))).clip(0, 19)
    table = generate_discharges(3000).with_columns(meta_lace_amended=points.cast(pl.Float64).round())
    assert "It is worse than LACE" in get_objections(registry, train_fixed(table, ignored=("sodium_last",)))


def test_dropping_the_lace_column_does_not_avoid_the_comparison(train_fixed, registry):
    version = train_fixed(generate_discharges(3000).select("patient", "label", "age"))
    assert "It would supersede LACE" in get_objections(registry, version)
    version = train_fixed(generate_discharges(300).drop("lace"), GENERAL)
    assert "It would replace LACE" in get_objections(registry, version, GENERAL)


def test_a_model_that_cannot_score_a_feed_does_not_replace_lace(train_fixed, registry):
    table = generate_discharges(3000).rename(
        {"sodium_last": "na", "admissions_365d": "prior", "age": "years"}
    )
    assert "a feed does not provide" in get_objections(registry, train_fixed(table, GENERAL), GENERAL)


def test_lace_is_recalibrated_to_the_points_after_late_coding(registry):
    table = generate_discharges(1500).with_columns(meta_lace_amended=pl.col("lace"), lace=pl.lit(3))
    version = recalibrate_version(PROGRAMS[GENERAL], table, Site(), registry.root)
    assert registry.read_manifest(GENERAL, version).metrics["auc_low"] > 0.5
    assert predict_table(GENERAL, normalize_table(table), registry.root)["probability"].n_unique() > 5


def test_a_disease_model_is_compared_with_the_general_model_that_it_supersedes(train_fixed, registry):
    table = generate_discharges(3000)
    promote_version(registry, GENERAL, train_fixed(table, GENERAL))
    version = train_fixed(table, ignored=("sodium_last",))
    assert "It is worse than general-discharge v1" in get_objections(registry, version)


def test_a_mortality_model_is_not_validated_if_nearly_all_deaths_are_in_hospital(train_fixed, registry):
    table = generate_discharges(3000).drop("as_of", "lace")
    for in_hospital, is_validated in ((pl.lit(1), False), (pl.int_range(pl.len()) % 2, True)):
        deaths = table.with_columns(meta_died_in_hospital=pl.when(pl.col("label") == 1).then(in_hospital))
        version = train_fixed(deaths, MORTALITY)
        assert ("outside hospital" in get_objections(registry, version, MORTALITY)) != is_validated
        assert get_live_risk(registry, MORTALITY).validated_here == is_validated


def test_recalibration_corrects_the_slope_and_stores_the_report_metrics(train_fixed, registry):
    train_fixed(generate_discharges(1000))
    table = generate_discharges(3000, seed=1).with_columns(meta_coding_time_assumed=1)
    before = predict_table(PROGRAM, normalize_table(table), registry.root)["probability"].to_numpy()
    label = np.random.default_rng(0).binomial(1, expit(2.5 * logit(before) + 1.5))
    table = table.with_columns(label=label)
    version = recalibrate_version(PROGRAMS[PROGRAM], table, Site(), registry.root)
    after = predict_table(PROGRAM, normalize_table(table), registry.root)["probability"].to_numpy()
    assert metrics.compute_calibration_slope(label, after) == pytest.approx(1, abs=0.05)

    report, stored = (
        ParsedReport.read(registry.get_version_path(PROGRAM, version)),
        registry.read_manifest(PROGRAM, version).metrics,
    )
    for name in ("auc", "calibration_slope", "observed_to_expected"):
        assert report.metrics[f"{name}_interval"] == [stored[f"{name}_low"], stored[f"{name}_high"]]
    assert report.metrics["verdicts"][-1]["answer"] == "Yes"
    assert "Conditions without recordedDate" in report.page.text
    promote_version(registry, PROGRAM, version)


def test_small_dataset_is_evaluated_on_all_rows(registry):
    manifest = registry.read_manifest(
        PROGRAM, train_nested(PROGRAM, table := generate_discharges(700), registry)
    )
    assert (manifest.metrics["rows"], manifest.metrics["events"]) == (700, table["label"].sum())
    assert manifest.validated_here


def test_five_events_pass_no_check_and_give_wide_headline_intervals():
    label = np.repeat([1, 0], [5, 20])
    lace = Score(name="lace", title="LACE", values=np.linspace(0.1, 0.3, 25), role="baseline")
    analysis = ReportAnalysis(build_report_data(label, np.where(label, 0.8, 0.05), others=[lace]))
    assert "Yes" not in {check.answer for check in run_acceptance_checks(analysis)}
    headline = _build_headline(analysis).sentences[0]
    assert "catch 20 (11 to 20) of the 20" in headline and "miss 0 (0 to 9)" in headline


@pytest.mark.stack
def test_at_most_2_of_40_models_of_random_labels_are_promoted(tmp_path):
    programs = [PROGRAM, "cancer-48h", MORTALITY, GENERAL, "cancer-discharge"]
    promoted = []
    for seed in range(40):
        registry, row_count = ModelRegistry(tmp_path / str(seed)), (300, 600, 1200, 3500)[seed % 4]
        table = shuffle_labels(generate_discharges(row_count, seed, noise_columns=seed % 7), seed)
        # Without LACE and the feature names of a feed, only the model's own evidence can reject it.
        table = table.drop("lace").rename({"admissions_365d": "a", "age": "b", "sodium_last": "c"})
        program = "cirrhosis-30d" if seed in (1, 3) else programs[seed % 5]
        if seed in (0, 11, 15, 27):
            version = train_version(
                program, table, Site(), registry.root, TrainingOptions(quick=True, seed=seed)
            )
        else:
            version = train_nested(program, table, registry)
        try:
            promote_version(registry, program, version)
            promoted.append(seed)
        except UserError as error:
            assert "was not promoted" in str(error)
    print(f"Promoted {len(promoted)} of 40: {promoted}")
    assert len(promoted) <= 2


@pytest.mark.stack
@pytest.mark.parametrize(("row_count", "is_evaluated_on_all_rows"), [(800, True), (4000, False)])
def test_a_model_with_real_signal_is_promoted(registry, row_count, is_evaluated_on_all_rows):
    version = train_version(
        PROGRAM, generate_discharges(row_count, seed=5), Site(), registry.root, TrainingOptions(quick=True)
    )
    promote_version(registry, PROGRAM, version)
    assert get_live_risk(registry).validated_here
    report = ParsedReport.read(registry.get_version_path(PROGRAM, version))
    assert (report.metrics["rows"] == row_count) == is_evaluated_on_all_rows
    assert ("nested cross-validation" in report.page.text) == is_evaluated_on_all_rows
