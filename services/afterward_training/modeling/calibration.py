"""Logistic calibration.

It has two parameters, so it suits small datasets. It preserves ranks and keeps SHAP values additive.
"""

from collections.abc import Sequence

import numpy as np

from afterward.models.arrays import FloatArray, IntArray, expit
from afterward.models.manifest import Calibration
from afterward_training.metrics import fit_logistic_calibration

_SLOPE_PRIOR_PRECISION = 4.0
"""A prior on the slope with mean 1 and standard deviation 0.5, which matters only with few events."""
_MIN_SLOPE = 0.05
"""An uninformative score can get a negative slope by chance, which would invert its explanations."""


def fit_calibration(label: IntArray, repeats: Sequence[FloatArray]) -> Calibration:
    """Fit an intercept and a slope that map out-of-fold log-odds to the observed `label`.

    `repeats` has one array of log-odds per cross-validation repeat, with NaN for unvalidated rows.
    """
    log_odds, labels = np.concatenate(repeats), np.tile(label, len(repeats))
    is_validated = ~np.isnan(log_odds)
    log_odds, labels = log_odds[is_validated], labels[is_validated]
    intercept, slope = fit_logistic_calibration(labels, log_odds, _SLOPE_PRIOR_PRECISION * len(repeats))
    if slope < _MIN_SLOPE:
        return Calibration(compute_intercept_shift(labels, _MIN_SLOPE * log_odds), _MIN_SLOPE)
    return Calibration(intercept, slope)


def compute_intercept_shift(label: IntArray, log_odds: FloatArray) -> float:
    """Return the constant to add to `log_odds` so that the mean risk equals the mean of `label`."""
    low, high = -40.0, 40.0
    while high - low > 1e-9:
        middle = (low + high) / 2
        if expit(log_odds + middle).mean() < label.mean():
            low = middle
        else:
            high = middle
    return low


def apply_calibration(calibration: Calibration, log_odds: FloatArray) -> FloatArray:
    return calibration.intercept + calibration.slope * log_odds
