"""Warnings about how a user's table was interpreted."""

from datetime import UTC

import polars as pl
import pytest
from msgspec.structs import replace

from afterward.models.formatting import iter_feed_warnings
from afterward.models.lace import LACE_MANIFEST
from afterward_training.descriptive_stats import build_test_set
from afterward_training.recipe_types import TrainingOptions
from afterward_training.tables import data_warnings
from afterward_training.tables.feature_schema import (
    encode_dataset,
    encode_table,
    infer_inputs,
    list_candidate_columns,
)
from afterward_training.tables.labeled_rows import build_labeled_dataset
from afterward_training.tables.reader import normalize_table
from tests.support.training_fixtures import generate_discharges

TABLE, ROW = generate_discharges(), pl.int_range(pl.len())


def build_dataset(table):
    """Return `table` as an encoded dataset in which every input has the same importance."""
    dataset = build_labeled_dataset(normalize_table(table), UTC)
    inputs = infer_inputs(dataset, list_candidate_columns(dataset.table, TrainingOptions()), ())
    return encode_dataset(dataset, tuple(replace(model_input, reliance=1.0) for model_input in inputs))


def get_feed_warnings(table):
    return " ".join(iter_feed_warnings(replace(LACE_MANIFEST, inputs=build_dataset(table).inputs)))


def test_training_warns_about_possibly_misread_columns():
    dataset = build_dataset(
        TABLE.with_columns(
            weight=pl.format("{} kg", ROW % 9),
            name=pl.format("Name {}", "patient"),
            visit_id=ROW,
            covid=ROW % 2,
            payer_code=pl.col("sex"),
        )
    )
    warnings = list(
        data_warnings.iter_training_warnings(
            dataset, list_candidate_columns(dataset.table, TrainingOptions()), ()
        )
    )
    assert [line.split(": ")[1] for line in warnings[1:]] == [
        "payer_code, weight.",
        "name.",
        "visit_id.",
        "payer_code.",
    ]


@pytest.mark.parametrize(
    ("new_columns", "expected"),
    [
        ({"age": pl.col("age") * 12}, r"'age' lies outside what the model learned from (30 to 94) in 50 of"),
        ({"age": pl.col("age") / 100}, "'age' lies outside"),
        ({"age": pl.when(ROW == 3).then(-999).otherwise("age")}, "in 1 of 50 rows"),
        ({"age": pl.lit(None)}, "Empty here, though most training rows had them: age."),
        ({"sex": pl.lit("F")}, "'sex' holds a rare or unseen category in 50 of 50"),
    ],
)
def test_scoring_warns_about_out_of_distribution_values(new_columns, expected):
    inputs, new_rows = build_dataset(TABLE).inputs, generate_discharges(50, seed=1)
    assert not list(
        data_warnings.iter_scoring_warnings(inputs, encode_table(normalize_table(new_rows), inputs))
    )
    [warning] = data_warnings.iter_scoring_warnings(
        inputs, encode_table(normalize_table(new_rows.with_columns(**new_columns)), inputs)
    )
    assert expected in warning


def test_stored_range_does_not_reveal_a_record_number():
    [model_input] = build_dataset(TABLE.select("patient", "label", record=ROW + 4_812_733)).inputs
    assert model_input.span == (4_800_000, 4_900_000)


def test_built_in_columns_with_nonstandard_codes_count_as_missing_on_a_feed():
    assert not get_feed_warnings(TABLE.with_columns(urgent=ROW % 2, disposition=pl.lit("Home")))
    warnings = get_feed_warnings(TABLE.with_columns(pl.col("sex").str.head(1), urgent=1 + ROW % 2))
    assert warnings.endswith(": sex, urgent.")


def test_feed_warning_when_model_could_flag_no_patient():
    assert "none would be flagged" in get_feed_warnings(TABLE.rename({"age": "a", "sex": "b", "lace": "c"}))


def test_audit_groups_are_found_under_common_column_names():
    table = TABLE.rename({"sex": "Gender", "age": "AGE"}).with_columns(Race=ROW % 2, payer_code=ROW % 3)
    assert list(build_test_set(build_dataset(table), UTC).audit) == ["sex", "age", "race", "payer"]
