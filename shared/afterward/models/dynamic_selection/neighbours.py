"""Nearest-neighbour search whose results do not depend on the batch or the machine.

Values are quantized, so squared distances are integers that a float represents exactly, in whatever order a
matrix product sums them. A reference row's index is added to its scaled distance, which breaks ties by index.
"""

import numpy as np

from afterward.models.arrays import FloatArray, IntArray, Matrix

MAX_Z_SCORE = 4.0
"""The maximum absolute value. With `MAX_REFERENCE_ROWS`, it keeps sums exact for up to 1,000 columns."""
MAX_REFERENCE_ROWS = 8_192
_QUANTIZATION_SCALE = 4_096
_DISTANCE_BATCH_SIZE = 250_000
"""Small enough for the processor's cache."""


class NeighbourIndex:
    """A brute-force Euclidean index over at most `MAX_REFERENCE_ROWS` standardized rows."""

    def __init__(self, reference_rows: Matrix | FloatArray) -> None:
        quantized = _quantize_values(reference_rows).T
        self._row_count = len(reference_rows)
        self._squares = quantized**2 * MAX_REFERENCE_ROWS
        self._products = -2 * MAX_REFERENCE_ROWS * quantized
        self._indices = np.arange(self._row_count, dtype=np.float64)
        self._key_matrix = np.vstack([self._products, self._squares.sum(axis=0) + self._indices])

    def find_nearest(
        self, rows: Matrix | FloatArray, count: int, patients: tuple[IntArray, IntArray] | None = None
    ) -> IntArray:
        """Return the indices of the `count` nearest reference rows for each of `rows`, nearest first.

        Columns that are NaN in a query row are ignored. `patients` holds the patient ids of `rows` and of the
        reference rows; if it is given, reference rows of the same patient are ranked last.
        """
        count = min(count, self._row_count)
        quantized, is_missing = _quantize_values(rows), np.isnan(rows)
        left, right = np.column_stack([quantized, np.ones(len(rows))]), self._key_matrix
        if is_missing.any():
            left, right = np.column_stack([left, is_missing]), np.vstack([right, -self._squares])
        nearest_keys = np.empty((len(rows), count))
        batch_size = max(1, _DISTANCE_BATCH_SIZE // self._row_count)
        for start in range(0, len(rows), batch_size):
            batch = slice(start, start + batch_size)
            keys = left[batch] @ right
            if patients is not None:
                np.copyto(keys, 2.0**52 + self._indices, where=patients[0][batch, None] == patients[1])
            keys.partition(count - 1, axis=1)
            nearest_keys[batch] = keys[:, :count]
        nearest_keys.sort(axis=1)
        return nearest_keys.astype(np.int64) % MAX_REFERENCE_ROWS


def _quantize_values(values: Matrix | FloatArray) -> FloatArray:
    """Return `values` clipped, scaled and rounded to integers, with 0 for NaN."""
    quantized: FloatArray = np.rint(
        np.clip(values, -MAX_Z_SCORE, MAX_Z_SCORE) * _QUANTIZATION_SCALE, dtype=np.float64
    )
    quantized[np.isnan(quantized)] = 0
    return quantized
