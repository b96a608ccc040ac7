"""Fitting of the classifier pool, with out-of-fold predictions for its training rows.

The pool is fitted, feature selection included, once per inner fold and then on all rows. Every row can thus
train the meta-classifier, whereas a single split would leave half of a small cohort for each stage.
"""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from sklearn import config_context

from afterward.models.arrays import BoolArray, FloatArray, IntArray, logit
from afterward.models.dynamic_selection.imputation import Imputer
from afterward.models.dynamic_selection.pool import ClassifierPool, PoolMember, SubgroupPerformance
from afterward.models.dynamic_selection.regions import ReferenceSet
from afterward.models.dynamic_selection.rules import SubgroupRule
from afterward.models.predictors.dynamic_selection import Embedder
from afterward_training import metrics
from afterward_training.dataset import Dataset
from afterward_training.dynamic_selection.algorithms import ALGORITHMS, TrainingSample, fit_constant
from afterward_training.dynamic_selection.feature_selection import select_columns
from afterward_training.dynamic_selection.identifiers import mask_identifier_columns
from afterward_training.dynamic_selection.subgroup_discovery import mine_rules
from afterward_training.modeling.calibration import apply_calibration, fit_calibration
from afterward_training.modeling.cross_validation import make_patient_folds

MAX_TRAINING_ROWS = 5_000
"""A larger cohort is sampled, since neighbour search takes quadratic time."""
_MIN_ROWS_PER_CLASS = 3


@dataclass(frozen=True, kw_only=True)
class PoolConfig:
    """The pool's hyperparameters.

    `diagnoses` maps column indices to labels, `rules` is the maximum number of subgroups, and `trees` is the
    size of each tree ensemble.
    """

    diagnoses: dict[int, str]
    seed: int = 0
    rules: int = 12
    trees: int = 30
    inner_folds: int = 3
    bags: int = 0
    """For plain META-DES: the number of bootstrap samples to use instead of subgroups."""


@dataclass(frozen=True)
class FittedPool:
    """A fitted pool, with the out-of-fold data needed to train a meta-classifier for it."""

    pool: ClassifierPool
    embedder: Embedder
    reference_set: ReferenceSet
    log_odds: FloatArray
    """Calibrated out-of-fold log-odds. Reference rows by members, as is `eligible`."""
    eligible: BoolArray
    patient: IntArray
    """The patient id of each reference row. It is never stored with the model."""


def fit_pool(dataset: Dataset, config: PoolConfig) -> FittedPool:
    """Discover subgroups in `dataset`, fit every algorithm on each, and calibrate the members out of fold."""
    shuffled = np.random.default_rng(config.seed).permutation(len(dataset))
    dataset = mask_identifier_columns(dataset.take(shuffled[:MAX_TRAINING_ROWS]))
    rules = [SubgroupRule()] * config.bags or [
        SubgroupRule(),
        *mine_rules(dataset.x, dataset.label, dataset.is_flag, config.diagnoses, config.rules),
    ]
    out_of_fold = np.empty((len(dataset), len(rules) * len(ALGORITHMS)))
    for fold in make_patient_folds(dataset.label, dataset.patient, config.inner_folds, config.seed):
        fold_pool = _fit_members(dataset.take(fold.train_indices), rules, config)
        out_of_fold[fold.validation_indices] = fold_pool.predict_log_odds(
            fold_pool.imputer.impute(dataset.x[fold.validation_indices])
        )

    pool = _fit_members(dataset, rules, config)
    eligible = pool.get_eligibility_mask(dataset.x)
    for index, member in enumerate(pool.members):
        label, member_log_odds = dataset.label[eligible[:, index]], out_of_fold[eligible[:, index], index]
        calibration = fit_calibration(label, [member_log_odds])
        performance = SubgroupPerformance(
            len(label), int(label.sum()), metrics.compute_auc(label, member_log_odds)
        )
        pool.members[index] = replace(member, calibration=calibration, record=performance)
        out_of_fold[:, index] = apply_calibration(calibration, out_of_fold[:, index])

    base_log_odds = float(logit(np.asarray(dataset.label.mean())))
    embedder = Embedder(
        np.array(pool.members[0].columns), np.array(list(config.diagnoses), dtype=np.int64), base_log_odds
    )
    embeddings = embedder.compute_embeddings(dataset.x, pool.imputer.impute(dataset.x), out_of_fold)
    reference_set = ReferenceSet(embeddings.features, embeddings.diagnoses, embeddings.support, dataset.label)
    return FittedPool(pool, embedder, reference_set, out_of_fold, eligible, dataset.patient)


def _fit_members(dataset: Dataset, rules: list[SubgroupRule], config: PoolConfig) -> ClassifierPool:
    """Select columns for each of `rules`, and fit one uncalibrated member per rule and algorithm."""
    x, label, rng = dataset.x, dataset.label, np.random.default_rng(config.seed)
    subsets = [
        rng.integers(len(x), size=len(x)) if config.bags else np.flatnonzero(rule.match_rows(x))
        for rule in rules
    ]
    cohort_columns = select_columns(x, label, dataset.is_flag)
    columns_by_rule = [
        select_columns(x[rows], label[rows], dataset.is_flag, cohort_columns)
        if rule.conditions and _has_both_classes(label[rows])
        else cohort_columns
        for rule, rows in zip(rules, subsets, strict=True)
    ]
    pool = ClassifierPool(Imputer.fit(x, np.unique(np.concatenate(columns_by_rule))), [], [])
    z = pool.imputer.impute(x)
    for rule, rows, columns in zip(rules, subsets, columns_by_rule, strict=True):
        imputer_columns = np.searchsorted(pool.imputer.columns, columns)
        sample = TrainingSample(z[np.ix_(rows, imputer_columns)], label[rows], config.trees, config.seed)
        for name, fit in ALGORITHMS.items():
            pool.members.append(PoolMember(name, rule, tuple(imputer_columns.tolist())))
            # On fits this small, scikit-learn's input validation takes longer than fitting.
            with config_context(assume_finite=True, skip_parameter_validation=True):
                pool.predictors.append(
                    fit(sample) if _has_both_classes(sample.label) else fit_constant(sample)
                )
    return pool


def _has_both_classes(label: IntArray) -> bool:
    """Return whether `label` has enough rows of both classes to fit a classifier.

    An inner fold can hold out nearly all of a subgroup's events, if they belong to one patient.
    """
    return bool(_MIN_ROWS_PER_CLASS <= label.sum() <= len(label) - _MIN_ROWS_PER_CLASS)
