"""The mortality study's recipe: pan-cancer XGBoost, compared with an elastic net and per-cancer models."""

from dataclasses import replace

from afterward_training.modeling.baseline_models import build_blend, mark_as_study_method
from afterward_training.modeling.cross_validation import cross_validate
from afterward_training.modeling.hyperparameter_search import search_coordinates
from afterward_training.modeling.linear import ELASTIC_NET, LINEAR
from afterward_training.modeling.parallelism import LARGE_ROW_COUNT
from afterward_training.modeling.trees import RANDOM_FOREST
from afterward_training.pan_cancer.cancers import find_cancer_types
from afterward_training.pan_cancer.comparisons import build_report_extras
from afterward_training.pan_cancer.per_cancer_models import route_to_better_models, tune_per_cancer_models
from afterward_training.pan_cancer.subgroup_warnings import make_note_annotator
from afterward_training.pan_cancer.temporal_split import make_validation_folds, split_by_patient_and_time
from afterward_training.pan_cancer.tuning import (
    BOOSTING,
    select_usable_columns,
    tune_boosting,
    tune_on_sample,
)
from afterward_training.recipe_types import CrossValidationResult, Proposal, TrainingContext

split_dataset = split_by_patient_and_time


def propose_candidates(context: TrainingContext) -> Proposal:
    """Cross-validate the pan-cancer candidates, each with per-cancer models where those are better."""
    cancers = find_cancer_types(context)
    columns = select_usable_columns(context.dataset)
    folds = make_validation_folds(context)
    pan_cancer = replace(BOOSTING, title="Pan-cancer XGBoost")
    seed, annotate = context.options.seed, make_note_annotator(context.dataset, cancers)
    if context.options.fixed:
        candidate = pan_cancer.build_candidate(seed=seed, columns=lambda _: columns, is_study=True)
        return Proposal(eligible_candidates=[cross_validate(context, candidate, [folds])], annotate=annotate)

    study_tuning = tune_boosting(context, pan_cancer, folds, columns, trials=20)
    elastic_net, linear = (
        tune_on_sample(context, algorithm, folds, columns, search_coordinates, trials=12).validation
        for algorithm in (ELASTIC_NET, LINEAR)
    )
    pooled = [
        mark_as_study_method(study_tuning.validation),
        elastic_net,
        linear,
        *_build_ensemble_candidates(context, study_tuning.validation, linear, columns),
    ]
    per_cancer_models = tune_per_cancer_models(context, cancers, folds)
    eligible = [route_to_better_models(result, per_cancer_models, context.dataset) for result in pooled]
    return Proposal(
        eligible_candidates=eligible,
        build_report_extras=lambda held_out_result: build_report_extras(
            context, cancers, columns, study_tuning, per_cancer_models, eligible, held_out_result
        ),
        annotate=annotate,
    )


def _build_ensemble_candidates(
    context: TrainingContext,
    boosting: CrossValidationResult,
    linear: CrossValidationResult,
    columns: list[int],
) -> list[CrossValidationResult]:
    """Return the ensemble candidates: blends of `linear` and `boosting`, and a forest on a small dataset.

    A random forest has less variance than boosting on a small dataset. On a large one, its depth limit makes
    it less accurate.
    """
    if len(context.dataset) >= LARGE_ROW_COUNT:
        return [build_blend(linear, [boosting])]
    hyperparameters = {
        "trees": 40 if context.options.quick else 150,
        "depth": 10,
        "leaf_rows": 5,
        "breadth": 1,
    }
    forest = cross_validate(
        context,
        RANDOM_FOREST.build_candidate(hyperparameters, context.options.seed, lambda _: columns),
        linear.repeats,
    )
    tree_blend = build_blend(boosting, [forest])
    tree_blend = replace(tree_blend, candidate=replace(tree_blend.candidate, name="tree-blend"))
    return [forest, build_blend(linear, [boosting, forest]), tree_blend]
