"""The heart-failure teaching case's recipe: gradient boosting, with temporal cross-validation."""

from collections.abc import Iterator

import numpy as np

from afterward.models.arrays import expit
from afterward.timestamps import to_local_date
from afterward_training import metrics
from afterward_training.modeling.baseline_models import (
    build_blend,
    build_fixed_proposal,
    mark_as_study_method,
    tune_linear_baseline,
)
from afterward_training.modeling.calibration import apply_calibration, fit_calibration
from afterward_training.modeling.cross_validation import (
    cross_validate,
    extend_cross_validation,
    make_repeated_folds,
    predict_out_of_fold,
)
from afterward_training.modeling.hyperparameter_search import search_with_tpe, tune_hyperparameters
from afterward_training.modeling.splits import make_forward_folds
from afterward_training.modeling.trees import LIGHTGBM, RANDOM_FOREST
from afterward_training.recipe_types import (
    CrossValidationResult,
    Folds,
    HeldOutResult,
    Proposal,
    ReportExtras,
    TrainingContext,
)
from afterward_training.report_data import ExtraSection, ReportTable, TableCell

_MIN_TRAINING_EVENTS = 5
_MIN_ROWS_FOR_SINGLE_REPEAT = 10_000


def propose_candidates(context: TrainingContext) -> Proposal:
    """Cross-validate tuned LightGBM, a linear model, and their blend with a random forest."""
    if context.options.fixed:
        return build_fixed_proposal(context, LIGHTGBM)
    repeats = make_repeated_folds(context, 1 if len(context.dataset) >= _MIN_ROWS_FOR_SINGLE_REPEAT else 3)
    tuned = tune_hyperparameters(
        context, LIGHTGBM, repeats[0], search_with_tpe, 3 if context.options.quick else 12
    )
    boosting = mark_as_study_method(extend_cross_validation(context, tuned.validation, repeats))
    linear = tune_linear_baseline(context, repeats)
    forest = cross_validate(context, RANDOM_FOREST.build_candidate(seed=context.options.seed), repeats)
    eligible = [boosting, linear, build_blend(linear, [boosting, forest])]

    def build_report_extras(held_out_result: HeldOutResult) -> ReportExtras:
        results = [
            result
            for result in eligible
            if result.candidate.name == held_out_result.selected or result.candidate.is_study
        ]
        return ReportExtras(sections=[_build_temporal_validation_section(context, results)])

    return Proposal(eligible_candidates=eligible, build_report_extras=build_report_extras)


def _build_temporal_validation_section(
    context: TrainingContext, results: list[CrossValidationResult]
) -> ExtraSection:
    """Build the report section that validates each of `results` on successive time periods."""
    title, dataset = "Temporal cross-validation", context.dataset
    if dataset.as_of is None:
        return ExtraSection(title, ["The table has no 'as_of', so temporal cross-validation was skipped."])
    period_count = 3 if context.options.quick else 5
    periods = [
        folds
        for folds in make_forward_folds(
            dataset, context.program.horizon_days, period_count, 3, context.options.seed
        )
        if all(
            len(fold.validation_indices)
            and np.bincount(dataset.label[fold.train_indices], minlength=2).min() >= _MIN_TRAINING_EVENTS
            for fold in folds
        )
    ]
    if not periods:
        return ExtraSection(
            title, ["The rows span too short a time, or have too few events, for temporal validation."]
        )
    header = [
        "From",
        "Method",
        "Rows",
        "Events",
        "AUC",
        "Average precision",
        "Sensitivity",
        "Observed ÷ expected",
    ]
    rows = [
        row
        for folds in context.progress.track(periods, title)
        for row in _iter_period_rows(context, results, folds)
    ]
    method = (
        "Each period was predicted from other patients' earlier rows, whose outcomes were known when "
        "it began. Early periods have less training data. A ratio of observed to expected events that moves "
        "away from 1 is a sign of drift, and a reason to recalibrate. Sensitivity is at the cost threshold."
    )
    return ExtraSection(
        title, [method, ReportTable("Forward in time, within the training rows", header, rows)]
    )


def _iter_period_rows(
    context: TrainingContext, results: list[CrossValidationResult], folds: Folds
) -> Iterator[list[TableCell]]:
    """Yield a table row of metrics for each of `results`, on the period that `folds` validate."""
    row_indices = np.concatenate([fold.validation_indices for fold in folds])
    period, threshold = context.dataset.take(row_indices), context.site.pathways.transition.break_even
    assert period.as_of is not None
    for result in results:
        log_odds = predict_out_of_fold(result.candidate.fit, context.dataset, folds)[row_indices]
        risks = expit(apply_calibration(fit_calibration(context.dataset.label, result.log_odds), log_odds))
        yield [
            to_local_date(float(period.as_of.min()), context.site.zone).isoformat(),
            result.candidate.title,
            len(period),
            period.event_count,
            metrics.compute_auc(period.label, risks),
            metrics.compute_average_precision(period.label, risks),
            metrics.ConfusionMatrix.from_predictions(period.label, risks >= threshold).sensitivity,
            metrics.compute_observed_to_expected(period.label, risks),
        ]
