"""Tests of the pan-cancer mortality recipe and its report.

In the generated cohort, low albumin predicts death in lung and breast cancer, has the opposite effect in
prostate cancer, and has none in brain cancer. Uterine cancer is too rare to evaluate.
"""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from afterward.errors import UserError
from afterward.models.arrays import expit
from afterward.models.predictors.base import load_predictor, save_predictor
from afterward.models.registry import PREDICTOR_DIRECTORY, ModelRegistry
from afterward.programs import PROGRAMS
from afterward.site_config.schema import Site
from afterward.timestamps import DAY, to_iso
from afterward_training import metrics
from afterward_training.experiment import run_experiment
from afterward_training.modeling.cross_validation import cross_validate
from afterward_training.modeling.linear import ELASTIC_NET
from afterward_training.pan_cancer.cancers import find_cancer_types
from afterward_training.pan_cancer.per_cancer_models import route_to_better_models, tune_per_cancer_models
from afterward_training.pan_cancer.subgroup_warnings import NOT_EVALUATED_NOTE, make_note_annotator
from afterward_training.pan_cancer.temporal_split import make_validation_folds, split_by_patient_and_time
from afterward_training.pan_cancer.tuning import select_usable_columns
from afterward_training.pipeline import store_experiment
from afterward_training.progress import ProgressReporter
from afterward_training.recipe_types import TrainingOptions
from tests.support.report_fixtures import ParsedReport

PROGRAM = PROGRAMS["oncology-mortality"]
SITES = {"lung": 0.40, "breast": 0.27, "prostate": 0.16, "brain": 0.16, "uterine": 0.01}


def generate_encounters(rows, seed=0):
    rng = np.random.default_rng(seed)
    patient = np.arange(rows) // 2
    site = rng.choice(list(SITES), rows, p=list(SITES.values()))[patient]
    albumin = rng.normal(size=rows)
    effect = np.select([site == "prostate", site == "brain"], [2.2, 0], -2.2)
    return pl.DataFrame(
        {
            "patient": patient,
            "as_of": [to_iso(day * DAY) for day in rng.integers(17_000, 20_000, rows).tolist()],
            "label": rng.binomial(1, expit(-1.3 + effect * albumin)),
            "cancer_site": site,
            "albumin_last": albumin,
            "albumin_mean": albumin + rng.normal(0, 0.1, rows),
            "ldh_last": np.where(rng.random(rows) < 0.95, np.nan, rng.normal(size=rows)),
            "age": rng.normal(65, 10, rows),
        }
    )


def run_mortality_experiment(table, **options):
    return run_experiment(PROGRAM, table, Site(), TrainingOptions(**options), ProgressReporter())


def get_notes_by_site(predictor, dataset):
    return dict(zip(dataset.get_column("cancer_site"), predictor.get_notes(dataset.x), strict=True))


@pytest.fixture(scope="module")
def experiment():
    return run_mortality_experiment(generate_encounters(4400), quick=True)


@pytest.fixture(scope="module")
def version(experiment, tmp_path_factory):
    models = tmp_path_factory.mktemp("models")
    return models / PROGRAM.name / store_experiment(experiment, ModelRegistry(models))


def test_held_out_set_has_other_patients_and_follows_all_training_labels(experiment):
    training, held_out = experiment.context.dataset, experiment.held_out_result.held_out
    assert not set(training.patient) & set(held_out.patient)
    assert training.as_of.max() + 31 * DAY <= held_out.as_of.min()


def test_small_cohort_is_split_by_patient_only_and_reports_it(experiment):
    small = experiment.dataset.take(np.arange(400))
    split = split_by_patient_and_time(small, PROGRAM)
    assert (split.training ^ split.held_out).all()
    assert "no split by time" in split.description


def test_sparse_and_collinear_columns_are_dropped(experiment):
    dataset = experiment.context.dataset
    selected_inputs = {dataset.columns[index].input for index in select_usable_columns(dataset)}
    assert selected_inputs == {"age", "albumin_last", "cancer_site"}


