"""Score rows with a stored version, using only predictors that were not fitted on those rows."""

from datetime import datetime
from hashlib import blake2b
from pathlib import Path
from time import time

import numpy as np

from afterward.models.arrays import BoolArray, FloatArray, IntArray, Matrix
from afterward.models.manifest import Manifest
from afterward.models.model import load_model
from afterward.models.registry import TRAINING_ROWS, ModelRegistry
from afterward.programs import PROGRAMS
from afterward_training.dataset import Dataset
from afterward_training.modeling.splits import split_by_patient


def write_training_rows(dataset: Dataset, version_directory: Path) -> None:
    """Write the digests of the rows of `dataset`, so that later runs can recognize training rows."""
    np.save(version_directory / TRAINING_ROWS, np.unique(_hash_rows(dataset)))


def predict_unseen(registry: ModelRegistry, manifest: Manifest, dataset: Dataset) -> FloatArray:
    """Return a risk for each row of `dataset`, or NaN if both stored predictors were fitted on the row.

    `dataset` must be encoded with `manifest.inputs`. The serving predictor scores new rows, and the tested
    predictor scores the remaining rows of held-out patients.
    """
    program, version = manifest.program, manifest.version
    is_new = _find_new_rows(registry, manifest, dataset)
    is_held_out = split_by_patient(dataset, PROGRAMS[program]).held_out & ~is_new
    risks = np.full(len(dataset), np.nan)
    for rows, tested in ((is_new, False), (is_held_out, True)):
        if rows.any():
            risks[rows] = load_model(registry, program, version, tested=tested).predict_risks(dataset.x[rows])
    return risks


def _find_new_rows(registry: ModelRegistry, manifest: Manifest, dataset: Dataset) -> BoolArray:
    """Return a mask of the rows of `dataset` that were not in the version's training table."""
    if manifest.is_lace:
        return np.ones(len(dataset), dtype=bool)
    if TRAINING_ROWS in manifest.checksums:
        registry.verify_checksums(manifest)
        digests = np.load(
            registry.get_version_path(manifest.program, manifest.version) / TRAINING_ROWS, allow_pickle=False
        )
        return np.asarray(~np.isin(_hash_rows(dataset), digests).any(axis=0))
    # Format 1 has no digests. An `as_of` in the future is a shifted date, and proves nothing.
    if dataset.as_of is None:
        return np.zeros(len(dataset), dtype=bool)
    return (datetime.fromisoformat(manifest.created).timestamp() < dataset.as_of) & (dataset.as_of <= time())


def _hash_rows(dataset: Dataset) -> IntArray:
    """Return 64-bit row digests: one array for patient id and inputs, and one for id and any `as_of`."""
    patients = dataset.table["patient"].gather(dataset.row_indices).to_list()
    arrays: list[Matrix | FloatArray] = [dataset.x] if dataset.as_of is None else [dataset.x, dataset.as_of]
    digests = b"".join(
        blake2b(patient.encode() + values.tobytes(), digest_size=8).digest()
        for array in arrays
        for patient, values in zip(patients, array, strict=True)
    )
    return np.frombuffer(digests, dtype="<i8").reshape(len(arrays), len(dataset))
