"""Vectorized bootstrap of 95% intervals, resampling by patient.

A resample is a count of how often each patient was drawn, so any sum over its rows is a matrix product.
"""

from dataclasses import dataclass
from math import nan

import numpy as np
from scipy.sparse import csr_array
from scipy.stats import binomtest

from afterward.models.arrays import BoolArray, FloatArray, IntArray, expit, logit
from afterward_training import metrics

RESAMPLE_COUNT = 1000
_MAX_CLUSTERS = 10_000
"""Above this many, patients are drawn in random clusters, which bounds memory and preserves the variance."""
_RANKING_BIN_COUNT = 400
"""In resamples, a score is quantized to this many bins. Point estimates are exact."""
_SLOPE_BIN_COUNT = 100


@dataclass(frozen=True)
class IntervalEstimate:
    """A point estimate with its 95% interval."""

    value: float
    low: float
    high: float

    def scale(self, factor: float) -> IntervalEstimate:
        return IntervalEstimate(self.value * factor, self.low * factor, self.high * factor)


@dataclass(frozen=True)
class ResampledMetric:
    """A metric's point estimate and its value in each resample. Subtraction gives a paired difference."""

    value: float
    resamples: FloatArray

    def __sub__(self, other: ResampledMetric) -> ResampledMetric:
        return ResampledMetric(self.value - other.value, self.resamples - other.resamples)

    def to_interval(self) -> IntervalEstimate:
        """Return the 95% percentile interval, with NaN bounds if most resamples are not finite."""
        usable = self.resamples[np.isfinite(self.resamples)]
        if np.isnan(self.value) or len(usable) < len(self.resamples) / 2:
            return IntervalEstimate(self.value, nan, nan)
        low, high = np.percentile(usable, [2.5, 97.5])
        return IntervalEstimate(self.value, float(low), float(high))


