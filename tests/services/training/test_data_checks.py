import polars as pl
import pytest

from afterward.errors import UserError
from afterward.models.registry import ModelRegistry
from tests.support.training_fixtures import generate_discharges

LABEL, ROW = pl.col("label"), pl.int_range(pl.len())


@pytest.mark.parametrize(
    ("new_columns", "message"),
    [
        ({"label": pl.lit(0)}, "only one class"),
        ({"label": pl.lit(None)}, "rows has a label"),
        ({"label": ROW < 8}, "Too few events: 8 rows"),
        ({"label": ROW >= 8}, "Too few non-events"),
        (
            {"age": pl.when(ROW == 4).then(pl.lit("70 years")).otherwise(pl.col("age").cast(pl.String))},
            "'age'.*row 5",
        ),
        ({"age": pl.when(ROW == 4).then(float("inf")).otherwise(pl.col("age"))}, "'age', row 5, is infinite"),
    ],
)
def test_invalid_training_table_is_rejected_and_nothing_is_stored(
    train_fixed, tmp_path, new_columns, message
):
    with pytest.raises(UserError, match=message):
        train_fixed(generate_discharges().with_columns(**new_columns))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "leak",
    [
        LABEL,
        1 - LABEL,
        LABEL * 10 + pl.col("age") / 20,
        pl.when(ROW % 100 == 0).then(1 - LABEL).otherwise(LABEL),
        pl.when(LABEL == 1).then(ROW % 30),
        pl.when(LABEL == 1).then(pl.format("visit-{}", ROW)),
        pl.when(LABEL == 1)
        .then(pl.lit("<30"))
        .when(ROW % 2 == 0)
        .then(pl.lit(">30"))
        .otherwise(pl.lit("NO")),
        pl.when(LABEL == 1).then(2).otherwise(1 + 2 * (ROW % 2)),
        LABEL * (ROW % 4 > 0),
    ],
)
def test_label_leakage_error_names_the_column(train_fixed, leak):
    with pytest.raises(UserError, match=r"Label leakage in columns: leaked\."):
        train_fixed(generate_discharges().with_columns(leaked=leak))


def test_id_meta_race_and_ignored_columns_are_excluded_from_inputs(train_fixed, tmp_path):
    table = generate_discharges().with_columns(
        meta_leak=LABEL,
        leak=LABEL,
        name=pl.format("Name {}", "patient"),
        race=pl.col("sex"),
        ward=ROW % 3,
    )

    def train_and_get_inputs(**options):
        version = train_fixed(table, ignored=("leak",), **options)
        return {
            model_input.name: model_input
            for model_input in ModelRegistry(tmp_path).read_manifest("heart-failure", version).inputs
        }

    assert set(train_and_get_inputs()) == {"admissions_365d", "age", "lace", "sex", "sodium_last", "ward"}
    requested_inputs = train_and_get_inputs(also_features=("race",), categories=("ward",))
    assert "race" in requested_inputs
    assert requested_inputs["ward"].categories == ("0", "1", "2")
