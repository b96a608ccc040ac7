"""Feature selection by SHAP ranking, pruning of correlated columns and recursive elimination."""

from collections.abc import Sequence
from functools import partial
from hashlib import blake2b

import numpy as np

from afterward_training.dataset import Dataset
from afterward_training.modeling.algorithm import Algorithm, ColumnSelector, Hyperparameters
from afterward_training.modeling.filters import select_uncorrelated_columns
from afterward_training.modeling.hyperparameter_search import (
    TuningResult,
    search_coordinates,
    tune_hyperparameters,
)
from afterward_training.recipe_types import Folds, TrainingContext

_MAX_SHAP_ROWS = 150
_MIN_COLUMNS = 4


class FeatureEliminator:
    """Recursive feature elimination that ranks columns separately for each set of training rows.

    Columns selected once on all training rows would leak every fold's labels. With hundreds of columns, that
    biases cross-validation enough to distort both model selection and calibration.
    """

    def __init__(
        self,
        algorithm: Algorithm,
        hyperparameters: Hyperparameters,
        initial_columns: Sequence[int],
        seed: int,
    ) -> None:
        self._algorithm, self._hyperparameters, self._initial_columns, self._seed = (
            algorithm,
            hyperparameters,
            list(initial_columns),
            seed,
        )
        self._round_cache: dict[bytes, list[list[int]]] = {}

    def make_selector(self, round_count: int) -> ColumnSelector:
        """Return a selector of the columns that remain after `round_count` elimination rounds.

        Round 1 drops unused and correlated columns. Each later round drops the less important half.
        """
        return partial(self._select_columns, round_count)

    def _select_columns(self, round_count: int, dataset: Dataset) -> list[int]:
        """Return the columns after `round_count` rounds on `dataset`, caching each round's result."""
        columns_by_round = self._round_cache.setdefault(
            blake2b(dataset.row_indices.tobytes()).digest(), [self._initial_columns]
        )
        while len(columns_by_round) <= round_count:
            ranked = self._rank_columns(dataset, columns_by_round[-1])
            halved = ranked[: max(_MIN_COLUMNS, len(ranked) // 2)]
            columns_by_round.append(
                sorted(select_uncorrelated_columns(dataset, ranked) if len(columns_by_round) == 1 else halved)
            )
        return columns_by_round[round_count]

    def _rank_columns(self, dataset: Dataset, columns: list[int]) -> list[int]:
        """Return the `columns` with nonzero SHAP importance, highest first, or all if there are none."""
        x = dataset.x[:, columns]
        predictor = self._algorithm.train(x, dataset.label, self._hyperparameters, self._seed)
        importance = np.abs(predictor.explain(x[:: 1 + len(x) // _MAX_SHAP_ROWS])).mean(axis=0)
        return [
            columns[index] for index in np.argsort(-importance, kind="stable") if importance[index] > 0
        ] or columns


def eliminate_features(
    context: TrainingContext,
    algorithm: Algorithm,
    hyperparameters: Hyperparameters,
    initial_columns: Sequence[int],
    folds: Folds,
    max_rounds: int,
) -> tuple[ColumnSelector, TuningResult]:
    """Run elimination rounds until the cross-validation loss stops improving, or for `max_rounds`.

    Returns the best round's column selector and its cross-validation result.
    """
    eliminator = FeatureEliminator(algorithm, hyperparameters, initial_columns, context.options.seed)
    best: tuple[ColumnSelector, TuningResult] | None = None
    for round_count in context.progress.track(
        range(1, max_rounds + 1), f"Choosing features: {algorithm.title}"
    ):
        columns = eliminator.make_selector(round_count)
        tuned = tune_hyperparameters(
            context.disable_progress(),
            algorithm,
            folds,
            search_coordinates,
            1,
            columns=columns,
            start=hyperparameters,
        )
        if best and tuned.loss >= best[1].loss:
            break
        best = columns, tuned
    assert best
    return best