class Bootstrap:
    """A fixed set of patient-level resamples of one test set, shared by all of its metrics."""

    def __init__(self, label: IntArray, patient: IntArray) -> None:
        self._label, self._patient = label, patient
        distinct, patient_indices = np.unique(patient, return_inverse=True)
        rng = np.random.default_rng(0)
        self._cluster_count = count = min(len(distinct), _MAX_CLUSTERS)
        self._row_clusters = (rng.permutation(len(distinct)) % count)[patient_indices]
        self._draws = np.empty((RESAMPLE_COUNT, count), dtype=np.float32)
        for draws in self._draws:
            draws[:] = np.bincount(rng.integers(count, size=count), minlength=count)
        self._draws = np.ascontiguousarray(self._draws.T)

    def estimate_ratio(
        self,
        numerator: FloatArray | IntArray | BoolArray,
        denominator: FloatArray | IntArray | BoolArray | None = None,
    ) -> IntervalEstimate:
        """Estimate the sum of `numerator` divided by the sum of `denominator`, or by the row count."""
        terms = (numerator, np.ones(len(numerator)) if denominator is None else denominator)
        by_patient = np.array([np.bincount(self._row_clusters, term, self._cluster_count) for term in terms])
        numerator_sum, denominator_sum = (float(np.sum(term)) for term in terms)
        numerators, denominators = (by_patient.astype(np.float32) @ self._draws).astype(np.float64)
        return ResampledMetric(
            numerator_sum / denominator_sum if denominator_sum else nan,
            _divide_or_nan(numerators, denominators),
        ).to_interval()

    def estimate_proportion(self, numerator: BoolArray, denominator: BoolArray) -> IntervalEstimate:
        """Return `estimate_ratio`, widened to cover the Wilson interval for the number of patients.

        The bootstrap alone gives no interval for a proportion such as 6 of 6, whose resamples never vary.
        """
        estimate, count = (
            self.estimate_ratio(numerator, denominator),
            len(np.unique(self._patient[denominator])),
        )
        if not count:
            return estimate
        wilson = binomtest(round(estimate.value * count), count).proportion_ci(method="wilson")
        low, high = np.fmin(estimate.low, wilson.low), np.fmax(estimate.high, wilson.high)
        return IntervalEstimate(estimate.value, float(low), float(high))

    def resample_ranking_metrics(
        self, score: FloatArray, rows: BoolArray
    ) -> tuple[ResampledMetric, ResampledMetric]:
        """Return the AUC and the average precision of `score` on the rows in the mask `rows`."""
        label = self._label[rows]
        positives, negatives = self._count_by_group(_assign_bins(-score[rows], _RANKING_BIN_COUNT), rows)
        true_positives, false_positives = positives.cumsum(axis=0), negatives.cumsum(axis=0)
        auc = _divide_or_nan(
            (negatives * (true_positives - positives / 2)).sum(axis=0),
            true_positives[-1] * false_positives[-1],
        )
        precision = _divide_or_nan(
            (positives * true_positives / np.maximum(true_positives + false_positives, 1)).sum(axis=0),
            true_positives[-1],
        )
        return (
            ResampledMetric(metrics.compute_auc(label, score[rows]), auc),
            ResampledMetric(metrics.compute_average_precision(label, score[rows]), precision),
        )

    def estimate_calibration_slope(self, probability: FloatArray) -> IntervalEstimate:
        """Estimate the calibration slope of `probability`. Resamples use binned log-odds."""
        slope = metrics.compute_calibration_slope(self._label, probability)
        if np.isnan(slope):
            return IntervalEstimate(nan, nan, nan)
        log_odds = logit(probability)
        bin_indices = _assign_bins(log_odds, _SLOPE_BIN_COUNT)
        positives, negatives = self._count_by_group(bin_indices, np.ones(len(bin_indices), dtype=bool))
        bin_log_odds = (np.bincount(bin_indices, log_odds - log_odds.mean()) / np.bincount(bin_indices))[
            :, None
        ]
        return ResampledMetric(
            slope, _fit_logistic_slopes(bin_log_odds, positives, positives + negatives)
        ).to_interval()

    def estimate_group_rates(self, group: IntArray) -> list[IntervalEstimate]:
        """Estimate the event rate of each group. `group` has each row's group index, from 0."""
        positives, negatives = self._count_by_group(group, np.ones(len(group), dtype=bool))
        observed = np.bincount(group, self._label) / np.bincount(group)
        resamples = _divide_or_nan(positives, positives + negatives)
        return [
            ResampledMetric(float(rate), group_resamples).to_interval()
            for rate, group_resamples in zip(observed, resamples, strict=True)
        ]

    def _count_by_group(self, group: IntArray, rows: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Return the positive and negative counts among `rows`, each with shape (groups, resamples)."""
        cells = (2 * group + self._label[rows], self._row_clusters[rows])
        shape = (2 * (int(group.max()) + 1), self._cluster_count)
        counts = csr_array((np.ones(len(group), dtype=np.float32), cells), shape=shape) @ self._draws
        return counts[1::2].astype(np.float64), counts[::2].astype(np.float64)


def assign_quantile_groups(values: FloatArray, max_groups: int) -> IntArray:
    """Return each value's index among at most `max_groups` quantile groups. Ties share a group."""
    _, ranks, counts = np.unique(values, return_inverse=True, return_counts=True)
    group = (counts.cumsum() - counts / 2) * max_groups // len(values)
    return np.asarray(np.unique(group, return_inverse=True)[1][ranks], dtype=np.int64)


def _assign_bins(values: FloatArray, max_groups: int) -> IntArray:
    """Return each value's bin index: its dense rank, or its quantile group if ranks exceed `max_groups`."""
    distinct, ranks = np.unique(values, return_inverse=True)
    return ranks if len(distinct) <= max_groups else assign_quantile_groups(values, max_groups)


def _divide_or_nan(numerator: FloatArray, denominator: FloatArray) -> FloatArray:
    """Divide element-wise, with NaN where `denominator` is zero."""
    return np.asarray(
        np.divide(numerator, denominator, out=np.full(numerator.shape, nan), where=denominator != 0)
    )


def _fit_logistic_slopes(bin_log_odds: FloatArray, positives: FloatArray, totals: FloatArray) -> FloatArray:
    """Return the logistic slope of each resample, by Newton's method on binned counts.

    A resample that does not converge, because its classes are separable, gives NaN.
    """
    intercept, slope = logit(positives.sum(axis=0) / totals.sum(axis=0)), np.zeros(positives.shape[1])
    for _ in range(12):
        fitted = expit(intercept + slope * bin_log_odds)
        residual, weight = positives - totals * fitted, totals * fitted * (1 - fitted)
        intercept_gradient, slope_gradient = residual.sum(axis=0), (residual * bin_log_odds).sum(axis=0)
        w0, w1, w2 = ((weight * bin_log_odds**power).sum(axis=0) for power in range(3))
        slope_step = _divide_or_nan(w0 * slope_gradient - w1 * intercept_gradient, w0 * w2 - w1**2)
        intercept, slope = (
            intercept + _divide_or_nan(intercept_gradient - w1 * slope_step, w0),
            slope + slope_step,
        )
    return np.where(np.abs(slope_step) < 1e-4, slope, nan)
