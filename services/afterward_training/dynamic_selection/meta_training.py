"""Fitting of the meta-classifier, with a grid search over its algorithm, region size and tie margin."""

from dataclasses import dataclass, replace
from itertools import product
from math import nan

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB

from afterward.models.arrays import FloatArray, IntArray, expit
from afterward.models.dynamic_selection.competence import (
    MetaClassifier,
    MetaFeatures,
    compute_soft_vote,
    select_voters,
)
from afterward.models.dynamic_selection.regions import CompetenceRegions
from afterward.models.predictors.dynamic_selection import DynamicSelection
from afterward_training import metrics
from afterward_training.dynamic_selection.pool_fitting import FittedPool
from afterward_training.modeling.calibration import apply_calibration, fit_calibration
from afterward_training.modeling.cross_validation import make_patient_folds


@dataclass(frozen=True, kw_only=True)
class MetaClassifierGrid:
    """The hyperparameter values to search. `ties` holds tie margins; see `select_voters`."""

    neighbours: tuple[int, ...] = (7, 15, 31)
    naive_bayes: tuple[bool, ...] = (False, True)
    """False is logistic regression."""
    ties: tuple[float, ...] = (0.0, 0.02, 0.05, 0.1, 0.2)
    with_f6: bool = True
    balanced: bool = True
    """Weight both classes equally. Otherwise a member that always predicts negative seems most competent."""
    max_pairs: int = 30_000
    """The maximum number of (row, member) training pairs, which is ample for fewer than 100 weights."""


FIXED = MetaClassifierGrid(neighbours=(15,), naive_bayes=(False,), ties=(0.05,))
PLAIN = MetaClassifierGrid(neighbours=(7,), naive_bayes=(True,), ties=(nan,), with_f6=False, balanced=False)
"""META-DES as it was published."""


def fit_dynamic_selection(
    fitted_pool: FittedPool, grid: MetaClassifierGrid, seed: int = 0
) -> DynamicSelection:
    """Fit a meta-classifier for `fitted_pool`, with the setting in `grid` that has the lowest log loss."""
    with_f6 = grid.with_f6 and len(fitted_pool.embedder.diagnoses) > 0
    neighbour_counts = sorted(
        {min(count, _get_max_neighbour_count(fitted_pool, with_f6)) for count in grid.neighbours}
    )
    largest_regions = fitted_pool.reference_set.find_regions(
        fitted_pool.reference_set.embeddings, neighbour_counts[-1], with_f6, fitted_pool.patient
    )
    training_sets = [
        _MetaTrainingSet(fitted_pool, largest_regions.truncate(count, with_f6), naive_bayes, grid, seed)
        for count, naive_bayes in product(neighbour_counts, grid.naive_bayes)
    ]
    best, tie_margin = training_sets[0], grid.ties[0]
    if len(training_sets) * len(grid.ties) > 1:
        losses = np.array([training_set.compute_losses(grid.ties) for training_set in training_sets])
        set_index, tie_index = divmod(int(losses.argmin()), len(grid.ties))
        best, tie_margin = training_sets[set_index], grid.ties[tie_index]
    meta_classifier = replace(best.fit_meta_classifier(np.arange(len(fitted_pool.patient))), tie=tie_margin)
    return DynamicSelection(
        fitted_pool.pool, fitted_pool.embedder, fitted_pool.reference_set, meta_classifier
    )


def _get_max_neighbour_count(fitted_pool: FittedPool, with_f6: bool) -> int:
    """Return the largest neighbour count that other patients' rows can supply for every reference row."""
    groups = (
        [fitted_pool.patient[fitted_pool.reference_set.label == outcome] for outcome in (0, 1)]
        if with_f6
        else [fitted_pool.patient]
    )
    return max(1, min(len(group) - int(np.bincount(group).max()) for group in groups))


class _MetaTrainingSet:
    """The reference rows' meta-features under one grid setting, labelled by each member's correctness."""

    def __init__(
        self,
        fitted_pool: FittedPool,
        regions: CompetenceRegions,
        naive_bayes: bool,
        grid: MetaClassifierGrid,
        seed: int,
    ) -> None:
        self._fitted_pool, self._regions, self._naive_bayes, self._seed = (
            fitted_pool,
            regions,
            naive_bayes,
            seed,
        )
        self._features = MetaFeatures(fitted_pool.reference_set, naive_bayes)
        self._max_pairs, label = grid.max_pairs, fitted_pool.reference_set.label
        self._weight = (
            (0.5 * len(label) / np.bincount(label))[label] if grid.balanced else np.ones(len(label))
        )

    def fit_meta_classifier(self, row_indices: IntArray) -> MetaClassifier:
        """Fit a meta-classifier on the reference rows `row_indices`, each paired with its eligible
        members.
        """
        fitted_pool = self._fitted_pool
        row, member = np.nonzero(fitted_pool.eligible[row_indices])
        sampled = np.sort(np.random.default_rng(self._seed).permutation(len(row))[: self._max_pairs])
        pairs = row_indices[row[sampled]], member[sampled]
        x = np.column_stack(
            [
                values[pairs]
                for values in self._features.iter_features(fitted_pool.reference_set.support, self._regions)
            ]
        )
        is_correct, weight = self._features.is_correct[pairs], self._weight[pairs[0]]
        if is_correct.all() or not is_correct.any():
            weights, intercept = np.zeros(x.shape[1]), 0.0
        elif self._naive_bayes:
            bayes = MultinomialNB().fit(x.astype(np.float64), is_correct, sample_weight=weight)
            weights, intercept = (
                np.diff(bayes.feature_log_prob_, axis=0)[0],
                np.diff(bayes.class_log_prior_)[0],
            )
        else:
            logistic = LogisticRegression(alpha=10, solver="newton-cholesky").fit(
                x, is_correct, sample_weight=weight
            )
            weights, intercept = logistic.coef_[0], logistic.intercept_[0]
        return MetaClassifier(
            neighbours=self._regions.by_features.shape[1],
            with_f6=bool(self._regions.by_diagnoses),
            in_tenths=self._naive_bayes,
            weights=weights.astype(np.float32),
            intercept=float(intercept),
            tie=0.0,
        )

    def compute_losses(self, tie_margins: tuple[float, ...]) -> list[float]:
        """Return the calibrated log loss for each of `tie_margins`, by two-fold cross-validation by
        patient.
        """
        fitted_pool, label = self._fitted_pool, self._fitted_pool.reference_set.label
        competence = np.empty(fitted_pool.log_odds.shape)
        for fold in make_patient_folds(label, fitted_pool.patient, 2, self._seed):
            meta_features = (
                values[fold.validation_indices]
                for values in self._features.iter_features(fitted_pool.reference_set.support, self._regions)
            )
            competence[fold.validation_indices] = self.fit_meta_classifier(
                fold.train_indices
            ).estimate_competence(meta_features)
        return [
            _compute_calibrated_log_loss(
                label,
                compute_soft_vote(
                    fitted_pool.log_odds, select_voters(competence, fitted_pool.eligible, tie_margin)
                ),
            )
            for tie_margin in tie_margins
        ]


def _compute_calibrated_log_loss(label: IntArray, log_odds: FloatArray) -> float:
    """Return the log loss of `log_odds` after calibrating them on `label`."""
    return metrics.compute_log_loss(
        label, expit(apply_calibration(fit_calibration(label, [log_odds]), log_odds))
    )
