"""The rows that a score flags at each threshold and capacity."""

from dataclasses import dataclass
from math import inf

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from afterward.models.arrays import FloatArray, IntArray, expit
from afterward_training.metrics import compute_threshold_counts
from afterward_training.modeling.calibration import apply_calibration, fit_calibration
from afterward_training.report_data import Score


@dataclass(frozen=True)
class Ranking:
    """A score restricted to the rows that have it, with each value's corresponding risk."""

    score: Score
    label: IntArray
    values: FloatArray
    risks: FloatArray

    @classmethod
    def from_score(cls, score: Score, label: IntArray) -> Ranking:
        """Build the ranking of `score`, dropping rows where it is missing.

        Points are converted to risks by a logistic regression on their normal scores, fitted on these same
        rows.
        """
        present = ~np.isnan(score.values)
        values, label = score.values[present], label[present]
        if score.is_probability:
            return cls(score, label, values, values)
        normal_scores = ndtri((rankdata(values) - 0.5) / len(values))
        return cls(
            score,
            label,
            values,
            expit(apply_calibration(fit_calibration(label, [normal_scores]), normal_scores)),
        )

    def find_cutoff(self, threshold: float) -> float:
        """Return the lowest score value that is flagged at the risk `threshold`."""
        if self.score.is_probability:
            return threshold
        return float(self.values[self.risks >= threshold].min(initial=inf))

    def to_original_scale(self, value: float) -> float:
        """Undo the negation applied to `value` if a lower score means a higher risk."""
        return -value if self.score.negated else value

    def compute_threshold_rates(self, thresholds: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the true and the false positives at each of `thresholds`, as fractions of all rows."""
        levels, true_positives, false_positives = compute_threshold_counts(self.label, self.risks)
        indices = np.searchsorted(-levels, -thresholds, side="right")
        row_count = len(self.label)
        return np.append(0, true_positives)[indices] / row_count, np.append(0, false_positives)[
            indices
        ] / row_count

    def compute_capacity_rates(self, fractions: FloatArray) -> FloatArray:
        """Return the true positives, as a fraction of all rows, when each of `fractions` is flagged.

        The highest scores are flagged first, with interpolation within ties.
        """
        _, true_positives, false_positives = compute_threshold_counts(self.label, self.values)
        flagged_counts, true_positives = (
            np.append(0, true_positives + false_positives),
            np.append(0, true_positives),
        )
        return np.asarray(
            np.interp(fractions, flagged_counts / len(self.label), true_positives / len(self.label))
        )

    def compute_selection_probabilities(self, fraction: float) -> FloatArray:
        """Return each row's probability of being in the top `fraction`, with ties broken at random."""
        higher_count, higher_or_equal_count = rankdata(-self.values, "min") - 1, rankdata(-self.values, "max")
        return np.asarray(
            np.clip(
                (fraction * len(self.values) - higher_count) / (higher_or_equal_count - higher_count), 0, 1
            )
        )
