"""The reference set, and the regions of competence that it provides for a query row."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from afterward.models.arrays import FloatArray, IntArray, Matrix
from afterward.models.dynamic_selection.neighbours import MAX_Z_SCORE, NeighbourIndex

OUTPUT_NEIGHBOUR_COUNT = 5
"""The number of neighbours by output profile: Kp in META-DES."""
_TIE_BREAK_SCALE = 1 / 64
"""Scales features down, so that they only break ties between rows with the same diagnoses."""


@dataclass(frozen=True)
class Embeddings:
    """The coordinates of rows in the feature, diagnosis and output-profile spaces."""

    features: Matrix
    diagnoses: Matrix
    support: FloatArray
    """Rows by members: the outcome's probability at a base rate of 50%. Above 0.5 predicts positive."""

    @property
    def by_outputs(self) -> FloatArray:
        """The output profiles, rescaled to the full range of `NeighbourIndex`."""
        return (2 * self.support - 1) * MAX_Z_SCORE

    @property
    def by_diagnoses(self) -> Matrix:
        """The diagnoses, followed by the scaled-down features that break ties."""
        return np.hstack([np.nan_to_num(self.diagnoses), self.features * np.float32(_TIE_BREAK_SCALE)])


@dataclass(frozen=True)
class CompetenceRegions:
    """The indices of each row's neighbours in the reference set, nearest first, in each space."""

    by_features: IntArray
    by_outputs: IntArray
    by_diagnoses: tuple[IntArray, ...]
    """The negative neighbours, then equally many positive ones. Empty if f6 is disabled."""

    def truncate(self, count: int, with_f6: bool) -> CompetenceRegions:
        """Return the regions limited to `count` neighbours by features and by diagnoses."""
        by_diagnoses = tuple(class_region[:, :count] for class_region in self.by_diagnoses) if with_f6 else ()
        return CompetenceRegions(self.by_features[:, :count], self.by_outputs, by_diagnoses)


@dataclass
class ReferenceSet:
    """The training rows among which neighbours are found. Field names are the members of `kept-rows.npz`.

    This is patient data, without identifiers or dates and in random order.
    """

    features: Matrix
    diagnoses: Matrix
    support: FloatArray
    """Out-of-fold predictions, with folds split by patient."""
    label: IntArray

    @property
    def embeddings(self) -> Embeddings:
        return Embeddings(self.features, self.diagnoses, self.support)

    @cached_property
    def _feature_index(self) -> NeighbourIndex:
        return NeighbourIndex(self.features)

    @cached_property
    def _output_index(self) -> NeighbourIndex:
        return NeighbourIndex(self.embeddings.by_outputs)

    @cached_property
    def _diagnosis_indexes_by_class(self) -> list[tuple[IntArray, NeighbourIndex]]:
        """For label 0 and label 1: the row indices, and a neighbour index of their diagnosis embeddings."""
        classes = [np.flatnonzero(self.label == outcome) for outcome in (0, 1)]
        return [(rows, NeighbourIndex(self.embeddings.by_diagnoses[rows])) for rows in classes]

    def find_regions(
        self, embeddings: Embeddings, count: int, with_f6: bool, patient: IntArray | None = None
    ) -> CompetenceRegions:
        """Return the `count` nearest reference rows for each row of `embeddings`, in each space.

        When querying the reference rows themselves, pass their ids as `patient`, so that no patient is their
        own neighbour.
        """
        patient_ids = None if patient is None else (patient, patient)
        regions_by_class = []
        if with_f6:
            count_per_class = min(count, *(len(rows) for rows, _ in self._diagnosis_indexes_by_class))
            for rows, neighbours in self._diagnosis_indexes_by_class:
                class_patient_ids = None if patient is None else (patient, patient[rows])
                regions_by_class.append(
                    rows[neighbours.find_nearest(embeddings.by_diagnoses, count_per_class, class_patient_ids)]
                )
        return CompetenceRegions(
            self._feature_index.find_nearest(embeddings.features, count, patient_ids),
            self._output_index.find_nearest(embeddings.by_outputs, OUTPUT_NEIGHBOUR_COUNT, patient_ids),
            tuple(regions_by_class),
        )
