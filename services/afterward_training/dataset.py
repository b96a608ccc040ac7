"""Labelled rows, encoded for fitting."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from afterward.models.arrays import BoolArray, FloatArray, IntArray, Matrix
from afterward.models.encoding import EncodedColumn, list_encoded_columns
from afterward.models.manifest import ModelInput


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """A subset of a table's labelled rows, with their encoded feature matrix `x`."""

    inputs: tuple[ModelInput, ...]
    x: Matrix
    label: IntArray
    patient: IntArray
    """Each row's patient, as a sequential index."""
    as_of: FloatArray | None
    table: pl.DataFrame
    """The whole table, shared by every subset."""
    row_indices: IntArray
    """The index in `table` of each row."""

    def __len__(self) -> int:
        return len(self.label)

    @property
    def event_count(self) -> int:
        return int(self.label.sum())

    @cached_property
    def columns(self) -> list[EncodedColumn]:
        """The description of each column of `x`."""
        return list_encoded_columns(self.inputs)

    @cached_property
    def is_flag(self) -> BoolArray:
        """For each column of `x`, whether it contains only 0, 1 and NaN."""
        return find_binary_columns(self.x)

    def take(self, rows: IntArray | BoolArray) -> Dataset:
        """Return the subset that `rows`, an index array or a mask, selects."""
        return replace(
            self,
            x=self.x[rows],
            label=self.label[rows],
            patient=self.patient[rows],
            as_of=None if self.as_of is None else self.as_of[rows],
            row_indices=self.row_indices[rows],
        )

    def sample(self, max_rows: int = 300) -> Dataset:
        """Return a reproducible random sample of at most `max_rows` rows."""
        return self.take(np.random.default_rng(0).permutation(len(self))[:max_rows])

    def get_column(self, name: str) -> pl.Series | None:
        """Return these rows of any column of `table`, including `meta_` columns, or None if it is absent."""
        return self.table[name].gather(self.row_indices) if name in self.table.columns else None

    def get_numeric_column(self, name: str) -> FloatArray | None:
        """Return the result of `get_column` as floats, with NaN for missing values."""
        values = self.get_column(name)
        return None if values is None else values.cast(pl.Float64, strict=False).to_numpy()


def find_binary_columns(x: Matrix) -> BoolArray:
    """Return a mask of the columns of `x` that contain only 0, 1 and NaN."""
    return np.asarray(((x == 0) | (x == 1) | np.isnan(x)).all(axis=0))


def compute_quantiles(x: Matrix, quantiles: list[float]) -> Matrix:
    """Return one row per value of `quantiles`, with that quantile of each column of `x`, ignoring NaN.

    Each result is a value that occurs in the column, or 0 for an empty column. This is much faster than
    `np.nanquantile`.
    """
    last_indices = np.maximum((~np.isnan(x)).sum(axis=0) - 1, 0)
    indices = np.rint(np.outer(quantiles, last_indices)).astype(np.int64)
    return np.nan_to_num(np.take_along_axis(np.sort(x, axis=0), indices, axis=0))
