"""Array type aliases, and conversions between probabilities and log-odds."""

from typing import cast

import numpy as np
from numpy.typing import NDArray

type Matrix = NDArray[np.float32]
"""Rows by columns, dense, with NaN for missing."""
type FloatArray = NDArray[np.float64]
type IntArray = NDArray[np.int64]
type BoolArray = NDArray[np.bool_]

_MIN_PROBABILITY = 1e-6


def logit(probability: FloatArray) -> FloatArray:
    """Return the log-odds of `probability`, which is clipped so that the result is finite."""
    clipped = np.clip(np.asarray(probability, dtype=np.float64), _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    return np.log(clipped / (1 - clipped))


def expit(log_odds: FloatArray) -> FloatArray:
    """Return the probability for `log_odds`, which is clipped to avoid overflow."""
    clipped = np.clip(np.asarray(log_odds, dtype=np.float64), -30, 30)
    return cast(FloatArray, 1 / (1 + np.exp(-clipped)))
