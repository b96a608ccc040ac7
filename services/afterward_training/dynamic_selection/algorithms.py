"""The study's eleven algorithms, sized for a subgroup: complete, standardised rows and few columns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.linear_model import LogisticRegression

from afterward.models.arrays import FloatArray, IntArray, Matrix, logit
from afterward.models.predictors.base import Predictor
from afterward.models.predictors.light_gbm import LightGbm
from afterward.models.predictors.numpy_classifiers import NearestNeighboursClassifier, QuadraticClassifier
from afterward.models.predictors.openmp_import import import_openmp_library
from afterward.models.predictors.xg_boost import XgBoost
from afterward_training.dynamic_selection.tree_export import (
    flatten_ada_boost,
    flatten_forest,
    flatten_gradient_boosting,
)

_RIDGE = 0.1
"""Added to each variance, so that a flag which is constant in one class does not decide everything."""


@dataclass(frozen=True)
class TrainingSample:
    """The training data and hyperparameters for one pool member. `trees` is the ensemble size."""

    x: Matrix
    label: IntArray
    trees: int
    seed: int

    @property
    def min_leaf_rows(self) -> int:
        return max(5, len(self.label) // 50)

    @property
    def learning_rate(self) -> float:
        """The boosting learning rate, which is higher for fewer trees so that the total step is the same."""
        return min(0.5, 4 / self.trees)

    @property
    def base_log_odds(self) -> float:
        return float(logit(np.asarray((self.label.sum() + 0.5) / (len(self.label) + 1))))


def fit_constant(sample: TrainingSample) -> Predictor:
    """Return a predictor that gives every row the smoothed base rate of `sample`."""
    width = sample.x.shape[1]
    return QuadraticClassifier(np.zeros((width, width)), np.zeros(width), sample.base_log_odds)


def _fit_gaussian(
    sample: TrainingSample, choose_covariance: Callable[[FloatArray, FloatArray], FloatArray]
) -> Predictor:
    """Fit a Bayes classifier with a normal distribution for each class.

    `choose_covariance(class_covariance, pooled_covariance)` returns the covariance to use for a class.
    """
    classes = [sample.x[sample.label == outcome].astype(np.float64) for outcome in (0, 1)]
    covariances = [np.atleast_2d(np.cov(rows, rowvar=False, bias=True)) for rows in classes]
    pooled = np.average(covariances, axis=0, weights=[len(rows) for rows in classes])
    terms = []
    for rows, covariance in zip(classes, covariances, strict=True):
        precision = np.linalg.inv(choose_covariance(covariance, pooled) + _RIDGE * np.eye(len(pooled)))
        mean = rows.mean(axis=0)
        intercept = np.log(len(rows)) + (np.linalg.slogdet(precision)[1] - mean @ precision @ mean) / 2
        terms.append((-precision / 2, precision @ mean, intercept))
    return QuadraticClassifier(*(positive - negative for negative, positive in zip(*terms, strict=True)))


def _fit_logistic_regression(sample: TrainingSample) -> Predictor:
    fitted = LogisticRegression(alpha=10).fit(sample.x.astype(np.float64), sample.label)
    width = sample.x.shape[1]
    return QuadraticClassifier(np.zeros((width, width)), fitted.coef_[0], float(fitted.intercept_[0]))


def _fit_nearest_neighbours(sample: TrainingSample) -> Predictor:
    return NearestNeighboursClassifier(
        sample.x, sample.label, min(len(sample.x), round(1.5 * len(sample.x) ** 0.5))
    )


def _fit_forest(forest_type: Any, sample: TrainingSample) -> Predictor:
    forest = forest_type(
        sample.trees, max_depth=5, min_samples_leaf=sample.min_leaf_rows, random_state=sample.seed
    )
    return flatten_forest(forest.fit(sample.x, sample.label))


def _fit_ada_boost(sample: TrainingSample) -> Predictor:
    boosted = ensemble.AdaBoostClassifier(n_estimators=sample.trees, random_state=sample.seed)
    try:
        boosted.fit(sample.x, sample.label)
    except ValueError:  # The first stump was no better than chance.
        return fit_constant(sample)
    return flatten_ada_boost(boosted)


def _fit_gradient_boosting(sample: TrainingSample) -> Predictor:
    boosted = ensemble.GradientBoostingClassifier(
        n_estimators=sample.trees,
        learning_rate=sample.learning_rate,
        max_depth=2,
        max_features=0.5,
        min_samples_leaf=sample.min_leaf_rows,
        random_state=sample.seed,
    )
    return flatten_gradient_boosting(boosted.fit(sample.x, sample.label))


def _fit_light_gbm(sample: TrainingSample) -> Predictor:
    lightgbm = import_openmp_library("lightgbm")
    parameters = {
        "objective": "binary",
        "num_leaves": 4,
        "eta": sample.learning_rate,
        "min_data_in_leaf": sample.min_leaf_rows,
    }
    parameters |= {"lambda_l2": 5, "max_bin": 31, "seed": sample.seed, "num_threads": 1, "verbose": -1}
    dataset = lightgbm.Dataset(sample.x, sample.label, params={"feature_pre_filter": False})
    return LightGbm(lightgbm.train(parameters | {"force_col_wise": True}, dataset, sample.trees))


def _fit_xg_boost(sample: TrainingSample) -> Predictor:
    xgboost = import_openmp_library("xgboost")
    parameters = {
        "objective": "binary:logistic",
        "max_depth": 2,
        "eta": sample.learning_rate,
        "min_child_weight": 2,
    }
    parameters |= {"lambda": 5, "max_bin": 32, "seed": sample.seed, "nthread": 1}
    return XgBoost(
        xgboost.train(parameters, xgboost.DMatrix(sample.x, sample.label, nthread=1), sample.trees)
    )


def _fit_naive_bayes(sample: TrainingSample) -> Predictor:
    return _fit_gaussian(sample, lambda covariance, pooled: np.diag(np.diag(covariance)))


def _fit_linear_discriminant(sample: TrainingSample) -> Predictor:
    return _fit_gaussian(sample, lambda covariance, pooled: pooled)


def _fit_quadratic_discriminant(sample: TrainingSample) -> Predictor:
    """Fit QDA, with each class's covariance shrunk halfway to the pooled covariance."""
    return _fit_gaussian(sample, lambda covariance, pooled: (covariance + pooled) / 2)


ALGORITHMS: frozendict[str, Callable[[TrainingSample], Predictor]] = frozendict(
    {
        "naive Bayes": _fit_naive_bayes,
        "k-nearest neighbours": _fit_nearest_neighbours,
        "logistic regression": _fit_logistic_regression,
        "linear discriminant analysis": _fit_linear_discriminant,
        "quadratic discriminant analysis": _fit_quadratic_discriminant,
        "random forest": lambda sample: _fit_forest(ensemble.RandomForestClassifier, sample),
        "extra trees": lambda sample: _fit_forest(ensemble.ExtraTreesClassifier, sample),
        "AdaBoost": _fit_ada_boost,
        "gradient boosting": _fit_gradient_boosting,
        "LightGBM": _fit_light_gbm,
        "XGBoost": _fit_xg_boost,
    }
)
