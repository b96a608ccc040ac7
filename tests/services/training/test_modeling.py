from datetime import UTC

import numpy as np
import polars as pl
import pytest
from scipy.stats.contingency import association, crosstab
from sklearn import ensemble
from sklearn.linear_model import LogisticRegression

from afterward.models.arrays import expit, logit
from afterward.models.predictors.base import load_predictor, save_predictor
from afterward.models.predictors.trees import Trees
from afterward.programs import PROGRAMS
from afterward.timestamps import DAY
from afterward_training.modeling import linear, trees
from afterward_training.modeling.cross_validation import make_patient_folds
from afterward_training.modeling.filters import select_informative_columns, select_uncorrelated_columns
from afterward_training.modeling.hyperparameter_search import (
    search_coordinates,
    search_with_ngopt,
    search_with_tpe,
)
from afterward_training.modeling.model_selection import select_model
from afterward_training.modeling.parallelism import use_one_thread
from afterward_training.modeling.splits import make_forward_folds, split_by_patient
from afterward_training.recipe_types import Candidate, CrossValidationResult, TrainingOptions
from afterward_training.tables.feature_schema import encode_dataset, infer_inputs, list_candidate_columns
from afterward_training.tables.labeled_rows import build_labeled_dataset
from afterward_training.tables.reader import normalize_table
from tests.support.training_fixtures import generate_discharges


def build_dataset(table):
    dataset = build_labeled_dataset(normalize_table(table), UTC)
    return encode_dataset(
        dataset, infer_inputs(dataset, list_candidate_columns(dataset.table, TrainingOptions()), ())
    )


@pytest.mark.parametrize("seed", range(3))
def test_no_patient_is_on_both_sides_of_any_split(seed):
    dataset = build_dataset(generate_discharges(seed=seed))
    split = split_by_patient(dataset, PROGRAMS["heart-failure"])
    folds = make_patient_folds(dataset.label, dataset.patient, 5, seed)
    forward_folds = [fold for period in make_forward_folds(dataset, 30, 4, 3, seed) for fold in period]
    for train_rows, validation_rows in [
        (split.training, split.held_out),
        *((fold.train_indices, fold.validation_indices) for fold in folds + forward_folds),
    ]:
        train_patients, validation_patients = (
            set(dataset.take(rows).get_column("patient")) for rows in (train_rows, validation_rows)
        )
        assert train_patients and validation_patients and not train_patients & validation_patients
    assert sorted(np.concatenate([fold.validation_indices for fold in folds])) == list(range(len(dataset)))
    assert all(
        dataset.as_of[fold.train_indices].max() + 30 * DAY < dataset.as_of[fold.validation_indices].min()
        for fold in forward_folds
    )


def test_both_cancer_programs_hold_out_the_same_patients():
    table, held_out_patients = generate_discharges(), []
    for program, rows in (("cancer-discharge", table), ("cancer-48h", table.reverse().head(400))):
        dataset = build_dataset(rows)
        held_out_patients.append(
            set(dataset.take(split_by_patient(dataset, PROGRAMS[program]).held_out).get_column("patient"))
        )
    assert held_out_patients[1] == held_out_patients[0] & set(table.tail(400)["patient"])


def test_filters_drop_constant_and_missing_columns():
    row = pl.int_range(pl.len())
    dataset = build_dataset(
        generate_discharges().with_columns(
            rare=row % 25 == 0,
            common=row % 10 == 0,
            seldom_measured=pl.when(row % 4 > 0).then(row),
            patchy_flag=pl.when(row % 20 > 0).then(row % 2),
        )
    )
    retained = {dataset.columns[index].input for index in select_informative_columns(dataset)}
    assert retained == {"admissions_365d", "age", "common", "lace", "sex", "sodium_last"}


def test_pruning_keeps_the_higher_ranked_of_two_correlated_columns():
    row = pl.int_range(pl.len())
    table = generate_discharges().with_columns(
        a=row % 2, b=(row + (row % 23 == 0)) % 2, months=pl.when(row > 200).then(pl.col("age") * 12)
    )
    dataset, cramers_v = build_dataset(table), association(crosstab(table["a"], table["b"]).count)
    indices = {column.name: index for index, column in enumerate(dataset.columns)}
    assert select_uncorrelated_columns(dataset, [indices["months"], indices["lace"], indices["age"]]) == [
        indices["months"],
        indices["lace"],
    ]
    assert select_uncorrelated_columns(dataset, [indices["b"], indices["a"]], cramers_v - 0.001) == [
        indices["b"]
    ]
    assert select_uncorrelated_columns(dataset, [indices["b"], indices["a"]], cramers_v + 0.001) == [
        indices["b"],
        indices["a"],
    ]


