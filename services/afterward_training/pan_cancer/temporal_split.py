"""Split a dataset by patient and by time.

The study splits by date of death, which is unknown at prediction time.
"""

from dataclasses import replace

import numpy as np

from afterward.programs.program import Program
from afterward.timestamps import DAY
from afterward_training.dataset import Dataset
from afterward_training.modeling.cross_validation import make_repeated_folds
from afterward_training.modeling.parallelism import LARGE_ROW_COUNT
from afterward_training.modeling.splits import Split, split_by_patient
from afterward_training.pan_cancer.cancers import count_minority_patients_in_rows
from afterward_training.recipe_types import Folds, TrainingContext

# Each of these counts patients who died.
_MIN_TRAINING_DEATHS = 150
_MIN_TEST_DEATHS = 40
_MIN_VALIDATION_DEATHS = 200
"""With fewer, a single validation set would be less reliable than cross-validation."""


def split_by_patient_and_time(
    dataset: Dataset, program: Program, hash_buckets: tuple[int, ...] = (0,)
) -> Split:
    """Split by patient, then train on labels known before the median `as_of` and test on later rows.

    Falls back to the split by patient if there is no `as_of` or there are too few deaths. Holding out the
    newest patients would discard fewer rows, but they are early in their illness and too few of them die.
    """
    split, fallback_reason = split_by_patient(dataset, program, hash_buckets), "no column 'as_of'"
    if dataset.as_of is not None:
        median_time, fallback_reason = np.median(dataset.as_of), "too few deaths for it"
        training = split.training & (dataset.as_of + (program.horizon_days + 1) * DAY <= median_time)
        held_out = split.held_out & (dataset.as_of >= median_time)
        if (
            count_minority_patients_in_rows(dataset, training) >= _MIN_TRAINING_DEATHS
            and count_minority_patients_in_rows(dataset, held_out) >= _MIN_TEST_DEATHS
        ):
            return Split(
                training,
                held_out,
                "One patient in five was held out, chosen by a hash of their id, and tested in the later "
                "half of the contacts. Training used only the others' labels that were known before that "
                "half began.",
            )
    return replace(
        split, description=f"{split.description} There is no split by time: the rows have {fallback_reason}."
    )


def make_validation_folds(context: TrainingContext) -> Folds:
    """Return cross-validation folds by patient or, for a large dataset, one fold as in the study."""
    folds = make_repeated_folds(context)[0]
    use_single_fold = (
        len(context.dataset) >= LARGE_ROW_COUNT
        and count_minority_patients_in_rows(context.dataset, folds[0].validation_indices)
        >= _MIN_VALIDATION_DEATHS
    )
    return folds[:1] if use_single_fold else folds
