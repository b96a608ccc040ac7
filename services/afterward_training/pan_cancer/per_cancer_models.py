"""Tune a model for each frequent cancer, and route to it where it outperforms the pooled model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from afterward.models.arrays import BoolArray, FloatArray, expit
from afterward.models.manifest import Calibration
from afterward.models.predictors.cancer_router import CancerRoute, CancerRouter
from afterward_training import metrics
from afterward_training.bootstrap import Bootstrap
from afterward_training.dataset import Dataset
from afterward_training.modeling.calibration import apply_calibration, fit_calibration
from afterward_training.pan_cancer.cancers import CancerType, count_minority_patients_in_rows
from afterward_training.pan_cancer.tuning import BOOSTING, SEARCH_ROWS, select_usable_columns, tune_boosting
from afterward_training.recipe_types import CrossValidationResult, FitFunction, Fold, Folds, TrainingContext

MAX_PER_CANCER_MODELS = 10
MIN_DEATHS = 30
"""Patients of each class (died, survived) that a per-cancer model needs in its training rows."""
MIN_DEATHS_TO_EVALUATE = 10
"""Patients of each class that are needed to evaluate a model."""


@dataclass(frozen=True)
class PerCancerModel:
    """A tuned model for one cancer type."""

    cancer: CancerType
    fit: FitFunction
    """Must be called with only this cancer's rows."""
    columns: list[int]
    log_odds: FloatArray
    """Out-of-fold log-odds for each row of the full dataset. NaN for other cancers and unvalidated rows."""


def tune_per_cancer_models(
    context: TrainingContext, cancers: Sequence[CancerType], folds: Folds
) -> list[PerCancerModel]:
    """Tune a model for each of the first `MAX_PER_CANCER_MODELS` of `cancers` that have enough deaths."""
    eligible = [
        cancer
        for cancer in cancers
        if _is_large_enough(context.dataset, cancer.get_row_mask(context.dataset), folds)
    ]
    return [
        _tune_cancer_model(context.disable_progress(), cancer, folds)
        for cancer in context.progress.track(
            eligible[:MAX_PER_CANCER_MODELS], "Searching: a model for each cancer"
        )
    ]


def _is_large_enough(dataset: Dataset, rows: BoolArray, folds: Folds) -> bool:
    """Return whether `rows` has enough deaths to train in every fold and to validate.

    Returns False if `rows` is the whole dataset, because the pooled model is then the per-cancer model.
    """
    training_indices = [fold.train_indices[rows[fold.train_indices]] for fold in folds]
    validation_indices = np.concatenate(
        [fold.validation_indices[rows[fold.validation_indices]] for fold in folds]
    )
    return (
        not rows.all()
        and all(
            count_minority_patients_in_rows(dataset, indices) >= MIN_DEATHS for indices in training_indices
        )
        and count_minority_patients_in_rows(dataset, validation_indices) >= MIN_DEATHS_TO_EVALUATE
    )


def _tune_cancer_model(context: TrainingContext, cancer: CancerType, folds: Folds) -> PerCancerModel:
    """Tune XGBoost on the rows of `cancer`, using `folds` restricted to those rows."""
    mask = cancer.get_row_mask(context.dataset)
    dataset = context.dataset.take(mask)
    subset_indices = np.cumsum(mask) - 1
    subset_folds = []
    for fold in folds:
        train_indices = fold.train_indices[mask[fold.train_indices]]
        validation_indices = fold.validation_indices[mask[fold.validation_indices]]
        if len(validation_indices):
            subset_folds.append(Fold(subset_indices[train_indices], subset_indices[validation_indices]))
    columns = select_usable_columns(dataset)
    subset_context = replace(context, dataset=dataset)
    tuned = tune_boosting(subset_context, BOOSTING, subset_folds, columns, 8, SEARCH_ROWS // 3)
    log_odds = np.full(len(mask), np.nan)
    log_odds[mask] = tuned.validation.log_odds[0]
    return PerCancerModel(cancer, tuned.validation.candidate.fit, columns, log_odds)


def route_to_better_models(
    pooled: CrossValidationResult, per_cancer_models: Sequence[PerCancerModel], dataset: Dataset
) -> CrossValidationResult:
    """Return `pooled` with each cancer routed to its per-cancer model, if that model is better."""
    pooled_calibration = fit_calibration(dataset.label, pooled.log_odds)
    better_models = [
        model
        for model in per_cancer_models
        if _outperforms_pooled(model, apply_calibration(pooled_calibration, pooled.log_odds[0]), dataset)
    ]
    if not better_models:
        return pooled
    routes: list[CancerRoute] = []
    log_odds = pooled.log_odds[0]
    # Iterate in reverse, because a patient with two cancers takes the first route.
    for model in reversed(better_models):
        calibration = fit_calibration(dataset.label, [model.log_odds])
        rescale = Calibration(
            (calibration.intercept - pooled_calibration.intercept) / pooled_calibration.slope,
            calibration.slope / pooled_calibration.slope,
        )
        routes.insert(0, CancerRoute(model.cancer.column, rescale=rescale))
        log_odds = np.where(np.isnan(model.log_odds), log_odds, apply_calibration(rescale, model.log_odds))

    def fit_router(training: Dataset) -> CancerRouter:
        predictors = {
            model.cancer.column: model.fit(training.take(model.cancer.get_row_mask(training)))
            for model in better_models
        }
        return CancerRouter(pooled.candidate.fit(training), routes, predictors)

    title = (
        f"{pooled.candidate.title} (own model for {', '.join(model.cancer.title for model in better_models)})"
    )
    return CrossValidationResult(
        replace(pooled.candidate, title=title, fit=fit_router), pooled.repeats, [log_odds]
    )


def _outperforms_pooled(model: PerCancerModel, pooled_log_odds: FloatArray, dataset: Dataset) -> bool:
    """Return whether `model` has lower log loss and significantly higher average precision than pooled.

    Significance is required because, among ten models, one would often be better by chance.
    """
    rows = ~np.isnan(model.log_odds)
    label, pooled = dataset.label[rows], pooled_log_odds[rows]
    per_cancer = apply_calibration(fit_calibration(label, [model.log_odds[rows]]), model.log_odds[rows])
    if metrics.compute_log_loss(label, expit(per_cancer)) >= metrics.compute_log_loss(label, expit(pooled)):
        return False
    bootstrap = Bootstrap(label, dataset.patient[rows])
    all_rows = np.ones(len(label), dtype=bool)
    _, per_cancer_precision = bootstrap.resample_ranking_metrics(per_cancer, all_rows)
    _, pooled_precision = bootstrap.resample_ranking_metrics(pooled, all_rows)
    return (per_cancer_precision - pooled_precision).to_interval().low > 0
