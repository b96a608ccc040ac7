"""LightGBM, stored in its own text format."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from afterward.models.arrays import FloatArray, Matrix
from afterward.models.predictors.base import Predictor
from afterward.models.predictors.openmp_import import import_openmp_library


@dataclass
class LightGbm(Predictor):
    kind = "lightgbm"
    booster: Any

    def predict_log_odds(self, x: Matrix) -> FloatArray:
        return np.asarray(self.booster.predict(x, raw_score=True, num_threads=1))

    def explain(self, x: Matrix) -> FloatArray:
        return np.asarray(self.booster.predict(x, pred_contrib=True, num_threads=1)[:, :-1])

    def write(self, directory: Path) -> None:
        (directory / "lightgbm.txt").write_text(self.booster.model_to_string())

    @classmethod
    def read(cls, directory: Path) -> Self:
        return cls(
            import_openmp_library("lightgbm").Booster(model_str=(directory / "lightgbm.txt").read_text())
        )
