"""Standardization and k-nearest-neighbour imputation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from afterward.models.arrays import FloatArray, IntArray, Matrix
from afterward.models.dynamic_selection.neighbours import MAX_Z_SCORE, NeighbourIndex

_MAX_DONORS = 5
_CANDIDATE_DONOR_COUNT = 30
"""The number of neighbours searched for donors. If none of them has the value, the mean is imputed."""


@dataclass
class Imputer:
    """A k-nearest-neighbour imputer for `columns`. Field names are the member names of `imputer.npz`."""

    columns: IntArray
    centre: FloatArray
    """The mean of each column."""
    spread: FloatArray
    """The standard deviation of each column, or 1 if it is constant."""
    donors: Matrix
    """Training rows, standardised, with NaN for missing."""

    @classmethod
    def fit(cls, x: Matrix, columns: IntArray) -> Imputer:
        mean, scale = compute_mean_and_scale(x[:, columns])
        return cls(columns, mean, scale, standardize(x[:, columns], mean, scale))

    @cached_property
    def _neighbours(self) -> NeighbourIndex:
        return NeighbourIndex(self.donors)

    def impute(self, x: Matrix) -> Matrix:
        """Return this imputer's columns of `x`, standardized and without missing values.

        A missing value is replaced by the mean of the nearest training rows that have it.
        """
        z = standardize(x[:, self.columns], self.centre, self.spread)
        is_missing = np.isnan(z)
        incomplete_rows = np.flatnonzero(is_missing.any(axis=1))
        if len(incomplete_rows):
            row, column = np.nonzero(is_missing[incomplete_rows])
            donor_values = self.donors[
                self._neighbours.find_nearest(z[incomplete_rows], _CANDIDATE_DONOR_COUNT)[row],
                column[:, None],
            ]
            is_donor = ~np.isnan(donor_values)
            is_donor &= is_donor.cumsum(axis=1) <= _MAX_DONORS
            z[incomplete_rows[row], column] = np.where(is_donor, donor_values, 0).sum(axis=1) / is_donor.sum(
                axis=1
            ).clip(1)
        return z


def compute_mean_and_scale(x: Matrix) -> tuple[FloatArray, FloatArray]:
    """Return each column's mean and standard deviation, ignoring NaN. A deviation of 0 becomes 1."""
    value_counts = (~np.isnan(x)).sum(axis=0).clip(1)
    mean = np.nansum(x, axis=0, dtype=np.float64) / value_counts
    scale = np.sqrt(np.nansum((x - mean) ** 2, axis=0) / value_counts)
    return mean, np.where(scale > 0, scale, 1.0)


def standardize(x: Matrix, mean: FloatArray, scale: FloatArray) -> Matrix:
    """Return the z-scores of `x`, clipped to `MAX_Z_SCORE` in both directions."""
    return np.clip((x - mean) / scale, -MAX_Z_SCORE, MAX_Z_SCORE).astype(np.float32)
