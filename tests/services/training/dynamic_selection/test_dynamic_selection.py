import numpy as np
import polars as pl
import pytest

from afterward.models.predictors.base import load_predictor, save_predictor
from afterward_training.dynamic_selection.algorithms import ALGORITHMS
from afterward_training.dynamic_selection.meta_training import (
    FIXED,
    MetaClassifierGrid,
    fit_dynamic_selection,
)
from afterward_training.metrics import compute_auc
from benchmarks.accuracy.subgroup_cohort import to_dataset
from tests.support.selection_fixtures import fit_small_pool, generate_interaction_table

ASCITES, SODIUM, IDLE, MRN = 0, 2, 4, 5


@pytest.fixture(scope="module")
def fitted_pool():
    return fit_small_pool(to_dataset(generate_interaction_table(900)))


@pytest.fixture(scope="module")
def selection(fitted_pool):
    return fit_dynamic_selection(fitted_pool, MetaClassifierGrid())


@pytest.fixture(scope="module")
def test_set():
    return to_dataset(generate_interaction_table(1_000, seed=1))


def test_the_subgroups_in_which_risk_differs_are_found(selection):
    assert {member.rule.description for member in selection.pool.members} == {
        "all patients",
        "patients with ascites",
        "patients with no ascites",
    }
    assert len(selection.pool.members) == 3 * 11


def test_it_beats_pooled_logistic_regression_where_risk_differs_by_subgroup(selection, test_set):
    pooled = selection.limit_to_member(list(ALGORITHMS).index("logistic regression"))
    assert (
        compute_auc(test_set.label, selection.predict_log_odds(test_set.x))
        > compute_auc(test_set.label, pooled.predict_log_odds(test_set.x)) + 0.05
    )


def test_no_patient_is_their_own_neighbour_and_the_diagnosis_region_is_balanced(fitted_pool):
    regions = fitted_pool.reference_set.find_regions(
        fitted_pool.reference_set.embeddings, 15, True, fitted_pool.patient
    )
    for region in (regions.by_features, regions.by_outputs, *regions.by_diagnoses):
        assert (fitted_pool.patient[region] != fitted_pool.patient[:, None]).all()
    assert [
        fitted_pool.reference_set.label[class_region].mean() for class_region in regions.by_diagnoses
    ] == [0, 1]
    assert [class_region.shape[1] for class_region in regions.by_diagnoses] == [15, 15]
    assert (
        fitted_pool.reference_set.diagnoses[np.hstack(regions.by_diagnoses)]
        == fitted_pool.reference_set.diagnoses[:, None]
    ).all()


def test_member_auc_is_out_of_fold_and_at_chance_for_shuffled_labels():
    table = generate_interaction_table(900).with_columns(pl.col("label").shuffle(0))
    members = fit_small_pool(to_dataset(table)).pool.members
    assert np.mean([member.record.auc for member in members]) == pytest.approx(0.5, abs=0.05)


def test_notes_name_the_patients_subgroup_and_its_performance(selection, test_set):
    notes, leaders = selection.get_notes(test_set.x), selection.choose_classifiers(test_set.x).leader
    for (chosen, record), leader, ascites in zip(notes, leaders, test_set.x[:, ASCITES], strict=True):
        member = selection.pool.members[leader]
        assert f"{member.algorithm}, trained on {member.rule.description}" in chosen
        assert ("with no ascites" if ascites else "with ascites") not in chosen
        assert f"{member.record.stays} stays" in record and f"{member.record.auc:.2f}" in record
    assert len({selection.pool.members[leader].rule for leader in leaders}) == 3


def test_reasons_follow_the_patients_own_subgroup(selection):
    low_sodium = np.array([[ascites, 0, 127, 3, 0] for ascites in (1, 0)], dtype=np.float32)
    effects = selection.explain(low_sodium)
    assert effects[0, SODIUM] > 1 and effects[1, SODIUM] < 0
    assert np.abs(effects[:, IDLE]).max() < 0.2


def test_a_risk_does_not_depend_on_its_batch(selection, test_set):
    single_row_log_odds = [
        selection.predict_log_odds(test_set.x[index : index + 1])[0] for index in range(500, 540)
    ]
    assert single_row_log_odds == pytest.approx(selection.predict_log_odds(test_set.x)[500:540], abs=1e-9)


def test_predict_batch_matches_separate_calls(selection, test_set):
    x, row_indices = test_set.x[:60], np.array([3, 17, 59])
    prediction = selection.predict_batch(x)
    assert np.array_equal(prediction.log_odds, selection.predict_log_odds(x))
    assert prediction.notes == selection.get_notes(x)
    assert prediction.explain_rows(row_indices) == pytest.approx(selection.explain(x[row_indices]), abs=1e-12)


def test_empty_and_extreme_rows_get_a_finite_risk(selection):
    x = np.array([[np.nan] * 5, [1, 0, 1e30, -1e30, np.inf], [7, -1, 135, 3, 0]], dtype=np.float32)
    assert np.isfinite(selection.predict_log_odds(x)).all() and np.isfinite(selection.explain(x)).all()
    assert "all patients" in selection.get_notes(x)[0][0]


def test_stored_model_round_trips_without_pickle(selection, test_set, tmp_path):
    save_predictor(selection, tmp_path / "model")
    loaded, x = load_predictor(tmp_path / "model"), test_set.x[:50]
    assert (loaded.predict_log_odds(x) == selection.predict_log_odds(x)).all()
    assert loaded.explain(x) == pytest.approx(selection.explain(x))
    assert loaded.get_notes(x) == selection.get_notes(x)
    suffixes = {path.suffix for path in tmp_path.rglob("*") if path.is_file()}
    assert suffixes == {"", ".npz", ".json", ".txt", ".ubj"}


def test_record_number_is_not_stored_even_if_predictive():
    table = generate_interaction_table(200).with_columns(
        mrn=400_000 + (pl.col("label") + pl.col("idle")).rank("ordinal").cast(pl.Int64)
    )
    assert MRN not in fit_small_pool(to_dataset(table)).pool.imputer.columns
    measured = table.with_columns(pl.col("mrn") / 8)
    assert MRN in fit_small_pool(to_dataset(measured)).pool.imputer.columns


def test_small_cohort_is_pooled_with_a_note():
    dataset = to_dataset(generate_interaction_table(70))
    selection = fit_dynamic_selection(fit_small_pool(dataset), FIXED)
    assert len(selection.pool.members) == 11
    assert "all patients were pooled" in selection.get_notes(dataset.x[:1])[0][-1]


def test_without_diagnoses_f6_is_off():
    dataset = to_dataset(generate_interaction_table(300).drop("ascites", "gout"))
    selection = fit_dynamic_selection(fit_small_pool(dataset), FIXED)
    assert not selection.meta_classifier.with_f6
    assert compute_auc(dataset.label, selection.predict_log_odds(dataset.x)) > 0.6


def test_subgroup_whose_events_belong_to_one_patient_gives_finite_risks():
    is_ascites_event = (pl.col("ascites") == 1) & (pl.col("label") == 1)
    table = generate_interaction_table(300).with_columns(
        patient=pl.when(is_ascites_event).then(pl.lit("often")).otherwise("patient")
    )
    dataset = to_dataset(table)
    assert np.isfinite(
        fit_dynamic_selection(fit_small_pool(dataset), FIXED).predict_log_odds(dataset.x)
    ).all()
