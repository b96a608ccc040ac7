import shutil
import subprocess
import sys

import polars as pl
import pytest
from msgspec.structs import replace

from afterward.batch.export_reader import read_export
from afterward.batch.training_table import build_training_table
from afterward.errors import UserError
from afterward.features.registry import FEATURES
from afterward.models.arrays import expit
from afterward.models.predictors.linear import LinearPredictor
from afterward.models.promotion import promote_version, rollback_promotion
from afterward.models.registry import ModelRegistry
from afterward.programs import PROGRAMS
from afterward.site_config.schema import Site
from afterward.snapshots.builder import build_snapshot
from afterward_scoring import active_models
from afterward_scoring.handler import ScoringHandler
from afterward_simulator.export import write_export
from afterward_training.pipeline import train_version
from afterward_training.prediction import predict_table
from afterward_training.recipe_types import TrainingOptions
from afterward_training.tables.reader import normalize_table
from tests.support.scoring_fixtures import ROW, make_snapshot, score_row
from tests.support.training_fixtures import generate_discharges, store_linear_model

GENERAL, HEART = "general-discharge", "heart-failure"


@pytest.fixture(autouse=True)
def _disable_reload_interval(monkeypatch):
    monkeypatch.setattr(active_models, "RELOAD_INTERVAL_SECONDS", 0)


def list_scoring_versions(handler, program, **patient):
    """Return `(version, may_alert)` for each risk that `handler` gives one patient in `program`."""
    return [(risk.model, risk.may_alert) for risk in score_row(handler, program, **patient)]


def store_and_promote(models, program, **model):
    """Store a linear model for `program`, and promote it."""
    promote_version(ModelRegistry(models), program, store_linear_model(models, program, **model), "a test")


def test_lace_runs_from_2_to_43_7_percent_and_gives_its_points_as_reasons():
    handler = ScoringHandler(None, Site(), live=True)
    max_points_row = {
        "lace": 19,
        "urgent": 1,
        "charlson": 6,
        "ed_visits_180d": 7,
        "length_of_stay_days": 15.2,
    }
    max_points_row["charlson_metastasis"] = 1
    [low], [high] = (
        score_row(handler, GENERAL, row={"lace": 0}),
        score_row(handler, GENERAL, HEART, row=max_points_row),
    )
    assert (low.probability, high.probability) == pytest.approx((0.020, 0.437))
    assert high.may_alert and not high.validated_here
    assert [(reason.feature, reason.effect) for reason in high.reasons] == [
        ("length_of_stay_days", 7), ("charlson", 5), ("ed_visits_180d", 4), ("urgent", 3),
    ]  # fmt: skip
    assert HEART in handler.list_disabled_programs() and GENERAL not in handler.list_disabled_programs()
    assert not score_row(handler, GENERAL, row={"age": 70})[0].enough_data


def test_only_lace_uses_late_code_amendments(tmp_path):
    store_linear_model(tmp_path, GENERAL, lace=0.1)
    handler, uncoded = ScoringHandler(tmp_path, Site(), live=True), make_snapshot(ROW, GENERAL)
    coded = replace(uncoded, moments=(replace(uncoded.moments[0], lace_amendments={"lace": 15}),))
    before, after = (
        {risk.model: risk.probability for risk in event.risks} for event in handler.score([uncoded, coded])
    )
    assert after["lace"] > before["lace"]
    assert after["v1"] == before["v1"]


