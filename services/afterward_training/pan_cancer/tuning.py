"""The mortality study's column filters and hyperparameter search."""

from dataclasses import replace

import numpy as np

from afterward.models.arrays import IntArray
from afterward_training.dataset import Dataset
from afterward_training.modeling.algorithm import Algorithm
from afterward_training.modeling.cross_validation import cross_validate
from afterward_training.modeling.filters import select_informative_columns, select_uncorrelated_columns
from afterward_training.modeling.hyperparameter_search import (
    Searcher,
    TuningResult,
    search_with_tpe,
    tune_hyperparameters,
)
from afterward_training.modeling.trees import XGBOOST
from afterward_training.recipe_types import Fold, Folds, Objective, TrainingContext

BOOSTING = replace(
    XGBOOST,
    space={"depth": (2, 3, 4, 5, 6), "trees": (50, 80, 120, 180), "rate": (0.02, 0.035, 0.06, 0.1, 0.15)},
    start={**XGBOOST.start, "depth": 3, "trees": 80, "rate": 0.06},
)
"""XGBoost with the three hyperparameters that the study tunes."""

SEARCH_ROWS = 30_000
"""Rows per trial. A patient's contacts are similar, so a sample ranks hyperparameters nearly as well."""


def select_usable_columns(dataset: Dataset) -> list[int]:
    """Return the indices of the columns that are neither sparse nor collinear.

    Of two correlated columns, the one with fewer missing values is kept; on a tie, the latest result.
    """
    dense_columns = select_informative_columns(
        dataset, max_missing_rate=0.8, max_flag_missing_rate=0.8, max_mode_frequency=0.995
    )
    missing_rates = np.isnan(dataset.x).mean(axis=0).round(1)
    ranked = sorted(
        dense_columns,
        key=lambda index: (missing_rates[index], not dataset.columns[index].input.endswith("_last")),
    )
    return sorted(select_uncorrelated_columns(dataset, ranked, limit=0.9))


def tune_boosting(
    context: TrainingContext,
    algorithm: Algorithm,
    folds: Folds,
    columns: list[int],
    trials: int,
    sample_size: int = SEARCH_ROWS,
) -> TuningResult:
    """Tune `algorithm` for average precision with a TPE search, on about `sample_size` rows per trial."""
    return tune_on_sample(
        context, algorithm, folds, columns, search_with_tpe, trials, sample_size, "average-precision"
    )


def tune_on_sample(
    context: TrainingContext,
    algorithm: Algorithm,
    folds: Folds,
    columns: list[int],
    searcher: Searcher,
    trials: int,
    sample_size: int = SEARCH_ROWS,
    objective: Objective = "log-loss",
) -> TuningResult:
    """Tune `algorithm` on a sample of each fold, then validate the best hyperparameters on all rows.

    Each trial fits about `sample_size` rows in total over its folds.
    """
    rng, max_fold_rows = np.random.default_rng(context.options.seed), max(sample_size // len(folds), 4000)

    def sample_indices(indices: IntArray) -> IntArray:
        return (
            indices
            if len(indices) <= max_fold_rows
            else np.sort(rng.choice(indices, max_fold_rows, replace=False))
        )

    sampled_folds = [Fold(sample_indices(fold.train_indices), fold.validation_indices) for fold in folds]
    budget = max(2, trials // 4) if context.options.quick else trials
    tuned = tune_hyperparameters(
        context, algorithm, sampled_folds, searcher, budget, objective=objective, columns=lambda _: columns
    )
    if all(len(fold.train_indices) <= max_fold_rows for fold in folds):
        return tuned
    return replace(tuned, validation=cross_validate(context, tuned.validation.candidate, [folds]))
