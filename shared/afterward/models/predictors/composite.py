"""Predictors made of other predictors."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from afterward.models.arrays import FloatArray, Matrix
from afterward.models.predictors.base import Predictor, load_predictor, save_predictor


@dataclass
class ColumnSubset(Predictor):
    """A predictor that was fitted on some of the columns."""

    kind = "subset"
    columns: list[int]
    inner: Predictor

    def predict_log_odds(self, x: Matrix) -> FloatArray:
        return self.inner.predict_log_odds(x[:, self.columns])

    def explain(self, x: Matrix) -> FloatArray:
        effects = np.zeros(x.shape)
        effects[:, self.columns] = self.inner.explain(x[:, self.columns])
        return effects

    def get_notes(self, x: Matrix) -> list[tuple[str, ...]]:
        return self.inner.get_notes(x[:, self.columns])

    def write(self, directory: Path) -> None:
        (directory / "columns.json").write_text(json.dumps(self.columns))
        save_predictor(self.inner, directory / "inner")

    @classmethod
    def read(cls, directory: Path) -> Self:
        return cls(json.loads((directory / "columns.json").read_text()), load_predictor(directory / "inner"))


@dataclass
class Blend(Predictor):
    """A weighted sum of log-odds, whose SHAP values are therefore the same sum of its members'."""

    kind = "blend"
    members: list[tuple[float, Predictor]]

    def predict_log_odds(self, x: Matrix) -> FloatArray:
        return np.asarray(sum(weight * member.predict_log_odds(x) for weight, member in self.members))

    def explain(self, x: Matrix) -> FloatArray:
        return np.asarray(sum(weight * member.explain(x) for weight, member in self.members))

    def write(self, directory: Path) -> None:
        (directory / "weights.json").write_text(json.dumps([weight for weight, _ in self.members]))
        for index, (_, member) in enumerate(self.members):
            save_predictor(member, directory / str(index))

    @classmethod
    def read(cls, directory: Path) -> Self:
        weights = json.loads((directory / "weights.json").read_text())
        return cls([(weight, load_predictor(directory / str(index))) for index, weight in enumerate(weights)])
