"""Masking of identifier columns, which must not reach the training rows that a stored model contains."""

from dataclasses import replace

import numpy as np

from afterward.features.registry import FEATURES
from afterward_training.dataset import Dataset

_MIN_DISTINCT_RATIO = 0.9
"""A column with at least this many distinct values per patient is treated as an identifier."""


def mask_identifier_columns(dataset: Dataset) -> Dataset:
    """Return `dataset` with NaN in every unregistered integer column that is nearly unique per patient.

    Feature selection could otherwise pick such a column by chance.
    """
    x = dataset.x.copy()
    for index, column in enumerate(dataset.columns):
        is_present = ~np.isnan(x[:, index])
        values = x[is_present, index]
        if column.input in FEATURES or dataset.is_flag[index] or (values != np.rint(values)).any():
            continue
        # Use the table's values, since a long number loses digits as float32.
        original_values = dataset.table[column.input].gather(dataset.row_indices[is_present])
        if original_values.n_unique() >= _MIN_DISTINCT_RATIO * len(np.unique(dataset.patient[is_present])):
            x[:, index] = np.nan
    return replace(dataset, x=x)