def test_lace_alone_imports_no_machine_learning_library():
    program = (
        "import sys; from afterward.site_config.schema import Site;"
        "from afterward_scoring.handler import ScoringHandler;"
        "ScoringHandler(None, Site(), live=True).score([]);"
        "sys.exit(bool({'sklearn', 'lightgbm', 'xgboost', 'shap', 'scipy', 'polars'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_new_version_is_shadow_until_promoted_and_changes_need_no_restart(tmp_path):
    handler, registry = ScoringHandler(tmp_path, Site(), live=True), ModelRegistry(tmp_path)
    store_linear_model(tmp_path, GENERAL, age=0.02)
    assert list_scoring_versions(handler, GENERAL) == [("lace", True), ("v1", False)]
    assert list_scoring_versions(ScoringHandler(tmp_path, Site(), live=False), GENERAL) == [("v1", True)]
    promote_version(registry, GENERAL, "v1", "a test")
    assert list_scoring_versions(handler, GENERAL) == [("v1", True)]
    store_linear_model(tmp_path, GENERAL, age=0.03)
    assert list_scoring_versions(handler, GENERAL) == [("v1", True), ("v2", False)]
    assert list_scoring_versions(ScoringHandler(tmp_path, Site(), live=False), GENERAL) == [("v1", True)]
    rollback_promotion(registry, GENERAL)
    assert list_scoring_versions(handler, GENERAL) == [("lace", True), ("v2", False)]


@pytest.mark.parametrize("live", [True, False])
def test_a_model_of_simulated_patients_never_alerts_for_a_real_one(tmp_path, live):
    for program in (GENERAL, HEART):
        store_and_promote(tmp_path, program, simulated=True, age=0.05)
    handler = ScoringHandler(tmp_path, Site(), live=live)
    assert list_scoring_versions(handler, HEART, simulated=True) == [("v1", True)]
    assert list_scoring_versions(handler, HEART) == [("v1", False)]
    assert list_scoring_versions(handler, GENERAL) == [("lace", True), ("v1", False)]


def test_reasons_are_computed_above_alert_threshold_or_with_explain_all(tmp_path):
    store_and_promote(tmp_path, HEART, admissions_365d=1.0, sodium_last=-0.001)
    handler, low = ScoringHandler(tmp_path, Site(), live=True), ROW | {"admissions_365d": 0}
    [risk] = score_row(handler, HEART)
    assert risk.probability == pytest.approx(expit(-3 + 2 - 0.13), abs=1e-6)
    assert [(reason.label, reason.value, reason.unit, reason.effect) for reason in risk.reasons] == [
        (FEATURES["admissions_365d"].label, 2, FEATURES["admissions_365d"].unit, 2),
        (FEATURES["sodium_last"].label, 130, "mmol/L", -0.13),
    ]
    assert not score_row(handler, HEART, row=low)[0].reasons
    assert score_row(handler, HEART, row=low, explain_all=True)[0].reasons


def test_a_row_that_lacks_most_inputs_has_too_little_data(tmp_path):
    store_and_promote(tmp_path, HEART, age=0.01, sodium_last=0.001, albumin_last=0.1)
    handler = ScoringHandler(tmp_path, Site(), live=True)
    [mostly_complete], [mostly_missing] = (
        score_row(handler, HEART),
        score_row(handler, HEART, row={"age": 80}),
    )
    assert (mostly_complete.enough_data, mostly_complete.missing) == (True, (FEATURES["albumin_last"].label,))
    assert (mostly_missing.enough_data, len(mostly_missing.missing)) == (False, 2)


def test_input_trained_with_another_type_counts_as_missing(tmp_path):
    store_and_promote(tmp_path, HEART, sex=1.0)
    assert not score_row(ScoringHandler(tmp_path, Site(), live=True), HEART, row={"sex": "female"})[
        0
    ].enough_data


def test_14_day_risk_is_capped_by_serving_but_not_shadow_30_day_risk(tmp_path):
    store_and_promote(tmp_path, "cirrhosis-14d", admissions_365d=1.0)
    store_linear_model(tmp_path, "cirrhosis-30d", admissions_365d=0.5)
    handler = ScoringHandler(tmp_path, Site(), live=True)
    assert score_row(handler, "cirrhosis-14d", "cirrhosis-30d")[0].probability == pytest.approx(
        expit(-1), abs=1e-6
    )
    promote_version(ModelRegistry(tmp_path), "cirrhosis-30d", "v1", "a test")
    short, long = score_row(handler, "cirrhosis-14d", "cirrhosis-30d")
    assert short.probability == long.probability == pytest.approx(expit(-2), abs=1e-6)


@pytest.mark.parametrize(
    "name", ["predictor/linear.npz", "predictor/kind", "manifest.json", "../promotions.jsonl"]
)
def test_corrupt_file_fails_startup_and_is_reported_by_running_handler(tmp_path, name):
    store_and_promote(tmp_path, HEART, age=0.01)
    handler = ScoringHandler(tmp_path, Site(), live=True)
    store_and_promote(tmp_path, HEART, age=0.02)
    path = tmp_path / HEART / "v2" / name
    valid_bytes = path.read_bytes()
    path.write_bytes(valid_bytes[:-3])

    with pytest.raises(UserError, match=path.name):
        ScoringHandler(tmp_path, Site(), live=True)
    assert list_scoring_versions(handler, HEART) == [("v1", True)]
    assert path.name in handler.list_model_errors()[0]
    path.write_bytes(valid_bytes)
    assert (list_scoring_versions(handler, HEART), handler.list_model_errors()) == ([("v2", True)], [])


def test_corrupt_shadow_model_or_deleted_directory_does_not_stop_alerts(tmp_path):
    store_and_promote(tmp_path, HEART, age=0.01)
    (tmp_path / HEART / store_linear_model(tmp_path, HEART, age=0.02) / "predictor/linear.npz").unlink()
    handler = ScoringHandler(tmp_path, Site(), live=True)
    assert (
        list_scoring_versions(handler, HEART) == [("v1", True)]
        and "no shadow model" in handler.list_model_errors()[0]
    )
    shutil.rmtree(tmp_path)
    assert (
        list_scoring_versions(handler, HEART) == [("v1", True)]
        and "missing or truncated" in handler.list_model_errors()[0]
    )


def test_model_trained_in_another_unit_is_rejected(tmp_path):
    store_linear_model(tmp_path, HEART, units={"creatinine_last": "umol/L"}, creatinine_last=0.01)
    with pytest.raises(UserError, match="creatinine_last in umol/L, but rows now hold it in mg/dL"):
        ScoringHandler(tmp_path, Site(), live=False)


def test_serving_matches_predict_and_distinguishes_zero_from_missing(tmp_path):
    train_version(HEART, generate_discharges(), Site(), tmp_path, TrainingOptions(fixed=True))
    table, handler = generate_discharges(200, seed=1), ScoringHandler(tmp_path, Site(), live=False)
    rows = [{name: value for name, value in row.items() if value is not None} for row in table.to_dicts()]
    serving_risks = [
        event.risks[0].probability for event in handler.score([make_snapshot(row, HEART) for row in rows])
    ]
    assert serving_risks == predict_table(HEART, normalize_table(table), tmp_path)["probability"].to_list()
    [zero], [absent] = (
        score_row(handler, HEART, row=row) for row in ({"age": 60, "sodium_last": 0}, {"age": 60})
    )
    assert zero.probability != absent.probability


def test_a_table_column_in_another_unit_is_not_filled_from_a_feed(tmp_path):
    in_micromoles = generate_discharges().select(
        "patient", "label", creatinine_last=250 - pl.col("sodium_last")
    )
    train_version(HEART, in_micromoles, Site(), tmp_path, TrainingOptions(fixed=True))
    assert not score_row(ScoringHandler(tmp_path, Site(), live=False), HEART, row={"creatinine_last": 1.2})[
        0
    ].enough_data


def test_a_feed_is_scored_as_its_training_table_is_predicted(tmp_path):
    write_export(200, 1, tmp_path / "export")
    export = read_export([tmp_path / "export"], Site(), None)
    table = build_training_table(export, PROGRAMS[GENERAL])
    train_version(GENERAL, table, Site(), tmp_path, TrainingOptions(fixed=True))
    predicted = dict(
        zip(
            table["encounter"],
            predict_table(GENERAL, normalize_table(table), tmp_path)["probability"],
            strict=True,
        )
    )

    snapshots = [build_snapshot(chart, export.until).snapshot for chart in export.iter_charts()]
    serving_risks = [
        risk
        for event in ScoringHandler(tmp_path, Site(), live=False).score(snapshots)
        for risk in event.risks
    ]
    assert len({risk.probability for risk in serving_risks}) > 3
    assert all(risk.may_alert and risk.probability == predicted[risk.encounter] for risk in serving_risks)
    assert ModelRegistry(tmp_path).read_manifest(GENERAL, "v1").simulated


@pytest.mark.parametrize("method_name", ["read", "predict_log_odds"])
def test_shadow_model_exception_does_not_stop_alerts(tmp_path, monkeypatch, method_name):
    def raise_error(*arguments):
        raise TypeError("incompatible library version")

    store_linear_model(tmp_path, GENERAL, age=0.02)
    monkeypatch.setattr(LinearPredictor, method_name, raise_error)
    handler = ScoringHandler(tmp_path, Site(), live=True)
    for _ in range(2):
        assert list_scoring_versions(handler, GENERAL) == [("lace", True)]
        assert (
            "no shadow model" in handler.list_model_errors()[0]
            and "TypeError" in handler.list_model_errors()[0]
        )
