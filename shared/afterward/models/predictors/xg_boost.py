"""XGBoost, stored in its own binary JSON."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from afterward.models.arrays import FloatArray, Matrix
from afterward.models.predictors.base import Predictor
from afterward.models.predictors.openmp_import import import_openmp_library


@dataclass
class XgBoost(Predictor):
    kind = "xgboost"
    booster: Any

    def __post_init__(self) -> None:
        self.booster.set_param({"nthread": 1})

    def predict_log_odds(self, x: Matrix) -> FloatArray:
        return np.asarray(self.booster.inplace_predict(x, predict_type="margin"), dtype=np.float64)

    def explain(self, x: Matrix) -> FloatArray:
        rows = import_openmp_library("xgboost").DMatrix(x, nthread=1)
        return np.asarray(self.booster.predict(rows, pred_contribs=True)[:, :-1], dtype=np.float64)

    def write(self, directory: Path) -> None:
        (directory / "xgboost.ubj").write_bytes(self.booster.save_raw("ubj"))

    @classmethod
    def read(cls, directory: Path) -> Self:
        model_bytes = bytearray((directory / "xgboost.ubj").read_bytes())
        return cls(import_openmp_library("xgboost").Booster(model_file=model_bytes))
