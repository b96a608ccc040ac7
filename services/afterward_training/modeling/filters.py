"""Unsupervised filters that drop nearly constant, mostly missing and correlated columns."""

from collections.abc import Sequence

import numpy as np

from afterward_training.dataset import Dataset, compute_quantiles

_MAX_SAMPLE_ROWS = 20_000
"""Enough rows to estimate a correlation."""


def select_informative_columns(
    dataset: Dataset,
    max_missing_rate: float = 0.20,
    max_flag_missing_rate: float = 0.02,
    max_mode_frequency: float = 0.95,
) -> list[int]:
    """Return the indices of the columns that are neither too often missing nor nearly constant.

    `max_flag_missing_rate` applies to 0/1 columns. `max_mode_frequency` is a fraction of the non-missing
    values. The defaults are the cancer study's. If no column passes, all are returned.
    """
    missing_rates = np.isnan(dataset.x).mean(axis=0)
    # A value that occurs in more than half of the rows is their median.
    mode_frequencies = (dataset.x == compute_quantiles(dataset.x, [0.5])).mean(axis=0)
    passes = missing_rates <= np.where(dataset.is_flag, max_flag_missing_rate, max_missing_rate)
    passes &= mode_frequencies <= max_mode_frequency * (1 - missing_rates)
    return [int(column) for column in np.flatnonzero(passes | ~passes.any())]


def select_uncorrelated_columns(dataset: Dataset, ranked: Sequence[int], limit: float = 0.8) -> list[int]:
    """Return the columns of `ranked` whose correlation with every earlier retained one is within `limit`.

    Pearson's r is computed over the rows that have both values. For two 0/1 columns, such as encoded
    categories, its magnitude equals Cramér's V.
    """
    x = dataset.x[:: 1 + len(dataset) // _MAX_SAMPLE_ROWS][:, ranked]
    is_present = (~np.isnan(x)).astype(np.float64)
    values = np.nan_to_num(x - compute_quantiles(x, [0.5])).astype(np.float64)
    pair_counts, sums = is_present.T @ is_present, values.T @ is_present
    variances = np.maximum(pair_counts * ((values**2).T @ is_present) - sums**2, 0)
    is_correlated = np.abs(pair_counts * (values.T @ values) - sums * sums.T) > limit * np.sqrt(
        variances * variances.T
    )
    is_correlated &= (pair_counts >= 10) & (variances > 0) & (variances.T > 0)
    retained: list[int] = []
    for index in range(len(ranked)):
        if not is_correlated[index, retained].any():
            retained.append(index)
    return [ranked[index] for index in retained]
