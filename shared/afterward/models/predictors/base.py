"""The interface of fitted predictors, and their storage."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import ClassVar, Self

from afterward.errors import UserError
from afterward.models.arrays import FloatArray, IntArray, Matrix

KINDS = frozendict(
    {
        "blend": "afterward.models.predictors.composite:Blend",
        "by-cancer": "afterward.models.predictors.cancer_router:CancerRouter",
        "dynamic-selection": "afterward.models.predictors.dynamic_selection:DynamicSelection",
        "flat-trees": "afterward.models.predictors.numpy_classifiers:FlatTrees",
        "lightgbm": "afterward.models.predictors.light_gbm:LightGbm",
        "linear": "afterward.models.predictors.linear:LinearPredictor",
        "nearest-rows": "afterward.models.predictors.numpy_classifiers:NearestNeighboursClassifier",
        "quadratic": "afterward.models.predictors.numpy_classifiers:QuadraticClassifier",
        "subset": "afterward.models.predictors.composite:ColumnSubset",
        "tree-arrays": "afterward.models.predictors.trees:Trees",
        "trees": "afterward.models.predictors.skops_trees:SkopsTrees",
        "xgboost": "afterward.models.predictors.xg_boost:XgBoost",
    }
)
"""The class of each kind that a stored model may name. Its module is imported only when it is loaded."""


@dataclass(frozen=True)
class BatchPrediction:
    """A predictor's output for a batch of rows, with SHAP values computed on request."""

    log_odds: FloatArray
    notes: list[tuple[str, ...]]
    explain_rows: Callable[[IntArray], FloatArray]
    """Returns the SHAP values of the rows with the given indices."""


class Predictor(ABC):
    """A fitted binary classifier over an encoded matrix."""

    kind: ClassVar[str]
    """Its key in `KINDS`."""

    @abstractmethod
    def predict_log_odds(self, x: Matrix) -> FloatArray:
        """Return uncalibrated log-odds for each row of `x`, independently of the other rows."""

    @abstractmethod
    def explain(self, x: Matrix) -> FloatArray:
        """Return SHAP values in log-odds, with the shape of `x`."""

    def get_notes(self, x: Matrix) -> list[tuple[str, ...]]:
        """Return the sentences to show with the assessment of each row of `x`."""
        return [()] * len(x)

    def predict_batch(self, x: Matrix) -> BatchPrediction:
        """Return the log-odds, notes and explainer for `x`. Override this if the three share work."""
        return BatchPrediction(
            self.predict_log_odds(x), self.get_notes(x), lambda row_indices: self.explain(x[row_indices])
        )

    @abstractmethod
    def write(self, directory: Path) -> None:
        """Write this predictor's files to the existing `directory`."""

    @classmethod
    @abstractmethod
    def read(cls, directory: Path) -> Self:
        """Read a predictor that `write` stored in `directory`."""


def save_predictor(predictor: Predictor, directory: Path) -> None:
    """Create `directory`, and store `predictor` in it together with its kind."""
    directory.mkdir()
    (directory / "kind").write_text(predictor.kind)
    predictor.write(directory)


def load_predictor(directory: Path) -> Predictor:
    """Load the predictor stored in `directory`. Raises `UserError` if its kind is unknown or it is
    unreadable.
    """
    kind = (directory / "kind").read_text()
    if kind not in KINDS:
        raise UserError(f"{directory} holds a model of kind '{kind}', which needs a newer Afterward.")
    module_name, class_name = KINDS[kind].split(":")
    try:
        predictor: Predictor = getattr(import_module(module_name), class_name).read(directory)
    except UserError:
        raise
    except Exception as error:  # Each library raises its own types.
        raise UserError(
            f"The '{kind}' predictor in {directory} cannot be loaded ({type(error).__name__}). "
            "Roll back, or train again."
        ) from error
    return predictor