def test_cancer_specific_model_is_used_only_where_it_is_better(experiment, tmp_path):
    context, held_out = experiment.context, experiment.held_out_result.held_out
    cancers, folds = find_cancer_types(context), make_validation_folds(context)
    pooled, per_cancer_results = (
        cross_validate(context, ELASTIC_NET.build_candidate(), [folds]),
        tune_per_cancer_models(context, cancers, folds),
    )
    # A cancer-specific model with the same predictions as the pooled model is not selected.
    assert (
        route_to_better_models(
            pooled,
            [
                replace(result, log_odds=np.where(np.isnan(result.log_odds), np.nan, pooled.log_odds[0]))
                for result in per_cancer_results
            ],
            context.dataset,
        )
        is pooled
    )

    routed = route_to_better_models(pooled, per_cancer_results, context.dataset)
    save_predictor(
        make_note_annotator(context.dataset, cancers)(routed, routed.candidate.fit(context.dataset)),
        tmp_path / "model",
    )
    model = load_predictor(tmp_path / "model")
    notes = get_notes_by_site(model, experiment.dataset)
    assert "The model for prostate cancer was used" in notes["prostate"][0]
    assert not any("was used" in note for site in ("lung", "breast", "uterine") for note in notes[site])
    prostate = held_out.take((held_out.get_column("cancer_site") == "prostate").to_numpy())
    log_odds = model.predict_log_odds(prostate.x)
    assert (
        metrics.compute_auc(prostate.label, log_odds)
        > 0.75
        > metrics.compute_auc(prostate.label, model.pooled.predict_log_odds(prostate.x))
    )
    assert np.ptp(log_odds - model.explain(prostate.x).sum(axis=1)) < 1e-4


def test_assessments_name_a_weak_or_unchecked_cancer(experiment, version):
    notes = get_notes_by_site(load_predictor(version / PREDICTOR_DIRECTORY), experiment.dataset)
    assert "does poorly in brain cancer" in notes["brain"][0]
    assert (notes["lung"], notes["uterine"]) == ((), (NOT_EVALUATED_NOTE,))


def test_the_report_holds_the_studys_comparisons(version):
    report = ParsedReport.read(version)
    first_page = report.page.text.partition("Does it separate high from low risk?")[0]
    assert "does poorly in brain cancer" in first_page
    assert "The pooled model serves: uterine cancer." in report.page.text
    assert {"elastic-net", "xgboost"} <= {score["name"] for score in report.metrics["scores"]}

    (_, refits, matrix), (shap, shuffled) = report.metrics["sections"].values()
    assert "9 refits" in refits["caption"] and all(" to " in row[2] for row in refits["rows"])
    on_prostate = dict(
        zip(
            matrix["column_names"],
            matrix["values"][matrix["row_names"].index("Prostate cancer")],
            strict=True,
        )
    )
    assert on_prostate["Prostate cancer"] > on_prostate["Lung cancer"] + 0.2
    assert shap["row_names"][0] == max(shuffled["rows"], key=lambda row: row[2])[0] == "Latest albumin"


def test_without_cancer_sites_the_pooled_model_serves_and_the_report_says_so():
    experiment = run_mortality_experiment(generate_encounters(300).drop("cancer_site", "as_of"), quick=True)
    [limit] = experiment.proposal.build_report_extras(experiment.held_out_result).limits
    assert "the pooled model serves everyone" in limit


def test_user_can_specify_the_cancer_type_column():
    table = generate_encounters(1500).rename({"cancer_site": "tumour"})
    experiment = run_mortality_experiment(table, fixed=True, diagnoses=("tumour",))
    model = experiment.proposal.annotate(
        experiment.selected, experiment.held_out_result.predictors[experiment.held_out_result.selected]
    )
    assert any(
        "does poorly in brain cancer" in note
        for notes in model.get_notes(experiment.dataset.x)
        for note in notes
    )
    with pytest.raises(UserError, match="not: age"):
        run_mortality_experiment(table, fixed=True, diagnoses=("age",))
