"""Reject training tables that have too few events or that leak the label."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from afterward.errors import UserError
from afterward.models.arrays import IntArray
from afterward_training.dataset import Dataset
from afterward_training.metrics import compute_auc, has_both_classes
from afterward_training.modeling.splits import Split

MIN_EVENTS = 20
"""The minimum number of patients in each class."""
LEAKAGE_AUC = 0.97
"""No single feature that is available at prediction time predicts readmission or death this well."""
_MIN_GROUP_SIZE = 10
_MAX_SAMPLE_ROWS = 50_000


def require_event_count(dataset: Dataset, min_patients: int = MIN_EVENTS) -> None:
    """Raise `UserError` unless `dataset` has at least `min_patients` patients of each class."""
    if not len(dataset):
        raise UserError(
            f"None of the table's {len(dataset.table):,} rows has a label. A label needs a horizon "
            "that has passed."
        )
    if not has_both_classes(dataset.label):
        raise UserError(
            f"There is only one class: all {len(dataset):,} labelled rows have label {dataset.label[0]}."
        )
    for label, class_name in ((1, "events"), (0, "non-events")):
        patients = dataset.patient[dataset.label == label]
        if (count := len(np.unique(patients))) < min_patients:
            raise UserError(
                f"Too few {class_name}: {len(patients):,} rows of {count} patients have label {label}, and "
                f"at least {min_patients} such patients are needed. Use a longer period, or see "
                "'afterward models recalibrate'."
            )


def require_events_in_split(dataset: Dataset, split: Split, min_held_out_events: int = 1) -> None:
    """Raise `UserError` if either side of `split` has too few patients of a class."""
    if not split.held_out.any():
        raise UserError("Too few events: no row is held out. Use a longer period.")
    for rows, side, min_patients in (
        (split.held_out, "held-out", min_held_out_events),
        (split.training, "training", 10),
    ):
        if (
            min(len(np.unique(dataset.patient[rows & (dataset.label == label)])) for label in (0, 1))
            < min_patients
        ):
            raise UserError(
                f"Too few events: the {rows.sum():,} {side} rows have {dataset.label[rows].sum():,}. "
                "Use a longer period."
            )


def check_label_leakage(dataset: Dataset, column_names: Sequence[str]) -> None:
    """Raise `UserError` if any of `column_names` predicts the label almost perfectly on its own.

    At most `_MAX_SAMPLE_ROWS` evenly spaced rows of `dataset` are checked.
    """
    stride = 1 + len(dataset) // _MAX_SAMPLE_ROWS
    rows, label = dataset.row_indices[::stride], dataset.label[::stride]
    if leaking_columns := [
        name for name in column_names if _is_label_leak(dataset.table[name].gather(rows), label)
    ]:
        raise UserError(
            f"Label leakage in columns: {', '.join(leaking_columns)}. Each predicts the label almost "
            "perfectly on its own, so it cannot have been known at prediction time, and a model that used "
            "it would fail in production. Remove them, or pass --ignore for each."
        )


def _is_label_leak(values: pl.Series, label: IntArray) -> bool:
    """Return whether the order, the categories or the missingness of `values` reveals `label`.

    That is, its AUC is at least `LEAKAGE_AUC`, or it identifies half of the positive rows exactly.
    """
    is_present = values.is_not_null().to_numpy()
    is_categorical = values.dtype == pl.String or values.n_unique() <= _MIN_GROUP_SIZE
    if values.dtype != pl.String:
        numbers = values.to_numpy()
        for filled in (np.where(is_present, numbers, fill_value) for fill_value in (-np.inf, np.inf)):
            if abs(compute_auc(label, filled) - 0.5) >= LEAKAGE_AUC - 0.5:
                return True
    group = (
        values.rank("dense").fill_null(0).to_numpy().astype(np.int64) if is_categorical else is_present * 1
    )
    # Pool rare values. Otherwise a unique id would appear to predict its own row.
    group = np.where((np.bincount(group)[group] < _MIN_GROUP_SIZE) & is_present, group.max() + 1, group)
    sizes, events = np.bincount(group), np.bincount(group, weights=label)
    rates = events / np.maximum(sizes, 1)
    identified_event_count = events[(events == sizes) & (sizes >= 3 * _MIN_GROUP_SIZE)].sum()
    return bool(
        compute_auc(label, rates[group]) >= LEAKAGE_AUC
        or (label.mean() < 0.5 and 2 * identified_event_count >= label.sum())
    )
