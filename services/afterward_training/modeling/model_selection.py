"""Model selection by the one-standard-error rule."""

from collections.abc import Sequence

import numpy as np

from afterward.models.arrays import FloatArray, IntArray, expit
from afterward_training.dataset import Dataset
from afterward_training.metrics import compute_clustered_mean, compute_row_losses
from afterward_training.modeling.calibration import apply_calibration, fit_calibration
from afterward_training.recipe_types import CrossValidationResult


def select_model(
    results: Sequence[CrossValidationResult], dataset: Dataset, study_method: bool
) -> tuple[CrossValidationResult, str]:
    """Return the simplest of `results` within one standard error of the best, and a sentence on why.

    The standard error is that of the paired difference in calibrated log loss, clustered by patient. If
    `study_method` is true, the study's method is selected regardless.
    """
    if study_method or len(results) == 1:
        study = next((result for result in results if result.candidate.is_study), results[0])
        return (
            study,
            "The study's own method was asked for." if study_method else "It was the only candidate.",
        )
    is_validated = ~np.isnan([log_odds for result in results for log_odds in result.log_odds]).any(axis=0)
    losses = [_compute_mean_row_losses(result, dataset.label)[is_validated] for result in results]
    best_index = int(np.argmin([loss.mean() for loss in losses]))
    differences = [
        compute_clustered_mean(loss - losses[best_index], dataset.patient[is_validated]) for loss in losses
    ]
    near_best_indices = [
        index
        for index, (difference, standard_error) in enumerate(differences)
        if difference <= standard_error
    ]
    selected_index = min(
        near_best_indices, key=lambda index: (results[index].candidate.complexity, differences[index][0])
    )
    if selected_index == best_index:
        return results[best_index], (
            "It had the lowest log loss in cross-validation, and no simpler candidate came within one "
            "standard error of it."
        )
    return results[selected_index], (
        "It is the simplest candidate whose log loss in cross-validation was within one standard error of "
        f"the best ({results[best_index].candidate.title})."
    )


def _compute_mean_row_losses(result: CrossValidationResult, label: IntArray) -> FloatArray:
    """Return each row's calibrated log loss, averaged over the cross-validation repeats."""
    calibration = fit_calibration(label, result.log_odds)
    risks = [expit(apply_calibration(calibration, np.nan_to_num(log_odds))) for log_odds in result.log_odds]
    return np.asarray(np.mean([compute_row_losses(label, risk) for risk in risks], axis=0))
