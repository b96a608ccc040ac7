"""Compare Afterward's dynamic selection with DESlib's META-DES on the same pool, reference and test sets.

DESlib is not a dependency of the project, so `make bench-deslib` installs it in a separate directory.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace
from time import process_time

import numpy as np
from deslib.des import METADES
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import validate_data

from afterward.models.arrays import BoolArray, FloatArray, IntArray, Matrix, expit
from afterward.models.dynamic_selection.competence import select_voters
from afterward.models.dynamic_selection.pool import ClassifierPool
from afterward.models.dynamic_selection.regions import ReferenceSet
from afterward.models.predictors.dynamic_selection import DynamicSelection
from afterward_training.dynamic_selection.meta_training import PLAIN, fit_dynamic_selection
from afterward_training.dynamic_selection.pool_fitting import FittedPool, PoolConfig, fit_pool
from afterward_training.metrics import compute_auc
from afterward_training.modeling.parallelism import use_one_thread
from benchmarks.accuracy.subgroup_cohort import (
    SEEDS,
    TRAINING_STAY_COUNT,
    simulate_subgroup_cohort,
    to_dataset,
)


class DeslibClassifierAdapter(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier, as DESlib requires, that wraps a fitted pool with a single member."""

    def __init__(self, pool: ClassifierPool, usual_log_odds: float) -> None:
        self.pool, self.usual_log_odds, self.classes_ = pool, usual_log_odds, np.array([0, 1])

    def fit(self, z: Matrix, label: IntArray) -> DeslibClassifierAdapter:
        return self

    def predict_proba(self, z: Matrix) -> FloatArray:
        member, predictor = self.pool.members[0], self.pool.predictors[0]
        log_odds = member.calibration.intercept + member.calibration.slope * predictor.predict_log_odds(z)
        support = expit(log_odds - self.usual_log_odds)
        return np.column_stack([1 - support, support])

    def predict(self, z: Matrix) -> IntArray:
        return self.predict_proba(z).argmax(axis=1)


def fit_both_methods(seed: int) -> tuple[DynamicSelection, METADES]:
    """Fit both implementations on the same pool and reference set.

    DESlib cannot cross-fit, so one cohort fits the pool and another is the reference set, with each row as
    its own patient.
    """
    fitted = fit_pool(
        to_dataset(simulate_subgroup_cohort(TRAINING_STAY_COUNT, seed)[0]), PoolConfig(diagnoses={}, bags=5)
    )
    pool, embedder = fitted.pool, fitted.embedder
    reference_data = to_dataset(simulate_subgroup_cohort(TRAINING_STAY_COUNT, seed + 2_000)[0])
    z = pool.imputer.impute(reference_data.x)
    log_odds = pool.predict_log_odds(z)
    reference_set = ReferenceSet(
        **vars(embedder.compute_embeddings(reference_data.x, z, log_odds)), label=reference_data.label
    )
    fitted_pool = FittedPool(
        pool,
        embedder,
        reference_set,
        log_odds,
        pool.get_eligibility_mask(reference_data.x),
        np.arange(len(reference_data)),
    )
    model = fit_dynamic_selection(fitted_pool, replace(PLAIN, max_pairs=log_odds.size))
    members = [
        DeslibClassifierAdapter(model.limit_to_member(index).pool, embedder.usual_log_odds)
        for index in range(len(pool.members))
    ]
    return model, METADES(members, n_jobs=1).fit(z, reference_data.label)


def measure_cpu_milliseconds(function: Callable[[], object], repeat_count: int) -> float:
    """Return the median CPU time of `repeat_count` calls of `function`, in milliseconds."""
    durations = []
    for _ in range(repeat_count):
        start = process_time()
        function()
        durations.append(process_time() - start)
    return 1_000 * float(np.median(durations))


def print_match_count(title: str, mask: BoolArray) -> None:
    print(f"  {title}: {mask.sum():,} of {len(mask):,}")


