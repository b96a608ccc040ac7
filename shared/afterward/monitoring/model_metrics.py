"""Model metrics computed from histograms. A metric is None if the sample is too small."""

from math import sqrt
from typing import NamedTuple

import numpy as np

from afterward.monitoring.histograms import MONITORED_INPUTS, UNKNOWN_OUTCOME, FloatArray, RiskHistogram

MIN_ASSESSMENTS = 20
MIN_EVENTS = 20
MIN_DRIFT_ASSESSMENTS = 200

# Indices on the intervention axis of a `RiskHistogram`.
WITHOUT_INTERVENTION = [0]
WITH_INTERVENTION = [1]
ALL_PATIENTS = [0, 1]

_Z_95 = 1.96
_BAND_COUNT = 5
_MIN_DRIFT_Z_SCORE = 4
_MIN_STANDARDIZED_DIFFERENCE = 0.25
_MIN_MISSING_RATE_CHANGE = 0.1


class MetricEstimate(NamedTuple):
    """A point estimate with its 95% confidence interval."""

    value: float
    low: float
    high: float


class AccuracyMetrics(NamedTuple):
    matured: int
    events: int
    auc: MetricEstimate | None = None
    calibration: MetricEstimate | None = None
    """Observed over expected."""
    bands: tuple[tuple[float, float], ...] = ()
    """Expected and observed rates, by risk quintile."""


class ScoringMetrics(NamedTuple):
    assessments: int
    alert_rate: float | None = None
    missing_rate: float | None = None
    mean_risk: float | None = None
    drift: float | None = None


class InputDrift(NamedTuple):
    feature: str
    missing: tuple[float, float]
    mean: tuple[float | None, float | None]
    """`missing` and `mean` are each a pair: the reference period, then the recent period."""
    size: float
    """The change as a multiple of the smallest change that is reported."""


def compute_accuracy_metrics(
    histogram: RiskHistogram, intervention: list[int] = WITHOUT_INTERVENTION
) -> AccuracyMetrics:
    """Return the AUC and calibration of the labeled assessments in the `intervention` groups."""
    negatives, positives = histogram.risks[intervention, :UNKNOWN_OUTCOME].sum(axis=0)
    expected = histogram.expected[intervention, :UNKNOWN_OUTCOME].sum(axis=(0, 1))
    positive_count, negative_count = int(positives.sum()), int(negatives.sum())
    labeled_count = positive_count + negative_count
    if min(positive_count, negative_count) < MIN_EVENTS or not expected.sum():
        return AccuracyMetrics(labeled_count, positive_count)
    ratio = positive_count / expected.sum()
    error_factor = np.exp(_Z_95 * sqrt(1 / positive_count - 1 / labeled_count))
    totals = negatives + positives
    bands = zip(*_sum_by_quintile(totals, totals, positives, expected), strict=True)
    return AccuracyMetrics(
        labeled_count,
        positive_count,
        _compute_auc(negatives / negative_count, positives / positive_count, negative_count, positive_count),
        MetricEstimate(float(ratio), float(ratio / error_factor), float(ratio * error_factor)),
        tuple(
            (float(predicted / size), float(observed / size)) for size, observed, predicted in bands if size
        ),
    )


def _compute_auc(
    negatives: FloatArray, positives: FloatArray, negative_count: int, positive_count: int
) -> MetricEstimate:
    """Return the AUC with DeLong's 95% interval. Risks in the same bin count as tied.

    `negatives` and `positives` are each class's fraction in each risk bin.
    """
    negatives_below = np.cumsum(negatives) - negatives / 2
    positives_above = 1 - np.cumsum(positives) + positives / 2
    auc = float(positives @ negatives_below)
    positive_variance = positives @ (negatives_below - auc) ** 2 / (positive_count - 1)
    negative_variance = negatives @ (positives_above - auc) ** 2 / (negative_count - 1)
    margin = _Z_95 * sqrt(positive_variance + negative_variance)
    return MetricEstimate(auc, max(0, auc - margin), min(1, auc + margin))


def _sum_by_quintile(bin_counts: FloatArray, *arrays: FloatArray) -> list[FloatArray]:
    """Group the risk bins into the quintiles of `bin_counts`, and sum each of `arrays` by quintile."""
    quantiles = (np.cumsum(bin_counts) - bin_counts / 2) / bin_counts.sum()
    band_indices = np.minimum((quantiles * _BAND_COUNT).astype(int), _BAND_COUNT - 1)
    return [np.bincount(band_indices, array, _BAND_COUNT).astype(float) for array in arrays]


def compute_scoring_metrics(
    histogram: RiskHistogram, reference: RiskHistogram | None = None
) -> ScoringMetrics:
    """Return the metrics that need no labels. Drift is measured against `reference`, if there is one."""
    size = histogram.size
    if size < MIN_ASSESSMENTS:
        return ScoringMetrics(size)
    return ScoringMetrics(
        assessments=size,
        alert_rate=float(histogram.days[1].sum() / size),
        missing_rate=float(histogram.marks[0] / size),
        mean_risk=float(histogram.expected.sum() / size),
        drift=_compute_stability_index(histogram, reference) if reference else None,
    )


def _compute_stability_index(histogram: RiskHistogram, reference: RiskHistogram) -> float | None:
    """Return the population stability index over the risk quintiles of `reference`.

    Returns None if either sample is too small.
    """
    if min(histogram.size, reference.size) < MIN_DRIFT_ASSESSMENTS / 2:
        return None
    reference_counts = reference.risks.sum(axis=(0, 1))
    recent_counts = histogram.risks.sum(axis=(0, 1))
    quintiles = _sum_by_quintile(reference_counts, reference_counts, recent_counts)
    expected, actual = (np.maximum(counts / counts.sum(), 0.005) for counts in quintiles)
    return float((actual - expected) @ np.log(actual / expected))


def find_input_drift(histogram: RiskHistogram, reference: RiskHistogram) -> list[InputDrift] | None:
    """Return the inputs whose mean or missing rate differs from `reference`, largest change first.

    A change must be both statistically significant and large enough to matter. Returns None if either sample
    is too small.
    """
    sizes = np.array([[reference.size], [histogram.size]])
    if sizes.min() < MIN_DRIFT_ASSESSMENTS / 2:
        return None
    present, sums, squares = np.stack([reference.inputs, histogram.inputs], axis=1)
    with np.errstate(all="ignore"):
        missing, mean = 1 - present / sizes, np.where(present >= MIN_ASSESSMENTS, sums / present, np.nan)
        variance = np.maximum(squares / present - mean**2, 1e-9)
        mean_error = np.sqrt((variance / present).sum(axis=0))
        missing_error = np.sqrt((missing * (1 - missing) / sizes).sum(axis=0))
        mean_limit = np.maximum(
            _MIN_DRIFT_Z_SCORE * mean_error, _MIN_STANDARDIZED_DIFFERENCE * np.sqrt(variance.mean(axis=0))
        )
        missing_limit = np.maximum(_MIN_DRIFT_Z_SCORE * missing_error, _MIN_MISSING_RATE_CHANGE)
        change = np.fmax(abs(mean[1] - mean[0]) / mean_limit, abs(missing[1] - missing[0]) / missing_limit)
    means = np.where(np.isnan(mean), None, mean).T.tolist()  # type: ignore[call-overload]
    return [
        InputDrift(
            MONITORED_INPUTS[index],
            (missing[0, index], missing[1, index]),
            tuple(means[index]),
            change[index],
        )
        for index in np.argsort(-change)
        if change[index] >= 1
    ]
