"""Out-of-sample risks for evaluating a new version: on the held-out patients, or by nested cross-
validation.
"""

from contextlib import suppress
from dataclasses import dataclass
from itertools import batched

import numpy as np

from afterward.errors import UserError
from afterward.models.arrays import FloatArray
from afterward_training import metrics
from afterward_training.dataset import Dataset
from afterward_training.experiment import Experiment, run_outer_fold
from afterward_training.modeling.splits import HASH_BUCKET_COUNT
from afterward_training.progress import ProgressReporter


@dataclass(frozen=True)
class OutOfSample:
    """The rows that a version is evaluated on, and each candidate's risks for them."""

    dataset: Dataset
    risks: dict[str, FloatArray]
    """By candidate name. A row's patient took no part in the tuning, selection, fit or calibration."""
    is_nested: bool = False


def get_held_out(experiment: Experiment) -> OutOfSample:
    """Return the held-out rows of `experiment` and their risks."""
    return OutOfSample(experiment.held_out_result.held_out, experiment.held_out_result.risks)


def predict_out_of_sample(experiment: Experiment) -> OutOfSample:
    """Return the held-out risks, or nested cross-validation risks for all rows.

    Nested cross-validation is used if the held-out patients have too few events to validate a model.
    """
    held_out = experiment.held_out_result.held_out
    if metrics.count_minority_patients(held_out.label, held_out.patient) >= metrics.MIN_VALIDATION_EVENTS:
        return get_held_out(experiment)
    context, folds = experiment.context, [experiment.held_out_result]
    buckets = range(1, HASH_BUCKET_COUNT)
    outer_folds = list(batched(buckets, 2 if context.options.quick else 1, strict=True))
    for hash_buckets in context.progress.track(outer_folds, "Nested cross-validation on all rows"):
        # A fold with too few events to train on is skipped.
        with suppress(UserError):
            fold = run_outer_fold(
                context.program,
                experiment.dataset,
                context.site,
                context.options,
                ProgressReporter(),
                hash_buckets,
            )
            folds.append(fold.held_out_result)
    risks = {
        name: np.concatenate([fold.risks[name] for fold in folds])
        for name in experiment.held_out_result.risks
        if all(name in fold.risks for fold in folds)
    }
    # Model selection is part of the method, so each fold contributes the candidate that it selected.
    risks[experiment.held_out_result.selected] = np.concatenate([fold.risks[fold.selected] for fold in folds])
    dataset_indices = np.empty(len(experiment.dataset.table), dtype=np.int64)
    dataset_indices[experiment.dataset.row_indices] = np.arange(len(experiment.dataset))
    dataset = experiment.dataset.take(
        dataset_indices[np.concatenate([fold.held_out.row_indices for fold in folds])]
    )
    return OutOfSample(dataset, risks, is_nested=True)
