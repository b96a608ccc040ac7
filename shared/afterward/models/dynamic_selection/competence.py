"""Meta-features, and the meta-classifier that estimates each pool member's competence from them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from afterward.models.arrays import BoolArray, FloatArray, IntArray, Matrix, expit
from afterward.models.dynamic_selection.regions import CompetenceRegions, ReferenceSet

_TENTHS = np.linspace(0.1, 1, 10)


class MetaFeatures:
    """Computes meta-features f1 to f5 of META-DES, and the cirrhosis study's f6.

    With `in_tenths`, each is discretized to a count from 0 to 10, as multinomial naive Bayes requires.
    """

    def __init__(self, reference_set: ReferenceSet, in_tenths: bool) -> None:
        self._in_tenths = in_tenths
        is_positive = reference_set.label[:, None] == 1
        self.is_correct: BoolArray = (reference_set.support > 0.5) == is_positive
        """Reference rows by members: whether the member classified the row correctly."""
        self._correctness = self._scale_features(self.is_correct.astype(np.float64))
        self._true_class_support = self._scale_features(
            np.where(is_positive, reference_set.support, 1 - reference_set.support)
        )

    def iter_features(self, support: FloatArray, regions: CompetenceRegions) -> Iterator[Matrix]:
        """Yield one array of rows by members for each meta-feature.

        `support` is `Embeddings.support` for the rows, and `regions` holds their neighbours.
        """
        for neighbour in regions.by_features.T:
            yield self._correctness[neighbour]  # f1: correctness on each neighbour
        for neighbour in regions.by_features.T:
            yield self._true_class_support[neighbour]  # f2: probability of each neighbour's true class
        yield self._compute_accuracy(regions.by_features)  # f3: local accuracy
        for neighbour in regions.by_outputs.T:
            yield self._correctness[neighbour]  # f4: correctness on each row with a similar output profile
        yield self._scale_features(np.maximum(support, 1 - support))  # f5: confidence
        if regions.by_diagnoses:
            yield self._compute_accuracy(np.hstack(regions.by_diagnoses))  # f6: accuracy on similar diagnoses

    def _compute_accuracy(self, region: IntArray) -> Matrix:
        """Return, as rows by members, each member's accuracy on the reference rows indexed by `region`."""
        size = region.shape[1]
        correct_counts = self.is_correct[region.T].sum(axis=0, dtype=np.int16)
        return np.asarray(self._scale_features(np.arange(size + 1) / size)[correct_counts])

    def _scale_features(self, fractions: FloatArray) -> Matrix:
        """Return `fractions` as float32, discretized to tenths if `in_tenths` was set."""
        return (np.digitize(fractions, _TENTHS) if self._in_tenths else fractions).astype(np.float32)


@dataclass
class MetaClassifier:
    """A fitted linear meta-classifier: logistic regression or multinomial naive Bayes.

    Field names are the member names of `judge.npz`.
    """

    neighbours: int
    """The size of the region of competence."""
    with_f6: bool
    in_tenths: bool
    """Whether meta-features are discretized, which is the case for naive Bayes."""
    weights: Matrix
    intercept: float
    tie: float
    """The tie margin; see `select_voters`."""

    def estimate_competence(self, meta_features: Iterator[Matrix]) -> FloatArray:
        """Return, as rows by members, the probability that the member classifies the row correctly."""
        terms = (weight * values for weight, values in zip(self.weights, meta_features, strict=True))
        total = next(terms)
        for term in terms:
            total += term
        return expit(total + self.intercept)


def select_voters(competence: FloatArray, eligible: BoolArray, tie_margin: float) -> BoolArray:
    """Return a mask, rows by members, of the `eligible` members within `tie_margin` of the most competent.

    A `tie_margin` of NaN selects as plain META-DES does: all eligible members with competence above 0.5, or
    all eligible members if there is none.
    """
    if np.isnan(tie_margin):
        competent = eligible & (competence > 0.5)
        return np.where(competent.any(axis=1, keepdims=True), competent, eligible)
    max_competence = competence.max(axis=1, keepdims=True, where=eligible, initial=0)
    return np.asarray(eligible & (competence >= max_competence - tie_margin))


def compute_soft_vote(log_odds: FloatArray, voting: BoolArray) -> FloatArray:
    """Return each row's mean `log_odds` over the members in the mask `voting`.

    A majority vote would not give a probability.
    """
    return np.asarray((log_odds * voting).sum(axis=1) / voting.sum(axis=1))
