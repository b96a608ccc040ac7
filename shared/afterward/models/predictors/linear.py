"""Logistic regression, stored as its terms and weights."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from afterward.models.arrays import FloatArray, IntArray, Matrix
from afterward.models.predictors.base import Predictor


@dataclass
class LinearTerms:
    """The terms of a linear model. Field names are member names of `linear.npz`.

    A term is one `column`, clipped to `low` and `high`, with the fill value `stand_in` where it is missing,
    minus `centre`. Clipping limits the effect of outliers, and a `low` in mid-range makes a spline knot.
    Bounds of 0 with a fill value of 1 make a missing-value indicator.
    """

    column: IntArray
    low: Matrix
    high: Matrix
    stand_in: Matrix
    centre: Matrix

    def transform(self, x: Matrix) -> Matrix:
        """Return the value of each term for each row of `x`."""
        values = np.take(x, self.column, axis=1)
        np.clip(values, self.low, self.high, out=values)
        np.copyto(values, self.stand_in, where=np.isnan(values))
        values -= self.centre
        return values


@dataclass
class LinearPredictor(Predictor):
    """Logistic regression with one weight per term."""

    kind = "linear"
    terms: LinearTerms
    weights: FloatArray
    intercept: float

    def predict_log_odds(self, x: Matrix) -> FloatArray:
        return np.asarray(np.einsum("rt,t->r", self.terms.transform(x), self.weights) + self.intercept)

    def explain(self, x: Matrix) -> FloatArray:
        effects = np.zeros(x.shape)
        np.add.at(effects.T, self.terms.column, (self.terms.transform(x) * self.weights).T)
        return effects

    def write(self, directory: Path) -> None:
        np.savez(directory / "linear.npz", weights=self.weights, intercept=self.intercept, **vars(self.terms))

    @classmethod
    def read(cls, directory: Path) -> Self:
        with np.load(directory / "linear.npz", allow_pickle=False) as archive:
            arrays = dict(archive)
        weights, intercept = arrays.pop("weights"), float(arrays.pop("intercept"))
        return cls(LinearTerms(**arrays), weights, intercept)
