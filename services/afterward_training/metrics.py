"""Metrics of a score against 0/1 labels. A metric that is undefined for the sample is NaN."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import nan

import numpy as np

from afterward.models.arrays import BoolArray, FloatArray, IntArray, expit, logit

WELL_CALIBRATED = (0.8, 1.25)
"""The acceptable range for the calibration slope and for observed over expected events."""
MIN_VALIDATION_EVENTS = 100
"""Patients with the outcome, and as many without, to validate a model (Collins and others, 2016)."""
MIN_INTERVAL_EVENTS = 20
"""With fewer such patients, a bootstrap interval is too unreliable to support a conclusion."""


def _divide_or_nan(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else nan


@dataclass(frozen=True)
class ConfusionMatrix:
    """The counts of a binary classification, and the rates derived from them."""

    true_positives: int
    false_positives: int
    false_negatives: int
    true_negatives: int

    @classmethod
    def from_predictions(cls, label: IntArray, flagged: BoolArray) -> ConfusionMatrix:
        true_positives, event_count, flagged_count = (
            int(label[flagged].sum()),
            int(label.sum()),
            int(flagged.sum()),
        )
        return cls(
            true_positives,
            flagged_count - true_positives,
            event_count - true_positives,
            len(label) - flagged_count - event_count + true_positives,
        )

    @property
    def flagged(self) -> int:
        return self.true_positives + self.false_positives

    @property
    def sensitivity(self) -> float:
        return _divide_or_nan(self.true_positives, self.true_positives + self.false_negatives)

    @property
    def specificity(self) -> float:
        return _divide_or_nan(self.true_negatives, self.true_negatives + self.false_positives)

    @property
    def ppv(self) -> float:
        return _divide_or_nan(self.true_positives, self.flagged)

    @property
    def npv(self) -> float:
        return _divide_or_nan(self.true_negatives, self.true_negatives + self.false_negatives)

    def compute_f_score(self, beta: float = 1) -> float:
        return _divide_or_nan(
            (1 + beta**2) * self.true_positives,
            beta**2 * (self.true_positives + self.false_negatives) + self.flagged,
        )


def compute_threshold_counts(label: IntArray, score: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Count true and false positives at each distinct value of `score`.

    A row is predicted positive if its score is at least the threshold. Returns `(thresholds, true_positives,
    false_positives)` in descending threshold order.
    """
    order = np.argsort(-score)
    sorted_scores = score[order]
    threshold_indices = np.flatnonzero(np.append(sorted_scores[1:] != sorted_scores[:-1], True))
    true_positives = np.cumsum(label[order], dtype=np.float64)[threshold_indices]
    return sorted_scores[threshold_indices], true_positives, threshold_indices + 1 - true_positives


def has_both_classes(label: IntArray) -> bool:
    return bool(0 < label.sum() < len(label))


def count_minority_patients(label: IntArray, patient: IntArray) -> int:
    """Return the number of patients with the outcome or without it, whichever is smaller."""
    return min(len(np.unique(patient[label == value])) for value in (0, 1))


def compute_auc(label: IntArray, score: FloatArray) -> float:
    """Return the area under the ROC curve, or NaN if `label` has only one class."""
    if not has_both_classes(label):
        return nan
    _, true_positives, false_positives = compute_threshold_counts(label, score)
    return float(
        np.trapezoid(np.append(0, true_positives), np.append(0, false_positives))
        / (true_positives[-1] * false_positives[-1])
    )


def compute_average_precision(label: IntArray, score: FloatArray) -> float:
    """Return the step-wise area under the precision-recall curve, or NaN if `label` has only one class."""
    if not has_both_classes(label):
        return nan
    _, true_positives, false_positives = compute_threshold_counts(label, score)
    return float(
        np.diff(true_positives, prepend=0)
        @ (true_positives / (true_positives + false_positives))
        / true_positives[-1]
    )


def compute_brier_score(label: IntArray, probability: FloatArray) -> float:
    return float(np.mean((probability - label) ** 2))


def compute_row_losses(label: IntArray, probability: FloatArray) -> FloatArray:
    """Return the log loss of each row."""
    return np.asarray(np.logaddexp(0, (1 - 2 * label) * logit(probability)))


