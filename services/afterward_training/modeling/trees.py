"""Tree ensemble algorithms. Depth is bounded, because the cost of SHAP at serving time grows with it."""

from functools import partial

import numpy as np

from afterward.models.arrays import IntArray, Matrix
from afterward.models.predictors.light_gbm import LightGbm
from afterward.models.predictors.openmp_import import import_openmp_library
from afterward.models.predictors.trees import Trees
from afterward.models.predictors.xg_boost import XgBoost
from afterward_training.dataset import compute_quantiles
from afterward_training.modeling.algorithm import Algorithm, Hyperparameters
from afterward_training.modeling.parallelism import choose_thread_count

_MAX_ROWS_PER_TREE = 5_000
_BIN_COUNT = 31


def _get_min_leaf_rows(hyperparameters: Hyperparameters, row_count: int) -> int:
    """Return the minimum rows per leaf: the `leaf_rows` hyperparameter, reduced for a small dataset."""
    return max(3, min(int(hyperparameters["leaf_rows"]), row_count // 10))


def _train_forest(
    class_name: str, x: Matrix, label: IntArray, hyperparameters: Hyperparameters, seed: int
) -> Trees:
    """Fit the `sklearn.ensemble` forest named `class_name`, imputing missing values with medians."""
    ensemble = import_openmp_library("sklearn.ensemble")
    medians = compute_quantiles(x, [0.5])[0]
    sample_size = min(_MAX_ROWS_PER_TREE, round(0.7 * len(x)))
    forest = getattr(ensemble, class_name)(
        n_estimators=int(hyperparameters["trees"]),
        max_depth=int(hyperparameters["depth"]),
        min_samples_leaf=_get_min_leaf_rows(hyperparameters, sample_size),
        max_features=min(x.shape[1], max(1, round(hyperparameters["breadth"] * x.shape[1] ** 0.5))),
        bootstrap=True,
        max_samples=sample_size,
        random_state=seed,
        n_jobs=choose_thread_count(len(x)),
    ).fit(np.where(np.isnan(x), medians, x), label)
    return Trees.from_estimator(forest, medians)


def _train_hist_boosting(x: Matrix, label: IntArray, hyperparameters: Hyperparameters, seed: int) -> Trees:
    ensemble = import_openmp_library("sklearn.ensemble")
    # The estimator cannot bin a column whose values are all missing.
    fill_values = np.where(np.isnan(x).all(axis=0), 0, np.nan).astype(np.float32)
    boosting = ensemble.HistGradientBoostingClassifier(
        max_iter=int(hyperparameters["trees"]),
        learning_rate=hyperparameters["rate"],
        max_depth=int(hyperparameters["depth"]),
        min_samples_leaf=_get_min_leaf_rows(hyperparameters, len(x)),
        l2_regularization=hyperparameters["ridge"],
        max_features=hyperparameters["column_share"],
        max_bins=_BIN_COUNT,
        early_stopping=False,
        random_state=seed,
    ).fit(np.where(np.isnan(x), fill_values, x), label)
    return Trees.from_estimator(boosting, fill_values)


def _build_boosting_parameters(
    hyperparameters: Hyperparameters, row_count: int, seed: int
) -> dict[str, float]:
    """Return the training parameters that LightGBM and XGBoost share, under names that both accept."""
    return {
        "eta": hyperparameters["rate"],
        "max_depth": int(hyperparameters["depth"]),
        "lambda": hyperparameters["ridge"],
        "colsample_bytree": hyperparameters["column_share"],
        "subsample": 0.7,
        "seed": seed,
        "nthread": choose_thread_count(row_count),
    }


def _train_lightgbm(x: Matrix, label: IntArray, hyperparameters: Hyperparameters, seed: int) -> LightGbm:
    lightgbm = import_openmp_library("lightgbm")
    parameters = _build_boosting_parameters(hyperparameters, len(x), seed) | {
        "objective": "binary",
        "num_leaves": 2 ** int(hyperparameters["depth"]),
        "min_data_in_leaf": _get_min_leaf_rows(hyperparameters, len(x)),
        "bagging_freq": 1,
        "max_bin": _BIN_COUNT,
        "feature_pre_filter": False,
        "deterministic": True,
        "force_col_wise": True,
        "verbosity": -1,
    }
    return LightGbm(lightgbm.train(parameters, lightgbm.Dataset(x, label), int(hyperparameters["trees"])))


def _train_xgboost(x: Matrix, label: IntArray, hyperparameters: Hyperparameters, seed: int) -> XgBoost:
    xgboost = import_openmp_library("xgboost")
    parameters = _build_boosting_parameters(hyperparameters, len(x), seed) | {
        "objective": "binary:logistic",
        "min_child_weight": _get_min_leaf_rows(hyperparameters, len(x)) * label.var(),
        "max_bin": 2 * _BIN_COUNT,
    }
    matrix = xgboost.QuantileDMatrix(x, label, max_bin=2 * _BIN_COUNT, nthread=choose_thread_count(len(x)))
    return XgBoost(xgboost.train(parameters, matrix, int(hyperparameters["trees"])))


_FOREST_SPACE = {"leaf_rows": (5, 10, 20, 40), "depth": (4, 6, 8, 10), "breadth": (0.5, 1, 1.5, 2)}
_FOREST_START = {"leaf_rows": 10, "depth": 8, "breadth": 1.5, "trees": 60}
_BOOSTING_SPACE = {
    "rate": (0.015, 0.025, 0.04, 0.06, 0.1, 0.15),
    "depth": (1, 2, 3, 4, 6),
    "leaf_rows": (10, 20, 40, 80, 160),
    "column_share": (0.15, 0.3, 0.5, 0.8),
    "ridge": (1, 10, 50),
}
_BOOSTING_START = {"rate": 0.04, "depth": 3, "leaf_rows": 40, "column_share": 0.3, "ridge": 10, "trees": 120}

RANDOM_FOREST = Algorithm(
    name="random-forest",
    title="Random forest",
    space=_FOREST_SPACE,
    start=_FOREST_START,
    train=partial(_train_forest, "RandomForestClassifier"),
)
EXTRA_TREES = Algorithm(
    name="extra-trees",
    title="Extra trees",
    space=_FOREST_SPACE | {"breadth": (1, 1.5, 2, 3)},
    start=_FOREST_START | {"breadth": 2},
    train=partial(_train_forest, "ExtraTreesClassifier"),
)
HIST_BOOSTING = Algorithm(
    name="hist-boosting",
    title="Histogram gradient boosting",
    space=_BOOSTING_SPACE | {"rate": (0.04, 0.06, 0.1, 0.15, 0.25), "depth": (1, 2, 3, 4)},
    start=_BOOSTING_START | {"rate": 0.1, "trees": 40},
    train=_train_hist_boosting,
)
LIGHTGBM = Algorithm(
    name="lightgbm",
    title="Gradient boosting (LightGBM)",
    space=_BOOSTING_SPACE,
    start=_BOOSTING_START | {"depth": 2, "leaf_rows": 20, "column_share": 0.5},
    train=_train_lightgbm,
)
XGBOOST = Algorithm(
    name="xgboost",
    title="Gradient boosting (XGBoost)",
    space=_BOOSTING_SPACE,
    start=_BOOSTING_START,
    train=_train_xgboost,
)