def compare_choices(model: DynamicSelection, deslib_model: METADES, x: Matrix, label: IntArray) -> None:
    """Print how often the implementations agree on neighbours, voters and the majority for the rows `x`."""
    z, choice = model.pool.imputer.impute(x), model.choose_classifiers(x)
    embeddings = model.embedder.compute_embeddings(x, z, choice.log_odds)
    regions = model.reference_set.find_regions(embeddings, model.meta_classifier.neighbours, with_f6=False)
    outputs, deslib_neighbours = deslib_model._predict_proba_base(z), deslib_model.get_competence_region(z)[1]
    competence = deslib_model.estimate_competence_from_proba(deslib_neighbours, outputs)
    same_neighbours = (deslib_neighbours == regions.by_features).all(axis=1)
    same_neighbours &= (deslib_model._get_similar_out_profiles(outputs)[1] == regions.by_outputs).all(axis=1)
    same_voters = (deslib_model.select(competence) == choice.voting).all(axis=1)
    positive_vote_share = ((embeddings.support > 0.5) * choice.voting).sum(axis=1) / choice.voting.sum(axis=1)
    same_majority = deslib_model.predict(z) == (positive_vote_share > 0.5)

    # The reference rows' neighbours sometimes differ too, which slightly changes the learned weights.
    weights = np.diff(deslib_model.meta_classifier_.feature_log_prob_, axis=0)[0]
    reweighted_choice = replace(
        model, meta_classifier=replace(model.meta_classifier, weights=weights)
    ).choose_classifiers(x)
    same_voters_if_reweighted = (deslib_model.select(competence) == reweighted_choice.voting).all(axis=1)

    print_match_count("same neighbours in the same order", same_neighbours)
    weight_errors = np.abs(weights - model.meta_classifier.weights)
    competence_errors = np.abs(competence - reweighted_choice.competence)[same_neighbours]
    print(f"  largest difference in the meta-classifier's weights: {weight_errors.max():.5f}")
    print(f"  in competence, given its weights and the same neighbours: {competence_errors.max():.1e}")
    print_match_count("same voters", same_voters)
    print(f"    other voters, from other neighbours: {(~same_voters & ~same_neighbours).sum()}")
    only_voters_differ = ~same_voters & same_neighbours
    print(f"    other voters, from the weights: {(only_voters_differ & same_voters_if_reweighted).sum()}")
    print(f"    other voters, unexplained: {(only_voters_differ & ~same_voters_if_reweighted).sum()}")
    print_match_count("same majority", same_majority)
    print(f"    another majority from the same voters: {(~same_majority & same_voters).sum()}")
    deslib_risks = deslib_model.set_params(voting="soft").predict_proba(z)[:, 1]
    afterward_auc = compute_auc(label, model.predict_log_odds(x))
    deslib_auc = compute_auc(label, deslib_risks)
    print(f"  AUC of the soft vote: Afterward {afterward_auc:.4f}, DESlib {deslib_auc:.4f}")


def compare_speed(model: DynamicSelection, deslib_model: METADES, x: Matrix, repeat_count: int) -> None:
    """Print both implementations' CPU time for the rows `x`, excluding imputation, which DESlib lacks."""
    z = model.pool.imputer.impute(x)
    embeddings = model.embedder.compute_embeddings(x, z, model.pool.predict_log_odds(z))
    outputs = deslib_model._predict_proba_base(z)
    imputed_x = x.copy()
    imputed_x[:, model.pool.imputer.columns] = z * model.pool.imputer.spread + model.pool.imputer.centre
    eligible, predictions = model.pool.get_eligibility_mask(x), outputs.argmax(axis=2)
    workloads = {
        "whole prediction": (
            lambda: model.predict_log_odds(imputed_x),
            lambda: deslib_model.predict_proba(z),
        ),
        "selection alone": (
            lambda: select_voters(model.estimate_competence(embeddings), eligible, model.meta_classifier.tie),
            lambda: deslib_model.predict_proba_with_ds(
                predictions, outputs, deslib_model.get_competence_region(z)[1]
            ),
        ),
    }
    for title, (run_afterward, run_deslib) in workloads.items():
        afterward_ms = measure_cpu_milliseconds(run_afterward, repeat_count)
        deslib_ms = measure_cpu_milliseconds(run_deslib, repeat_count)
        speedup = deslib_ms / afterward_ms
        print(f"  {len(x):,} rows, {title}: {afterward_ms:.1f} ms against {deslib_ms:.1f}, {speedup:.1f}x")


def main() -> None:
    warnings.simplefilter("ignore", FutureWarning)  # DESlib's use of scikit-learn
    BaseEstimator._validate_data = validate_data  # DESlib calls this method, which scikit-learn 1.7 removed.
    model, deslib_model = fit_both_methods(SEEDS[0])
    use_one_thread()
    test_set = to_dataset(simulate_subgroup_cohort(TRAINING_STAY_COUNT, SEEDS[0] + 1_000)[0])
    classifier_count = len(model.pool.members)
    print(f"Simulated data; {classifier_count} classifiers; {TRAINING_STAY_COUNT:,} reference rows; f6 off.")
    compare_choices(model, deslib_model, test_set.x, test_set.label)
    print("CPU time on one thread, Afterward against DESlib:")
    # DESlib skips selection where the whole pool agrees, so the single row is one on which it does not.
    positive_votes = model.choose_classifiers(test_set.x).log_odds > model.embedder.usual_log_odds
    disagreement_rows = test_set.x[positive_votes.any(axis=1) & ~positive_votes.all(axis=1)]
    for x, repeat_count in ((test_set.x, 5), (test_set.x[:100], 21), (disagreement_rows[:1], 51)):
        compare_speed(model, deslib_model, x, repeat_count)


if __name__ == "__main__":
    main()
