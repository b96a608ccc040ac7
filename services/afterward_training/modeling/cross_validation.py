"""Cross-validation by patient."""

from collections.abc import Sequence

import numpy as np

from afterward.models.arrays import FloatArray, IntArray, expit
from afterward_training import metrics
from afterward_training.dataset import Dataset
from afterward_training.modeling.calibration import apply_calibration, fit_calibration
from afterward_training.modeling.parallelism import map_in_threads
from afterward_training.recipe_types import (
    Candidate,
    CrossValidationResult,
    FitFunction,
    Fold,
    Folds,
    TrainingContext,
)
from afterward_training.report_data import CrossValidationSummary, Quartiles


def make_patient_folds(label: IntArray, patient: IntArray, fold_count: int, seed: int) -> Folds:
    """Return `fold_count` folds, with all rows of a patient in the same fold.

    Patients are assigned round-robin in order of event count and row count, which balances both.
    """
    _, patient_indices = np.unique(patient, return_inverse=True)
    row_counts, event_counts = np.bincount(patient_indices), np.bincount(patient_indices, weights=label)
    order = np.lexsort((np.random.default_rng(seed).random(len(row_counts)), row_counts, event_counts))
    row_folds = (np.argsort(order) % fold_count)[patient_indices]
    return [
        Fold(np.flatnonzero(row_folds != fold), np.flatnonzero(row_folds == fold))
        for fold in range(fold_count)
    ]


def make_repeated_folds(context: TrainingContext, repeats: int = 1) -> list[Folds]:
    """Return `repeats` repeats of five folds, or one repeat of three for a quick or fixed run."""
    dataset, options = context.dataset, context.options
    fold_count, repeats = (3, 1) if options.quick or options.fixed else (5, repeats)
    return [
        make_patient_folds(dataset.label, dataset.patient, fold_count, options.seed + repeat)
        for repeat in range(repeats)
    ]


def predict_out_of_fold(fit: FitFunction, dataset: Dataset, folds: Folds) -> FloatArray:
    """Return each row's log-odds from the fold that validates it, or NaN if no fold does."""

    def predict_fold(fold: Fold) -> FloatArray:
        return fit(dataset.take(fold.train_indices)).predict_log_odds(dataset.x[fold.validation_indices])

    log_odds = np.full(len(dataset), np.nan)
    for fold, fold_log_odds in zip(folds, map_in_threads(predict_fold, folds, len(dataset)), strict=True):
        log_odds[fold.validation_indices] = fold_log_odds
    return log_odds


def cross_validate(
    context: TrainingContext, candidate: Candidate, repeats: Sequence[Folds]
) -> CrossValidationResult:
    """Return the out-of-fold log-odds of `candidate` for each of `repeats`."""
    return extend_cross_validation(context, CrossValidationResult(candidate, [], []), repeats)


def extend_cross_validation(
    context: TrainingContext, result: CrossValidationResult, repeats: Sequence[Folds]
) -> CrossValidationResult:
    """Return `result` extended to all of `repeats`, skipping the leading repeats that it already has."""
    candidate, remaining = result.candidate, repeats[len(result.repeats) :]
    if not remaining:
        return result
    new_log_odds = [
        predict_out_of_fold(candidate.fit, context.dataset, folds)
        for folds in context.progress.track(remaining, f"Cross-validating: {candidate.title}")
    ]
    return CrossValidationResult(candidate, list(repeats), result.log_odds + new_log_odds)


def summarize_cross_validation(result: CrossValidationResult, label: IntArray) -> CrossValidationSummary:
    """Return the quartiles of each metric over the folds that contain both classes."""
    calibration = fit_calibration(label, result.log_odds)
    fold_metrics = [
        _compute_fold_metrics(
            label[fold.validation_indices],
            expit(apply_calibration(calibration, log_odds[fold.validation_indices])),
        )
        for folds, log_odds in zip(result.repeats, result.log_odds, strict=True)
        for fold in folds
        if metrics.has_both_classes(label[fold.validation_indices])
    ]
    quartiles = {
        name: Quartiles(*map(float, np.percentile([fold[name] for fold in fold_metrics], [50, 25, 75])))
        for name in fold_metrics[0]
    }
    candidate = result.candidate
    return CrossValidationSummary(
        name=candidate.name, title=candidate.title, folds=len(fold_metrics), metrics=quartiles
    )


def _compute_fold_metrics(label: IntArray, risk: FloatArray) -> dict[str, float]:
    """Return one fold's metrics by name. Precision, recall and F-scores are at the Youden cut-off."""
    confusion = metrics.ConfusionMatrix.from_predictions(
        label, risk >= metrics.find_youden_cutoff(label, risk)
    )
    return {
        "auc": metrics.compute_auc(label, risk),
        "average_precision": metrics.compute_average_precision(label, risk),
        "brier": metrics.compute_brier_score(label, risk),
        "log_loss": metrics.compute_log_loss(label, risk),
        "precision": confusion.ppv,
        "recall": confusion.sensitivity,
        "f1": confusion.compute_f_score(1),
        "f2": confusion.compute_f_score(2),
    }
