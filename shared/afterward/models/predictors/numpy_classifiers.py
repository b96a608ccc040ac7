"""Small classifiers on complete, standardised rows, stored as arrays.

Field names are the member names of `arrays.npz`.
A pool has over a hundred classifiers, and scikit-learn spends a millisecond or more on each call.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from afterward.models.arrays import FloatArray, IntArray, Matrix, logit
from afterward.models.dynamic_selection.neighbours import NeighbourIndex
from afterward.models.dynamic_selection.npz_io import read_arrays, write_arrays
from afterward.models.predictors.base import Predictor

_PERMUTATION_COUNT = 2
"""Each is also used in reverse, which makes the values exact if columns interact only in pairs."""


class _ArrayClassifier(Predictor):
    """Base class that stores its fields as arrays and explains by permutation sampling."""

    def explain(self, x: Matrix) -> FloatArray:
        """Return Shapley values relative to the all-zero (mean) row, from fixed column permutations."""
        width = x.shape[1]
        rng, effects = np.random.default_rng(0), np.zeros(x.shape)
        permutations = [rng.permutation(width) for _ in range(_PERMUTATION_COUNT)]
        for permutation in [*permutations, *(width - 1 - permutation for permutation in permutations)]:
            is_included = permutation < np.arange(width + 1)[:, None]
            path_log_odds = self.predict_log_odds((x[:, None, :] * is_included).reshape(-1, width)).reshape(
                len(x), width + 1
            )
            effects += np.diff(path_log_odds, axis=1)[:, permutation]
        return effects / (2 * _PERMUTATION_COUNT)

    def write(self, directory: Path) -> None:
        write_arrays(self, directory / "arrays.npz")

    @classmethod
    def read(cls, directory: Path) -> Self:
        return read_arrays(cls, directory / "arrays.npz")


@dataclass
class QuadraticClassifier(_ArrayClassifier):
    """A classifier whose log-odds are `x @ curvature @ x + weights @ x + intercept`.

    This form covers Gaussian naive Bayes, linear and quadratic discriminant analysis, and logistic
    regression.
    """

    kind = "quadratic"
    curvature: FloatArray
    weights: FloatArray
    intercept: float

    def predict_log_odds(self, x: Matrix) -> FloatArray:
        rows = x.astype(np.float64)
        return np.asarray(np.einsum("rc,rc->r", rows @ self.curvature + self.weights, rows) + self.intercept)


@dataclass
class NearestNeighboursClassifier(_ArrayClassifier):
    """Predicts the positive fraction of the `count` nearest training rows. It stores patient data."""

    kind = "nearest-rows"
    rows: Matrix
    label: IntArray
    count: int

    @cached_property
    def _neighbours(self) -> NeighbourIndex:
        return NeighbourIndex(self.rows)

    def predict_log_odds(self, x: Matrix) -> FloatArray:
        positive_counts = self.label[self._neighbours.find_nearest(x, self.count)].sum(axis=1)
        # Smooth with one pseudo-neighbour at the base rate, so that the probability is never 0.
        return logit((positive_counts + self.label.mean()) / (self.count + 1))


@dataclass
class FlatTrees(_ArrayClassifier):
    """A tree ensemble with all nodes in flat arrays. A leaf is its own child."""

    kind = "flat-trees"
    roots: IntArray
    column: IntArray
    threshold: FloatArray
    children: IntArray
    """Node n leads to entry 2n at or below its threshold, and to entry 2n + 1 above it."""
    value: FloatArray
    depth: int
    intercept: float
    sums_to_share: bool
    """True if leaf values sum to a probability (a forest), false if to log-odds (boosting)."""

    def predict_log_odds(self, x: Matrix) -> FloatArray:
        cells, row_offsets = x.ravel(), np.arange(len(x))[:, None] * x.shape[1]
        node = self.roots
        for _ in range(self.depth):
            above = cells.take(row_offsets + self.column.take(node)) > self.threshold.take(node)
            node = self.children.take(2 * node + above)
        total = self.value.take(node).sum(axis=1) + self.intercept
        return logit(total.clip(0.01, 0.99)) if self.sums_to_share else np.asarray(total)
