import numpy as np
import polars as pl
import pytest
from sklearn.metrics import brier_score_loss, roc_auc_score
from typer.testing import CliRunner

from afterward.errors import UserError
from afterward.programs import PROGRAMS
from afterward.site_config.schema import Site
from afterward_cli.commands.evaluate import evaluate_scores as evaluate_command
from afterward_cli.main import app
from afterward_training.external_scores import build_score_report_data
from afterward_training.report.analysis import ReportAnalysis
from afterward_training.tables.reader import normalize_table
from tests.support.report_fixtures import ParsedReport, generate_labels_and_risks
from tests.support.training_fixtures import store_linear_model

LABEL, RISKS = generate_labels_and_risks(800)
POINTS = np.round(20 * RISKS)


def build_report_for_column(column, values, label=LABEL, **options):
    table = normalize_table(pl.DataFrame({"patient": np.arange(len(label)), "label": label, column: values}))
    return build_score_report_data(table, column, PROGRAMS["general-discharge"], Site(), **options)


def test_a_stored_versions_report_is_not_overwritten(tmp_path):
    version = tmp_path / "heart-failure" / store_linear_model(tmp_path, "heart-failure", age=0.02)
    with pytest.raises(UserError, match="holds a stored version"):
        evaluate_command(tmp_path / "scores.csv", "risk", version)


def test_the_command_reports_on_a_vendors_score(tmp_path):
    row_indices = np.arange(800)
    died = (row_indices % 10 == 0) * 1
    pl.DataFrame(
        {
            "patient": [f"secret-{index // 2}" for index in range(800)],
            "label": pl.Series(LABEL).scatter(row_indices[:10], None),
            "vendor": pl.Series(RISKS).scatter(row_indices[10:30], None),
            "lace": POINTS.clip(0, 19),
            "hospital_score": POINTS // 2,
            "age": 40 + row_indices % 50,
            "sex": ["female", "male"] * 400,
            "meta_race": ["a", "a", "b", "b"] * 200,
            "meta_payer": ["public"] * 400 + ["private"] * 400,
            "meta_died_in_horizon": died,
        }
    ).write_csv(tmp_path / "scores.csv")
    arguments = [str(tmp_path / "scores.csv"), "--score", "vendor", "--out", str(tmp_path / "out")]
    result = CliRunner().invoke(app, ["evaluate", *arguments], catch_exceptions=False)

    report = ParsedReport.read(tmp_path / "out")
    metrics = report.metrics
    assert "20 of 790 labelled rows have no score" in result.output
    assert (metrics["rows"], metrics["patients"]) == (770, 385)
    assert metrics["auc"] == pytest.approx(roc_auc_score(LABEL[30:], RISKS[30:]))
    assert metrics["auc_interval"][0] < metrics["auc"] < metrics["auc_interval"][1]
    assert metrics["brier"] == pytest.approx(brier_score_loss(LABEL[30:], RISKS[30:]))
    assert [score["title"] for score in metrics["scores"]] == ["vendor", "LACE", "HOSPITAL"]
    assert {group["by"] for group in metrics["groups"]} == {"sex", "age", "race", "payer"}
    assert metrics["deaths_without_readmission"]["count"] == (died & (1 - LABEL))[30:].sum()
    assert all(title in report.page.text for title in ("Cohort flow", "Table 1", "Model card", "Youden"))
    assert "secret" not in f"{report.page.text}{metrics}"


@pytest.mark.parametrize(
    ("column", "values", "options"),
    [
        ("risk", RISKS, {}),
        ("risk_pct", 100 * RISKS, {}),
        ("risk", 100 * RISKS, {"scale": "percent"}),
        ("risk", [f"{100 * risk:.6f}%" for risk in RISKS], {}),
        ("risk", [f"{100 * risk:.6f} %".replace(".", ",") for risk in RISKS], {}),
        ("survival", 1 - RISKS, {"lower_is_riskier": True}),
    ],
)
def test_probabilities_are_parsed_in_every_format(column, values, options):
    score = build_report_for_column(column, values, **options).scores[0]
    assert score.is_probability
    assert np.sort(score.values) == pytest.approx(np.sort(RISKS), abs=1e-7)


@pytest.mark.parametrize(
    ("column", "values"),
    [("LACE", POINTS), ("risk", 100 * RISKS), ("flag", RISKS > 0.2), ("percentile", RISKS)],
)
def test_ambiguous_scale_is_treated_as_points(column, values):
    report_data = build_report_for_column(column, values)
    assert len(report_data.scores) == 1
    assert ReportAnalysis(report_data).calibration_metrics is None
    assert "read as points" in report_data.limits[0]


def test_points_flag_the_same_patients_in_either_direction():
    rising, falling = (
        ReportAnalysis(build_report_for_column("x", POINTS)),
        ReportAnalysis(build_report_for_column("x", 30 - POINTS, lower_is_riskier=True)),
    )
    assert 0.3 < rising.flagged.mean() < 0.95
    assert (rising.flagged == falling.flagged).all()
    assert "wrong way round" in build_report_for_column("x", 30 - POINTS).limits[-1]


@pytest.mark.parametrize(
    ("values", "options", "expected_message"),
    [
        (POINTS, {"scale": "probability"}, "must lie from 0 to 1"),
        (["high", "low"] * 400, {}, "must hold plain numbers"),
        (["20%", "0.2"] * 400, {}, "some numbers end in %"),
        ([np.inf, 0.5] * 400, {}, "infinite"),
        ([None] * 800, {}, "0 have label 1"),
        (RISKS, {"label": LABEL * 0}, "0 have label 1"),
        (RISKS, {"per_week": -1}, "--per-week"),
    ],
)
def test_invalid_score_is_rejected_with_the_cause(values, options, expected_message):
    with pytest.raises(UserError, match=expected_message):
        build_report_for_column("risk", values, **options)


def test_misspelt_column_gets_a_suggestion():
    with pytest.raises(UserError, match="did you mean 'vendor'"):
        build_score_report_data(
            pl.DataFrame({"label": [0.0], "vendor": [1.0]}), "vendr", PROGRAMS["heart-failure"], Site()
        )
