"""Warnings about how a table was interpreted. None of them changes a risk."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from afterward.features.registry import FEATURES
from afterward.models.arrays import Matrix
from afterward.models.encoding import get_input_offsets
from afterward.models.formatting import format_truncated_list
from afterward.models.manifest import ModelInput
from afterward_training.dataset import Dataset
from afterward_training.tables.feature_schema import AUDIT_ONLY_ATTRIBUTES
from afterward_training.tables.sensitive_columns import get_sensitive_attribute

_CODE_NAME_PATTERN = re.compile(r"(?i:(^|[\W_])(id|code|cd|nbr|mrn|zip))$|[a-z](ID|Id|Code)$")
_MIN_ROWS = 10
"""Rows needed to draw a conclusion about a column's typical values."""


def iter_training_warnings(
    dataset: Dataset, candidate_columns: Sequence[str], requested_columns: Sequence[str]
) -> Iterator[str]:
    """Yield a summary of `dataset`, and warnings about how columns other than built-in features were read.

    `requested_columns` are the audit columns that the user explicitly asked to use as features.
    """
    inputs = {model_input.name: model_input for model_input in dataset.inputs}
    yield (
        f"Using {len(inputs):,} columns and {len(dataset):,} labelled rows, "
        f"{dataset.event_count:,} with label 1."
    )
    if repeat_count := dataset.table["label"].count() - len(dataset):
        yield f"{repeat_count:,} rows repeat an encounter, and are left out."
    custom_columns = [name for name in candidate_columns if name not in FEATURES]
    categorical = [name for name in custom_columns if name in inputs and inputs[name].categories]
    numeric = [name for name in custom_columns if name in inputs and name not in categorical]
    dropped = [name for name in custom_columns if name not in inputs]
    probable_codes = [name for name in numeric if _CODE_NAME_PATTERN.search(name)]
    sensitive = [
        name
        for name in inputs
        if get_sensitive_attribute(name) in AUDIT_ONLY_ATTRIBUTES and name not in requested_columns
    ]
    for names, warning in (
        (categorical, "Read as categories"),
        (dropped, "Left out, being constant or rare text"),
        (probable_codes, "Read as amounts, though named like ids or codes (see --ignore and --category)"),
        (
            sensitive,
            "Learned from, though they seem to hold race or payer (with --ignore they are only audited)",
        ),
    ):
        if names:
            yield f"{warning}: {format_truncated_list(names, 20)}."


def iter_scoring_warnings(inputs: Sequence[ModelInput], x: Matrix) -> Iterator[str]:
    """Yield a warning for each used input whose values in `x` differ from the training data."""
    empty_columns = []
    for model_input, offset in zip(inputs, get_input_offsets(inputs), strict=True):
        if not model_input.reliance:
            continue
        values = x[~np.isnan(x[:, offset]), offset : offset + len(model_input.categories or (None,))]
        if not len(values) and len(x) >= _MIN_ROWS and model_input.presence > 0.5:
            empty_columns.append(model_input.name)
        elif model_input.categories and (unseen_count := (values.sum(axis=1) == 0).sum()):
            yield (
                f"'{model_input.name}' holds a rare or unseen category in {unseen_count:,} of "
                f"{len(x):,} rows."
            )
        elif model_input.span and (outlier_count := _count_outliers(values, *model_input.span)):
            yield (
                f"'{model_input.name}' lies outside what the model learned from "
                f"({model_input.span[0]:g} to {model_input.span[1]:g}) in {outlier_count:,} of "
                f"{len(x):,} rows. Check its unit, and that missing values are empty."
            )
    if empty_columns:
        yield f"Empty here, though most training rows had them: {format_truncated_list(empty_columns)}."


def _count_outliers(values: Matrix, low: float, high: float) -> int:
    """Count the `values` that are suspiciously outside the training range `low` to `high`.

    A few values slightly outside are expected. If most are outside, all of those count. Otherwise only values
    that are outside by more than the width of the range count.
    """
    distances = np.maximum(np.float32(low) - values, values - np.float32(high))
    if len(values) >= _MIN_ROWS and (distances > 0).mean() > 0.5:
        return int((distances > 0).sum())
    return int((distances > high - low).sum())
