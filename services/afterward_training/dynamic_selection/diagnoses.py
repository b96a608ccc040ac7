"""Selection of the columns that represent complications and comorbidities."""

import numpy as np

from afterward.errors import UserError
from afterward.features.registry import FEATURES
from afterward_training.dataset import Dataset

_MIN_MINORITY_FRACTION = 0.01
_MAX_DIAGNOSES = 64


def find_diagnosis_columns(dataset: Dataset, requested_names: tuple[str, ...]) -> dict[int, str]:
    """Return the display label of each diagnosis column, keyed by its index in `dataset.x`.

    The candidates are `requested_names` or, if that is empty, all 0/1 columns except registered features that
    are not diagnoses. Nearly constant columns are dropped. Raises `UserError` if a requested column is absent
    or not binary.
    """
    binary_columns = {
        column.input: index
        for index, column in enumerate(dataset.columns)
        if column.category is None and dataset.is_flag[index]
    }
    for name in requested_names:
        if dataset.get_column(name) is None:
            raise UserError(f"The table has no column '{name}', which was named as a diagnosis.")
        if name not in binary_columns:
            raise UserError(
                f"The column '{name}' cannot serve as a diagnosis. It must be a feature that holds 0 and 1, "
                "and nothing else but empty cells."
            )
    names = requested_names or [
        name for name in binary_columns if name not in FEATURES or FEATURES[name].is_diagnosis
    ]
    minority_fractions = {
        name: min(np.mean(dataset.x[:, binary_columns[name]] == value) for value in (0, 1)) for name in names
    }
    ranked_names = sorted(
        (name for name in minority_fractions if minority_fractions[name] >= _MIN_MINORITY_FRACTION),
        key=lambda name: -minority_fractions[name],
    )
    return dict(sorted((binary_columns[name], _format_label(name)) for name in ranked_names[:_MAX_DIAGNOSES]))


def _format_label(name: str) -> str:
    """Return the display label of the column `name`, in lower case unless it starts with an acronym."""
    label = FEATURES[name].label if name in FEATURES else name.replace("_", " ")
    return label[:1].lower() + label[1:] if label[1:2].islower() else label
