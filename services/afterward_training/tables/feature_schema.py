"""Infer a model's inputs from a table's columns, and encode the table as a feature matrix."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import get_args

import numpy as np
import polars as pl

from afterward.errors import UserError
from afterward.events import Disposition
from afterward.features.registry import FEATURES
from afterward.models.arrays import Matrix
from afterward.models.encoding import encode_inputs, normalize_category
from afterward.models.formatting import format_truncated_list
from afterward.models.lace import MAX_LACE_POINTS
from afterward.models.manifest import ModelInput
from afterward.models.model import get_feature_unit
from afterward.site_config.base import format_suggestion
from afterward.terminology.analytes import ANALYTES
from afterward.terminology.groups import GROUPS
from afterward_training.dataset import Dataset
from afterward_training.recipe_types import TrainingOptions
from afterward_training.tables.numeric_parsing import (
    format_first_row,
    is_mostly_numeric_text,
    require_numeric_column,
)
from afterward_training.tables.reader import RESERVED_COLUMNS, normalize_name

AUDIT_ONLY_ATTRIBUTES = ("race", "payer")
MAX_CATEGORIES = 40
_LEVEL_STATISTICS = ("first", "last", "min", "max", "mean", "median")
_MIN_CATEGORY_PATIENTS = 5
"""Patients needed to encode a category. This also keeps names and other personal text out of the model."""
_BUILT_IN_CATEGORIES = frozendict(
    sex={"female", "male", "other", "unknown"},
    disposition=set(get_args(Disposition.__value__)),
    cancer_site={"other", *(name.removeprefix("cancer_") for name in GROUPS)},
)


def list_candidate_columns(table: pl.DataFrame, options: TrainingOptions) -> list[str]:
    """Return the columns that may be features, sorted so that the table's column order has no effect.

    Raises `UserError` if `options` names a column that is absent or reserved.
    """
    allowed = [
        name for name in table.columns if name not in RESERVED_COLUMNS and not name.startswith("meta_")
    ]
    for name in (*options.also_features, *options.categories, *options.ignored):
        if name not in allowed:
            raise UserError(f"'{name}' is no feature column of the table: {format_suggestion(name, allowed)}")
    audit_columns = {name for name in allowed if name.lower() in AUDIT_ONLY_ATTRIBUTES}
    excluded = (audit_columns - set(options.also_features)) | set(options.ignored)
    return sorted(set(allowed) - excluded)


def infer_inputs(
    training: Dataset, names: Sequence[str], categories: Sequence[str]
) -> tuple[ModelInput, ...]:
    """Return a `ModelInput` for each of the columns `names` whose values vary in `training`.

    `categories` names the columns to treat as categorical even if numeric. Raises `UserError` if no column
    varies.
    """
    inputs = []
    for name in names:
        column = training.table[name]
        values = column.gather(training.row_indices)
        is_declared_category = name in FEATURES and FEATURES[name].kind == "category"
        if name in categories or (
            column.dtype == pl.String and (is_declared_category or not is_mostly_numeric_text(column))
        ):
            frequent_categories = _find_frequent_categories(values, training)
            is_nonstandard = _has_nonstandard_codes(values)
            model_input = (
                ModelInput(name=name, categories=frequent_categories, in_other_unit=is_nonstandard)
                if frequent_categories
                else None
            )
        else:
            require_numeric_column(column, f" If it holds categories, pass --category '{name}'.")
            is_nonstandard = _has_nonstandard_unit(values)
            model_input = ModelInput(
                name=name,
                unit=None if is_nonstandard else get_feature_unit(name),
                in_other_unit=is_nonstandard,
                span=_compute_rounded_range(values),
            )
        if model_input and values.n_unique() > 1:
            inputs.append(model_input)
    if not inputs:
        raise UserError(
            "The table has no feature column whose values vary, so there is nothing to learn from."
        )
    return tuple(inputs)


def _has_nonstandard_unit(values: pl.Series) -> bool:
    """Return whether a built-in feature's column has values in another unit, such as creatinine in µmol/L."""
    if values.name in FEATURES and FEATURES[values.name].kind == "flag":
        return not values.drop_nulls().is_in([0.0, 1.0]).all()
    name, _, statistic = values.name.rpartition("_")
    if name not in ANALYTES or statistic not in _LEVEL_STATISTICS or values.is_null().all():
        return False
    median = float(np.median(values.drop_nulls().to_numpy()))
    return not ANALYTES[name].plausible_low <= median <= ANALYTES[name].plausible_high


