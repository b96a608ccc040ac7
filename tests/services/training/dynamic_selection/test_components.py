"""Tests of each component against an independent implementation or a worked example."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn import ensemble
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.impute import KNNImputer
from sklearn.naive_bayes import GaussianNB

from afterward.errors import UserError
from afterward.models.arrays import expit
from afterward.models.dynamic_selection.competence import MetaFeatures, compute_soft_vote, select_voters
from afterward.models.dynamic_selection.imputation import Imputer
from afterward.models.dynamic_selection.neighbours import NeighbourIndex
from afterward.models.dynamic_selection.regions import CompetenceRegions, ReferenceSet
from afterward.models.dynamic_selection.rules import RuleCondition, SubgroupRule
from afterward_training.dataset import find_binary_columns
from afterward_training.dynamic_selection import algorithms, tree_export
from afterward_training.dynamic_selection.diagnoses import find_diagnosis_columns
from afterward_training.dynamic_selection.feature_selection import compute_p_values, select_columns
from afterward_training.dynamic_selection.report_sections import find_half_sensitivity_cutoff
from benchmarks.accuracy.subgroup_cohort import to_dataset
from tests.support.selection_fixtures import generate_interaction_table


@pytest.fixture
def training_data():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 4)).astype(np.float32)
    return x, rng.binomial(1, expit(x[:, 0] - x[:, 1] * x[:, 2] - 1))


@pytest.mark.parametrize("seed", range(5))
def test_screening_gives_scipys_p_values(seed):
    rng = np.random.default_rng(seed)
    label = rng.binomial(1, 0.3, 200)
    x = np.column_stack(
        [rng.poisson(3 + label), rng.random(200) < 0.4, rng.random(200) < 0.02 + 0.03 * label]
    ).astype(np.float32)
    x[rng.random(x.shape) < 0.1] = np.nan
    sides = [[column[(label == side) & ~np.isnan(column)] for side in (0, 1)] for column in x.T]
    common, rare = ([[(side == value).sum() for value in (0, 1)] for side in column] for column in sides[1:])
    expected = [
        stats.mannwhitneyu(*sides[0], use_continuity=False, method="asymptotic").pvalue,
        stats.chi2_contingency(common, correction=False).pvalue,
        stats.fisher_exact(rare).pvalue,
    ]
    assert compute_p_values(x, label, find_binary_columns(x)) == pytest.approx(expected, rel=1e-4)


def test_empty_and_constant_columns_fail_screening():
    x = np.tile(np.array([np.nan, 0, 7], dtype=np.float32), (50, 1))
    assert compute_p_values(x, np.arange(50) % 2, find_binary_columns(x)).tolist() == [1, 1, 1]


def test_selection_keeps_predictive_columns_and_one_of_two_duplicates():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(800, 12)).astype(np.float32)
    x[:, 1] = 2 * x[:, 0]
    label = rng.binomial(1, expit(x[:, 0] - x[:, 5]))
    assert select_columns(x, label, find_binary_columns(x)).tolist() in ([0, 5], [1, 5])


def test_neighbours_are_the_nearest_with_ties_broken_by_index():
    rng = np.random.default_rng(0)
    reference, queries = (rng.integers(-4, 5, size=(count, 3)).astype(float) for count in (500, 40))
    queries[::3, 1] = np.nan
    distances = np.nansum((queries[:, None] - reference) ** 2, axis=2)
    assert (
        NeighbourIndex(reference).find_nearest(queries, 9) == distances.argsort(axis=1, kind="stable")[:, :9]
    ).all()


def test_imputation_matches_scikit_learn(training_data):
    x, _ = training_data
    imputer, queries = Imputer.fit(x[:250], np.arange(4)), x[250:].copy()
    queries[:, 2] = np.nan
    expected = KNNImputer().fit(imputer.donors).transform((queries - imputer.centre) / imputer.spread)
    assert imputer.impute(queries) == pytest.approx(expected, abs=1e-5)


def test_flattened_trees_predict_as_scikit_learn_does(training_data):
    x, label = training_data
    for forest_type in (ensemble.RandomForestClassifier, ensemble.ExtraTreesClassifier):
        forest = forest_type(8, max_depth=4, random_state=0).fit(x, label)
        expected = forest.predict_proba(x)[:, 1].clip(0.01, 0.99)
        assert expit(tree_export.flatten_forest(forest).predict_log_odds(x)) == pytest.approx(expected)
    boosted = ensemble.GradientBoostingClassifier(n_estimators=8).fit(x, label)
    assert tree_export.flatten_gradient_boosting(boosted).predict_log_odds(x) == pytest.approx(
        boosted.decision_function(x)
    )
    ada = ensemble.AdaBoostClassifier(n_estimators=8).fit(x, label)
    expected = ada.decision_function(x) * ada.estimator_weights_.sum() / 2
    assert tree_export.flatten_ada_boost(ada).predict_log_odds(x) == pytest.approx(expected)


def test_without_shrinkage_the_normal_classifiers_are_scikit_learns(training_data, monkeypatch):
    x, label = training_data
    monkeypatch.setattr(algorithms, "_RIDGE", 0)
    sample = algorithms.TrainingSample(x, label, trees=1, seed=0)
    for predictor, estimator in (
        (algorithms.ALGORITHMS["naive Bayes"](sample), GaussianNB()),
        (algorithms.ALGORITHMS["linear discriminant analysis"](sample), LinearDiscriminantAnalysis()),
        (
            algorithms._fit_gaussian(sample, lambda covariance, pooled: covariance),
            QuadraticDiscriminantAnalysis(),
        ),
    ):
        expected = estimator.fit(x, label).predict_proba(x)[:, 1]
        assert expit(predictor.predict_log_odds(x)) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("name", algorithms.ALGORITHMS)
def test_shap_values_are_additive_and_a_constant_column_can_be_fitted(name, training_data):
    x, label = training_data
    predictor = algorithms.ALGORITHMS[name](algorithms.TrainingSample(x, label, trees=5, seed=0))
    assert np.ptp(predictor.predict_log_odds(x[:20]) - predictor.explain(x[:20]).sum(axis=1)) < 1e-5
    constant_x = np.zeros((20, 1), dtype=np.float32)
    constant_predictor = algorithms.ALGORITHMS[name](
        algorithms.TrainingSample(constant_x, np.arange(20) % 2, trees=5, seed=0)
    )
    assert np.abs(constant_predictor.predict_log_odds(constant_x)).max() < 1


def test_meta_features_of_a_worked_example():
    zeros = np.zeros((4, 1), dtype=np.float32)
    reference = ReferenceSet(zeros, zeros, np.array([[0.9], [0.6], [0.2], [0.4]]), np.array([1, 0, 0, 1]))
    regions = CompetenceRegions(np.array([[0, 1]]), np.array([[2]]), (np.array([[1, 2]]), np.array([[0, 0]])))
    values = [
        feature.item()
        for feature in MetaFeatures(reference, in_tenths=False).iter_features(np.array([[0.3]]), regions)
    ]
    assert values == pytest.approx([1, 0, 0.9, 0.4, 0.5, 1, 0.7, 0.75])


def test_the_most_competent_eligible_member_is_chosen_and_ties_vote():
    competence, eligible = np.array([[0.9, 0.7, 0.69, 0.4]]), np.array([[False, True, True, True]])
    log_odds = np.array([[9.0, 1.0, 2.0, -9.0]])
    assert compute_soft_vote(log_odds, select_voters(competence, eligible, 0.0)) == [1.0]
    assert compute_soft_vote(log_odds, select_voters(competence, eligible, 0.02)) == [1.5]


def test_plain_meta_des_lets_all_vote_when_none_is_competent():
    voting = select_voters(np.array([[0.6, 0.4], [0.3, 0.4]]), np.ones((2, 2), dtype=bool), np.nan)
    assert voting.tolist() == [[True, False], [True, True]]


def test_a_missing_diagnosis_is_neither_present_nor_absent():
    rule = SubgroupRule((RuleCondition(0, False, "ascites"), RuleCondition(1, True, "varices")))
    assert rule.match_rows(np.array([[0, 1], [1, 1], [np.nan, 1], [0, np.nan]])).tolist() == [1, 0, 0, 0]
    assert rule.description == "patients with varices and no ascites"


def test_study_cutoff_has_sensitivity_just_above_half():
    label, score = np.array([1, 0, 1, 0, 1, 0, 1]), np.arange(7, 0, -1) / 10
    assert find_half_sensitivity_cutoff(label, score) == 0.3


def test_binary_columns_are_diagnoses_unless_registered_otherwise_or_overridden():
    dataset = to_dataset(generate_interaction_table(100).with_columns(urgent=pl.col("gout")))
    assert list(find_diagnosis_columns(dataset, ()).values()) == ["ascites", "gout"]
    assert list(find_diagnosis_columns(dataset, ("gout",)).values()) == ["gout"]


@pytest.mark.parametrize(
    ("name", "expected_message"), [("idle", "holds 0 and 1"), ("Gout", "no column 'Gout'")]
)
def test_invalid_diagnosis_column_is_rejected(name, expected_message):
    with pytest.raises(UserError, match=expected_message):
        find_diagnosis_columns(to_dataset(generate_interaction_table(100)), (name,))