def compute_log_loss(label: IntArray, probability: FloatArray) -> float:
    return float(compute_row_losses(label, probability).mean())


def find_youden_cutoff(label: IntArray, score: FloatArray) -> float:
    """Return the threshold on `score` that maximizes sensitivity plus specificity."""
    thresholds, true_positives, false_positives = compute_threshold_counts(label, score)
    return float(
        thresholds[np.argmax(true_positives * false_positives[-1] - false_positives * true_positives[-1])]
    )


def find_f2_cutoff(label: IntArray, score: FloatArray) -> float:
    """Return the threshold on `score` that maximizes the F2 score."""
    thresholds, true_positives, false_positives = compute_threshold_counts(label, score)
    return float(
        thresholds[np.argmax(true_positives / (4 * true_positives[-1] + true_positives + false_positives))]
    )


def fit_logistic_calibration(
    label: IntArray, log_odds: FloatArray, prior_precision: float = 1e-6
) -> tuple[float, float]:
    """Return the intercept and slope of a logistic regression of `label` on `log_odds`.

    `prior_precision` is the precision of a Gaussian prior on the slope, with mean 1. The solver is Newton's
    method with step halving.
    """
    mean_log_odds = float(log_odds.mean())
    design = np.column_stack([np.ones(len(label)), log_odds - mean_log_odds])
    prior, precision = np.array([0.0, 1.0]), np.array([1e-9, prior_precision])

    def compute_penalized_loss(coefficients: FloatArray) -> float:
        log_loss = np.logaddexp(0, (1 - 2 * label) * (design @ coefficients)).sum()
        return float(log_loss + precision @ (coefficients - prior) ** 2 / 2)

    coefficients = np.array([float(logit(np.asarray(label.mean()))), 0.0])
    for _ in range(50):
        fitted = expit(design @ coefficients)
        gradient = design.T @ (fitted - label) + precision * (coefficients - prior)
        step = np.linalg.solve((design.T * (fitted * (1 - fitted))) @ design + np.diag(precision), gradient)
        if np.abs(step).max() < 1e-6:
            break
        previous_loss = compute_penalized_loss(coefficients)
        while compute_penalized_loss(coefficients - step) > previous_loss and np.abs(step).max() > 1e-9:
            step /= 2
        coefficients = coefficients - step
    return float(coefficients[0] - coefficients[1] * mean_log_odds), float(coefficients[1])


def compute_calibration_slope(label: IntArray, probability: FloatArray) -> float:
    """Return the slope of `label` on the log-odds, or NaN if either is constant. The ideal is 1."""
    if not has_both_classes(label) or np.ptp(probability) == 0:
        return nan
    return fit_logistic_calibration(label, logit(probability))[1]


def compute_observed_to_expected(label: IntArray, probability: FloatArray) -> float:
    return _divide_or_nan(float(label.sum()), float(probability.sum()))


def resample_patients(patient: IntArray, resample_count: int, seed: int = 0) -> Iterator[IntArray]:
    """Yield the row indices of `resample_count` bootstrap samples of patients, each with all their rows."""
    unique_patients, patient_indices = np.unique(patient, return_inverse=True)
    rng, rows = np.random.default_rng(seed), np.arange(len(patient))
    for _ in range(resample_count):
        draws = np.bincount(
            rng.integers(len(unique_patients), size=len(unique_patients)), minlength=len(unique_patients)
        )
        yield np.repeat(rows, draws[patient_indices])


def compute_bootstrap_interval(
    compute_metric: Callable[[IntArray], float], patient: IntArray, resample_count: int = 500
) -> tuple[float, float]:
    """Return the 95% interval of `compute_metric(row_indices)`, bootstrapped by patient."""
    values = np.array([compute_metric(rows) for rows in resample_patients(patient, resample_count)])
    if np.isnan(values).all():
        return nan, nan
    low, high = np.nanpercentile(values, [2.5, 97.5])
    return float(low), float(high)


def compute_clustered_mean(values: FloatArray, patient: IntArray) -> tuple[float, float]:
    """Return the mean of `values`, and its standard error clustered by `patient`."""
    mean = float(values.mean())
    return mean, float(np.linalg.norm(np.bincount(patient, weights=values - mean)) / len(values))
