"""The study's two steps of feature selection: univariate screening, then a lasso."""

import numpy as np
from scipy.special import chdtrc, gammaln
from scipy.stats import rankdata
from sklearn.linear_model import Lasso

from afterward.models.arrays import BoolArray, FloatArray, IntArray, Matrix
from afterward.models.dynamic_selection.imputation import compute_mean_and_scale, standardize

SIGNIFICANCE_LEVEL = 0.05
_MIN_EXPECTED_COUNT = 5
"""If any cell's expected count is lower, Fisher's exact test replaces the chi-square test."""
_MAX_COLUMNS = 20
_MIN_EVENTS_PER_COLUMN = 5


def compute_p_values(x: Matrix, label: IntArray, is_flag: BoolArray) -> FloatArray:
    """Return each column's two-sided p-value for association with `label`, ignoring missing values.

    `is_flag` marks the binary columns. An empty or constant column gets 1.
    """
    p_values = np.ones(x.shape[1])
    p_values[~is_flag] = _compute_mann_whitney_p_values(x[:, ~is_flag], label)
    p_values[is_flag] = _compute_contingency_p_values(x[:, is_flag], label)
    return p_values


def _compute_mann_whitney_p_values(x: Matrix, label: IntArray) -> FloatArray:
    """Return Mann-Whitney p-values by normal approximation. Using the ranks' variance corrects for ties."""
    is_present = ~np.isnan(x)
    row_count, event_count = is_present.sum(axis=0), label @ is_present
    ranks = np.where(is_present, rankdata(np.where(is_present, x, np.inf), axis=0) - (row_count + 1) / 2, 0)
    variance = (
        event_count
        * (row_count - event_count)
        / (row_count * (row_count - 1)).clip(1)
        * (ranks**2).sum(axis=0)
    )
    return np.asarray(chdtrc(1, (label @ ranks) ** 2 / variance.clip(1e-9)))


def _compute_contingency_p_values(x: Matrix, label: IntArray) -> FloatArray:
    """Return p-values for binary columns, by chi-square or, for small expected counts, Fisher's exact
    test.
    """
    is_present = ~np.isnan(x)
    row_count, event_count = is_present.sum(axis=0).astype(np.float64), label @ is_present
    flagged_count, joint_count = (x == 1).sum(axis=0), label @ (x == 1)
    margins = 1.0 * flagged_count * (row_count - flagged_count) * event_count * (row_count - event_count)
    p_values = chdtrc(
        1, row_count * (joint_count * row_count - flagged_count * event_count) ** 2 / margins.clip(1)
    )
    min_expected_count = (
        np.minimum(flagged_count, row_count - flagged_count)
        * np.minimum(event_count, row_count - event_count)
        / row_count.clip(1)
    )
    for column in np.flatnonzero((min_expected_count < _MIN_EXPECTED_COUNT) & (margins > 0)):
        p_values[column] = _compute_fisher_p_value(
            int(row_count[column]), event_count[column], flagged_count[column], joint_count[column]
        )
    return np.asarray(p_values)


def _compute_fisher_p_value(row_count: int, event_count: int, flagged_count: int, joint_count: int) -> float:
    """Return the two-sided p-value of Fisher's exact test on a 2x2 table.

    Of `row_count` rows, `event_count` are positive, `flagged_count` have the flag, and `joint_count` have
    both. SciPy's version takes a millisecond, and a full training run makes tens of thousands of calls.
    """
    possible_counts = np.arange(
        max(0, event_count + flagged_count - row_count), min(event_count, flagged_count) + 1
    )
    cells = np.array(
        [
            possible_counts,
            event_count - possible_counts,
            flagged_count - possible_counts,
            row_count - event_count - flagged_count + possible_counts,
        ]
    )
    log_weights = -gammaln(cells + 1).sum(axis=0)
    weights = np.exp(log_weights - log_weights.max())
    return float(
        weights[weights <= weights[joint_count - possible_counts[0]] * (1 + 1e-7)].sum() / weights.sum()
    )


def select_columns(
    x: Matrix, label: IntArray, is_flag: BoolArray, cohort_columns: IntArray | None = None
) -> IntArray:
    """Return the sorted indices of the columns that pass univariate screening and a lasso.

    If none does, the column with the smallest p-value is returned. The lasso admits a column if its z-score,
    given the others, exceeds a penalty that rises with the number of columns. For a subgroup,
    `cohort_columns` holds the columns selected on the whole cohort: they skip screening and have a low
    penalty, while the others, being tested a second time, have a higher one.
    """
    p_values = compute_p_values(x, label, is_flag)
    is_candidate, penalty = (
        p_values < SIGNIFICANCE_LEVEL,
        np.full(len(p_values), np.sqrt(max(2.0, np.log(len(p_values))))),
    )
    if cohort_columns is not None:
        penalty *= np.sqrt(2)
        is_candidate[cohort_columns], penalty[cohort_columns] = True, 1.0
    is_candidate[p_values.argmin()] = True
    columns = np.flatnonzero(is_candidate)
    lasso = Lasso(alpha=label.std() / np.sqrt(len(label)), precompute=True, tol=1e-3, max_iter=10_000)
    lasso.fit(standardize_and_impute(x[:, columns]) / penalty[columns], label)
    coefficient_sizes = np.abs(lasso.coef_) / penalty[columns]
    minority_count = min(label.sum(), len(label) - label.sum())
    count = max(
        1, min((coefficient_sizes > 1e-9).sum(), minority_count // _MIN_EVENTS_PER_COLUMN, _MAX_COLUMNS)
    )
    return np.sort(columns[np.lexsort((p_values[columns], -coefficient_sizes))[:count]])


def standardize_and_impute(x: Matrix) -> FloatArray:
    """Return the z-scores of `x`, with 0 for missing values."""
    return np.nan_to_num(standardize(x, *compute_mean_and_scale(x))).astype(np.float64)
