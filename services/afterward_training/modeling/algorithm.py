"""The description of a learning algorithm and its hyperparameter search space."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from afterward.models.arrays import IntArray, Matrix
from afterward.models.predictors.base import Predictor
from afterward.models.predictors.composite import ColumnSubset
from afterward_training.dataset import Dataset
from afterward_training.recipe_types import Candidate

type Hyperparameters = Mapping[str, float]
type SearchSpace = Mapping[str, Sequence[float]]
"""The allowed values of each hyperparameter, in ascending order."""
type ColumnSelector = Callable[[Dataset], list[int]]
"""Selects column indices from each fit's training rows, so that cross-validation covers the selection."""


@dataclass(frozen=True, kw_only=True)
class Algorithm:
    """A training function with its default hyperparameters and search space."""

    name: str
    title: str
    space: SearchSpace
    start: Hyperparameters
    """The default hyperparameters, which are also the first trial of a search."""
    train: Callable[[Matrix, IntArray, Hyperparameters, int], Predictor]
    """Called with the feature matrix, labels, hyperparameters and a seed."""
    complexity: int = 2

    def build_candidate(
        self,
        overrides: Hyperparameters | None = None,
        seed: int = 0,
        columns: ColumnSelector | None = None,
        is_study: bool = False,
    ) -> Candidate:
        """Return a candidate that trains with `overrides` applied to the default hyperparameters.

        If `columns` is provided, each fit uses only the columns that it selects.
        """
        hyperparameters = {**self.start, **(overrides or {})}

        def fit_predictor(dataset: Dataset) -> Predictor:
            if columns is None:
                return self.train(dataset.x, dataset.label, hyperparameters, seed)
            column_indices = columns(dataset)
            return ColumnSubset(
                column_indices, self.train(dataset.x[:, column_indices], dataset.label, hyperparameters, seed)
            )

        return Candidate(
            name=self.name, title=self.title, fit=fit_predictor, complexity=self.complexity, is_study=is_study
        )
