"""Encoding of input values as a predictor's matrix, shared by training, `predict` and the scoring service."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from afterward.events import FeatureRow
from afterward.models.arrays import BoolArray, FloatArray, Matrix
from afterward.models.manifest import ModelInput


@dataclass(frozen=True)
class EncodedColumn:
    """A matrix column: a numeric input, or one category of a categorical input."""

    input: str
    category: str | None = None

    @property
    def name(self) -> str:
        return self.input if self.category is None else f"{self.input}={self.category}"


def list_encoded_columns(inputs: Sequence[ModelInput]) -> list[EncodedColumn]:
    """Return the matrix columns of `inputs` in order: one per numeric input and one per category."""
    return [
        EncodedColumn(model_input.name, category)
        for model_input in inputs
        for category in model_input.categories or (None,)
    ]


def normalize_category(value: object) -> str:
    """Return the canonical spelling of a category, ignoring case, whitespace and number format."""
    text = " ".join(str(value).split()).casefold()
    try:
        return f"{float({'true': '1', 'false': '0'}.get(text, text)):.15g}"
    except ValueError:
        return text


def encode_inputs(
    inputs: Sequence[ModelInput], row_count: int, get_values: Callable[[ModelInput], Any]
) -> Matrix:
    """Build the matrix for `inputs`, with categories one-hot encoded and NaN for missing values.

    `get_values` returns an input's `row_count` values, with None (or NaN, for a number) where missing.
    An unknown category is 0 in all of its input's columns.
    """
    matrix = np.empty((row_count, len(list_encoded_columns(inputs))), dtype=np.float32)
    offset = 0
    for model_input in inputs:
        values = get_values(model_input)
        if model_input.categories is None:
            matrix[:, offset] = np.asarray(values, dtype=np.float64)
            offset += 1
            continue
        width = len(model_input.categories)
        # One pattern per category, then one for an unknown category and one for a missing value.
        patterns = np.vstack([np.eye(width), np.zeros(width), np.full(width, np.nan)]).astype(np.float32)
        category_indices = {category: index for index, category in enumerate(model_input.categories)}
        pattern_indices = {
            value: category_indices.get(normalize_category(value), width) for value in set(values)
        }
        pattern_indices[None] = width + 1
        matrix[:, offset : offset + width] = patterns[[pattern_indices[value] for value in values]]
        offset += width
    return matrix


def encode_rows(inputs: Sequence[ModelInput], rows: Sequence[FeatureRow]) -> Matrix:
    """Build the matrix for `inputs` from feature rows."""
    return encode_inputs(inputs, len(rows), lambda model_input: [row.get(model_input.name) for row in rows])


def find_missing_inputs(inputs: Sequence[ModelInput], x: Matrix) -> BoolArray:
    """Return a mask, rows by inputs, of the inputs that are missing in the encoded matrix `x`."""
    return np.isnan(x[:, get_input_offsets(inputs)])


def get_input_offsets(inputs: Sequence[ModelInput]) -> list[int]:
    """Return the index of each input's first column in the encoded matrix."""
    widths = [len(model_input.categories or (None,)) for model_input in inputs]
    return [int(start) for start in np.cumsum([0, *widths[:-1]])]


def sum_effects_by_input(inputs: Sequence[ModelInput], effects: FloatArray) -> FloatArray:
    """Sum `effects` (rows by encoded columns) over each input's columns."""
    return np.add.reduceat(effects, get_input_offsets(inputs), axis=1)
