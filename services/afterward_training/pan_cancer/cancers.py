"""Identify the cancer types in a dataset."""

from dataclasses import dataclass

import numpy as np

from afterward.errors import UserError
from afterward.models.arrays import BoolArray, IntArray
from afterward.models.encoding import EncodedColumn
from afterward.terminology.groups import GROUPS
from afterward_training import metrics
from afterward_training.dataset import Dataset
from afterward_training.recipe_types import TrainingContext

CANCER_SITE_COLUMN = "cancer_site"


@dataclass(frozen=True)
class CancerType:
    """A cancer type, identified by the index `column` of a 0/1 column of `Dataset.x`."""

    title: str
    column: int

    def get_row_mask(self, dataset: Dataset) -> BoolArray:
        return np.asarray(dataset.x[:, self.column] == 1)


def find_cancer_types(context: TrainingContext) -> list[CancerType]:
    """Return the dataset's cancer types, most frequent first.

    They are the categories of `cancer_site`, or the categories and flags that `--diagnosis` names. Raises
    `UserError` if it names any other column.
    """
    dataset, requested_names = context.dataset, context.options.diagnoses
    binary_columns = {index: column for index, column in enumerate(dataset.columns) if dataset.is_flag[index]}
    if invalid_names := sorted(set(requested_names) - {column.input for column in binary_columns.values()}):
        raise UserError(
            f"--diagnosis must name categorical or 0/1 columns of the table, not: {', '.join(invalid_names)}."
        )
    cancers = [
        CancerType(_get_cancer_title(column), index)
        for index, column in binary_columns.items()
        if column.input in (requested_names or [CANCER_SITE_COLUMN])
    ]
    return sorted(cancers, key=lambda cancer: -cancer.get_row_mask(dataset).sum())


def _get_cancer_title(column: EncodedColumn) -> str:
    """Return the display name of the cancer type that `column` encodes."""
    if column.category is None:
        return GROUPS[column.input].label if column.input in GROUPS else column.input
    if group := GROUPS.get(f"cancer_{column.category}"):
        return group.label
    return "other cancers" if column.category == "other" else column.category


def count_minority_patients_in_rows(dataset: Dataset, rows: IntArray | BoolArray) -> int:
    """Count the patients in `rows` with the less frequent label, usually those who died.

    A row count would overstate the evidence, because one death labels many rows.
    """
    return metrics.count_minority_patients(dataset.label[rows], dataset.patient[rows])