def _has_nonstandard_codes(values: pl.Series) -> bool:
    """Return whether a built-in category's column mostly uses other codes, such as M and F for sex."""
    if values.name not in _BUILT_IN_CATEGORIES:
        return False
    counts = values.drop_nulls().value_counts().rows()
    standard_count = sum(
        count for value, count in counts if normalize_category(value) in _BUILT_IN_CATEGORIES[values.name]
    )
    return bool(2 * standard_count < values.count())


def _compute_rounded_range(values: pl.Series) -> tuple[float, float] | None:
    """Return the range of `values`, or None if all are missing.

    The bounds are rounded outwards to two significant digits, so that the model stores no record number.
    """
    if values.is_null().all():
        return None
    low, high = (
        float(Context(prec=2, rounding=rounding).create_decimal(str(bound)))
        for bound, rounding in ((values.min(), ROUND_FLOOR), (values.max(), ROUND_CEILING))
    )
    return low, high


def _find_frequent_categories(values: pl.Series, training: Dataset) -> tuple[str, ...]:
    """Return, sorted, up to `MAX_CATEGORIES` most frequent categories that enough patients have."""
    pairs = pl.DataFrame({"value": values, "patient": training.patient}).drop_nulls().unique()
    normalized_pairs = {(normalize_category(value), patient) for value, patient in pairs.iter_rows()}
    patient_counts = Counter(category for category, _ in normalized_pairs)
    frequent = [category for category, count in patient_counts.items() if count >= _MIN_CATEGORY_PATIENTS]
    frequent.sort(key=lambda category: (-patient_counts[category], category))
    return tuple(sorted(frequent[:MAX_CATEGORIES]))


def find_column(table: pl.DataFrame, name: str) -> str | None:
    """Return `name` if `table` has it, else the column that differs only in case, spaces or hyphens.

    Returns None if there is no match, and raises `UserError` if there are several.
    """
    if name in table:
        return name
    matches = [column for column in table.columns if normalize_name(column) == normalize_name(name)]
    if len(matches) > 1:
        raise UserError(f"Columns '{matches[0]}' and '{matches[1]}' both match '{name}'. Remove one.")
    return matches[0] if matches else None


def _get_column(table: pl.DataFrame, name: str) -> pl.Series:
    return table[find_column(table, name) or name]


def find_missing_columns(table: pl.DataFrame, inputs: Sequence[ModelInput]) -> list[str]:
    """Return the names of the `inputs` that have no matching column in `table`.

    A column that has one input's exact name never matches another input.
    """
    names = {model_input.name for model_input in inputs}
    unmatched_table = table.drop(names, strict=False)
    return [
        model_input.name
        for model_input in inputs
        if model_input.name not in table and not find_column(unmatched_table, model_input.name)
    ]


def encode_table(table: pl.DataFrame, inputs: Sequence[ModelInput]) -> Matrix:
    """Return the feature matrix of `table`. Raises `UserError` if a column is absent or not numeric."""
    if missing_columns := find_missing_columns(table, inputs):
        raise UserError(
            f"The table lacks columns that the model uses: {format_truncated_list(missing_columns, 20)}. "
            "A column may be empty, but it must be there."
        )
    columns = {model_input.name: _get_column(table, model_input.name) for model_input in inputs}
    for model_input in inputs:
        if model_input.categories is None:
            require_numeric_column(columns[model_input.name])
    return encode_inputs(
        inputs,
        len(table),
        lambda model_input: (
            columns[model_input.name].to_list()
            if model_input.categories
            else columns[model_input.name].to_numpy()
        ),
    )


def require_lace_points(table: pl.DataFrame) -> None:
    """Raise `UserError` if column `lace` is outside 0 to `MAX_LACE_POINTS`.

    The LACE model extrapolates without bound, so a 99 for "unknown" would predict a certain readmission.
    """
    if (is_out_of_range := ~_get_column(table, "lace").is_between(0, MAX_LACE_POINTS)).any():
        raise UserError(
            f"Column 'lace' must hold 0 to {MAX_LACE_POINTS} points, but row "
            f"{format_first_row(is_out_of_range)} does not. A missing score is an empty cell."
        )


def encode_dataset(dataset: Dataset, inputs: tuple[ModelInput, ...]) -> Dataset:
    """Return `dataset` with its feature matrix encoded for `inputs`."""
    return replace(dataset, inputs=inputs, x=encode_table(dataset.table, inputs)[dataset.row_indices])