@pytest.mark.parametrize("searcher", [search_with_ngopt, search_with_tpe, search_coordinates])
def test_search_finds_the_best_hyperparameters(searcher):
    trials = searcher({"a": (1, 2, 3, 4), "b": (0.1, 0.2, 0.3)}, {"a": 4, "b": 0.1}, 12, 0)
    proposals = [next(trials)]
    for _ in range(80):
        proposals.append(trials.send(abs(proposals[-1]["a"] - 2) + 5 * abs(proposals[-1]["b"] - 0.3)))
    assert proposals[0] == {"a": 4, "b": 0.1}
    assert {"a": 2, "b": 0.3} in proposals


def test_the_elastic_net_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 8)).astype(np.float32)
    label = (x[:, 0] - x[:, 1] + 2 * rng.normal(size=400) > 1).astype(np.int64)
    weights, intercept = linear._fit_elastic_net(x, label, ridge=0.02, lasso=0.02)
    reference = LogisticRegression(
        alpha=400 * 0.04, l1_ratio=0.5, solver="saga", tol=1e-7, random_state=0
    ).fit(x, label)
    assert [*weights, intercept] == pytest.approx([*reference.coef_[0], *reference.intercept_], abs=2e-3)


@pytest.mark.parametrize(
    "algorithm",
    [
        linear.LINEAR,
        trees.RANDOM_FOREST,
        trees.EXTRA_TREES,
        trees.HIST_BOOSTING,
        trees.LIGHTGBM,
        trees.XGBOOST,
    ],
    ids=lambda algorithm: algorithm.name,
)
def test_stored_model_round_trips_and_shap_values_are_additive(algorithm, tmp_path):
    use_one_thread()
    dataset = build_dataset(generate_discharges(300))
    fitted = algorithm.build_candidate({"trees": 15}, columns=lambda _: [0, 1, 3, 5]).fit(dataset)
    save_predictor(fitted, tmp_path / "model")
    stored = load_predictor(tmp_path / "model")
    assert np.array_equal(stored.predict_log_odds(dataset.x), fitted.predict_log_odds(dataset.x))
    assert np.ptp(stored.predict_log_odds(dataset.x)) > 0.1
    assert np.ptp(stored.predict_log_odds(dataset.x) - stored.explain(dataset.x).sum(axis=1)) < 1e-3


@pytest.mark.parametrize(
    ("noise_scale", "study_method", "expected"),
    [(0.02, False, "simple"), (1, False, "best"), (0.02, True, "best")],
)
def test_simplest_candidate_within_one_standard_error_is_selected(noise_scale, study_method, expected):
    dataset = build_dataset(generate_discharges(2000))
    true_log_odds = logit(dataset.get_numeric_column("meta_true_risk"))
    noisy_log_odds = true_log_odds + noise_scale * np.random.default_rng(1).normal(size=len(true_log_odds))
    results = [
        CrossValidationResult(
            Candidate(name="best", title="", fit=None, complexity=3, is_study=True), [], [true_log_odds]
        ),
        CrossValidationResult(
            Candidate(name="simple", title="", fit=None, complexity=1), [], [noisy_log_odds]
        ),
    ]
    assert select_model(results, dataset, study_method)[0].candidate.name == expected


@pytest.mark.parametrize(
    "class_name", ["RandomForestClassifier", "ExtraTreesClassifier", "HistGradientBoostingClassifier"]
)
def test_tree_arrays_match_the_estimator_predictions(class_name):
    use_one_thread()
    dataset, x = build_dataset(generate_discharges(300)), build_dataset(generate_discharges(1100, seed=1)).x
    size = {"max_iter": 5} if class_name.startswith("Hist") else {"n_estimators": 5}
    estimator = getattr(ensemble, class_name)(random_state=0, **size).fit(dataset.x, dataset.label)
    converted = Trees.from_estimator(estimator, np.full(x.shape[1], np.nan, dtype=np.float32))
    expected = estimator.predict_proba(x)[:, 1].clip(0.001, 0.999)
    np.testing.assert_allclose(expit(converted.predict_log_odds(x)), expected, atol=1e-9)
