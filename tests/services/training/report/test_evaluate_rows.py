"""Which rows and which scores `evaluate` reports on."""

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from afterward.errors import UserError
from afterward.programs import PROGRAMS
from afterward.site_config.schema import Site
from afterward_cli.main import app
from afterward_training.external_scores import build_score_report_data
from afterward_training.tables.reader import normalize_table
from tests.support.report_fixtures import ParsedReport, generate_labels_and_risks

ROW_COUNT = 120
LABEL, RISKS = generate_labels_and_risks(ROW_COUNT)
TABLE = pl.DataFrame(
    {
        "patient": np.arange(ROW_COUNT) // 2,
        "encounter": np.arange(ROW_COUNT),
        "as_of": np.datetime64("2024-01-01", "ms") + np.arange(ROW_COUNT) * np.timedelta64(3, "D"),
        "label": LABEL,
        "vendor": RISKS,
    }
)


def evaluate_vendor(table):
    return build_score_report_data(normalize_table(table), "vendor", PROGRAMS["general-discharge"], Site())


def repeat_hourly(table):
    return pl.concat(table.with_columns(pl.col("as_of") + pl.duration(hours=hour)) for hour in range(10))


@pytest.mark.parametrize(
    "repeated",
    [
        repeat_hourly(TABLE),
        repeat_hourly(TABLE).drop("patient"),
        repeat_hourly(TABLE).rename({"encounter": "Visit ID"}),
        pl.concat([TABLE] * 10).drop("encounter"),
    ],
)
def test_repeated_rows_of_an_encounter_count_once(repeated):
    report_data, expected = evaluate_vendor(repeated), evaluate_vendor(TABLE)
    assert sorted(report_data.scores[0].values) == sorted(RISKS)
    assert report_data.rows_per_week == expected.rows_per_week
    assert any("1,080 rows repeat" in limitation for limitation in report_data.limits)


def test_different_scores_for_one_encounter_are_rejected():
    table = pl.concat([TABLE, TABLE.head(1).with_columns(vendor=0.99)])
    with pytest.raises(UserError, match="Rows 1 and 121 have the same 'encounter' but differ in 'vendor'"):
        evaluate_vendor(table)


@pytest.mark.parametrize("absent", [["encounter"], ["encounter", "as_of"]])
def test_repeated_scores_without_an_encounter_column_are_rejected(absent):
    with pytest.raises(UserError, match="add a column 'encounter'"):
        evaluate_vendor(repeat_hourly(TABLE).drop(absent))
    assert len(evaluate_vendor(TABLE.drop(absent)).scores[0].values) == ROW_COUNT


def test_every_score_option_is_reported_on_the_same_rows(tmp_path):
    points = pl.Series(np.round(20 * RISKS)).scatter([0, 1], None)
    TABLE.with_columns(points=points).write_csv(tmp_path / "scores.csv")
    arguments = [str(tmp_path / "scores.csv"), "--score", "vendor", "--score", "points"]
    CliRunner().invoke(app, ["evaluate", *arguments, "--out", str(tmp_path)], catch_exceptions=False)
    metrics = ParsedReport.read(tmp_path).metrics
    assert [score["title"] for score in metrics["scores"]] == ["vendor", "points"]
    assert (metrics["score"], metrics["rows"]) == ("vendor", ROW_COUNT - 2)
