import numpy as np
import polars as pl
import pytest

from afterward.errors import UserError
from afterward.site_config.schema import Site
from afterward_scoring.handler import ScoringHandler
from afterward_training.prediction import predict_table
from afterward_training.tables.reader import normalize_table
from tests.support.scoring_fixtures import make_snapshot
from tests.support.training_fixtures import generate_discharges, store_linear_model

NEW_ROWS = generate_discharges(50, seed=1)


@pytest.fixture
def predict(train_fixed, tmp_path):
    train_fixed(generate_discharges())
    return lambda table: predict_table("heart-failure", normalize_table(table), tmp_path)


def test_column_order_and_extra_columns_do_not_affect_risks(predict):
    assert predict(NEW_ROWS.select(NEW_ROWS.columns[::-1]).with_columns(extra=1)).equals(predict(NEW_ROWS))


def test_rows_keep_their_order_and_do_not_depend_on_each_other(predict):
    assert predict(NEW_ROWS.reverse()).equals(predict(NEW_ROWS).reverse())
    assert predict(NEW_ROWS.head(1)).equals(predict(NEW_ROWS).head(1))
    assert predict(NEW_ROWS.head(0)).columns == ["probability", "enough_data", "patient", "as_of"]


def test_missing_column_error_names_the_columns(predict):
    with pytest.raises(UserError, match="lacks columns that the model uses: age, sodium_last"):
        predict(NEW_ROWS.drop("sodium_last", "age"))


def test_unseen_category_is_accepted_and_categories_are_case_insensitive(predict):
    assert predict(NEW_ROWS.with_columns(sex=pl.lit("other")))["probability"].is_between(0.01, 0.99).all()
    assert predict(NEW_ROWS.with_columns(pl.col("sex").str.to_uppercase())).equals(predict(NEW_ROWS))


def test_empty_rows_are_marked_as_insufficient_data(predict):
    assert predict(NEW_ROWS.clear(3))["enough_data"].to_list() == [0, 0, 0]


def test_14_day_risk_is_capped_by_30_day_risk(tmp_path):
    store_linear_model(tmp_path, "cirrhosis-14d", admissions_365d=1.0)
    uncapped = predict_table("cirrhosis-14d", normalize_table(NEW_ROWS), tmp_path)["probability"]
    store_linear_model(tmp_path, "cirrhosis-30d", age=0.02)
    risks_14d, risks_30d = (
        predict_table(f"cirrhosis-{days}d", normalize_table(NEW_ROWS), tmp_path)["probability"]
        for days in (14, 30)
    )
    assert (uncapped > risks_30d).any() and (uncapped < risks_30d).any()
    assert risks_14d.to_list() == np.minimum(uncapped, risks_30d).to_list()


def test_30_day_risk_with_insufficient_data_does_not_cap_14_day_risk(tmp_path):
    store_linear_model(tmp_path, "cirrhosis-14d", admissions_365d=1.0)
    store_linear_model(tmp_path, "cirrhosis-30d", age=0.01)
    rows = [{"admissions_365d": 3}, {"admissions_365d": 3, "age": 50}]
    events = ScoringHandler(tmp_path, Site(), live=False).score(
        [make_snapshot(row, "cirrhosis-14d", "cirrhosis-30d") for row in rows]
    )
    predicted = predict_table("cirrhosis-14d", normalize_table(pl.from_dicts(rows)), tmp_path)[
        "probability"
    ].to_list()
    assert predicted == [event.risks[0].probability for event in events] == [0.5, 0.075858]
