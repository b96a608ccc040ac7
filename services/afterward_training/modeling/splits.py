"""The train/test split by patient, and folds for temporal cross-validation."""

from dataclasses import dataclass
from hashlib import blake2b

import numpy as np

from afterward.models.arrays import BoolArray
from afterward.programs.program import Program
from afterward.timestamps import DAY
from afterward_training.dataset import Dataset
from afterward_training.modeling.cross_validation import make_patient_folds
from afterward_training.recipe_types import Fold, Folds

HASH_BUCKET_COUNT = 5


@dataclass(frozen=True)
class Split:
    """Row masks of the training and held-out sets, and a description for the report."""

    training: BoolArray
    held_out: BoolArray
    """A row can be in neither set."""
    description: str


def split_by_patient(dataset: Dataset, program: Program, hash_buckets: tuple[int, ...] = (0,)) -> Split:
    """Hold out the patients whose id hashes to one of `hash_buckets`.

    The assignment depends only on the id, so it is the same for every program, seed and version.
    """
    ids = dataset.table["patient"].gather(dataset.row_indices)
    held_out_ids = [
        patient_id
        for patient_id in ids.unique()
        if int.from_bytes(blake2b(patient_id.encode()).digest()[:8]) % HASH_BUCKET_COUNT in hash_buckets
    ]
    held_out = ids.is_in(held_out_ids).to_numpy()
    return Split(
        ~held_out,
        held_out,
        "One patient in five was held out with all of their rows, chosen by a hash of their id, so "
        "that every program and version holds out the same patients.",
    )


def make_forward_folds(
    dataset: Dataset, horizon_days: int, period_count: int, fold_count: int, seed: int
) -> list[Folds]:
    """Return `fold_count` folds for each of `period_count` successive periods of `dataset.as_of`.

    A fold validates its patients' rows in the period, and trains on other patients' rows whose labels were
    known when the period began. Patients are grouped at random, because dropping only those who appear on
    both sides would remove the frequently readmitted.
    """
    as_of = dataset.as_of
    assert as_of is not None
    starts = np.quantile(as_of, np.arange(1, period_count + 1) / (period_count + 1))
    label_times = as_of + (horizon_days + 1) * DAY
    patient_folds = make_patient_folds(dataset.label, dataset.patient, fold_count, seed)
    periods = []
    for start, end in zip(starts, [*starts[1:], np.inf], strict=True):
        is_label_known = label_times <= start
        is_in_period = (start <= as_of) & (as_of < end)
        folds = [
            Fold(
                fold.train_indices[is_label_known[fold.train_indices]],
                fold.validation_indices[is_in_period[fold.validation_indices]],
            )
            for fold in patient_folds
        ]
        periods.append(folds)
    return periods
