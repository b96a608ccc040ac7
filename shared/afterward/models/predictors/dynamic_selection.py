"""Complication-aware dynamic selection: for each patient, the most competent classifier of a pool."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from afterward.models.arrays import BoolArray, FloatArray, IntArray, Matrix, expit
from afterward.models.dynamic_selection.competence import (
    MetaClassifier,
    MetaFeatures,
    compute_soft_vote,
    select_voters,
)
from afterward.models.dynamic_selection.npz_io import read_arrays, write_arrays
from afterward.models.dynamic_selection.pool import ClassifierPool, PoolMember
from afterward.models.dynamic_selection.regions import Embeddings, ReferenceSet
from afterward.models.predictors.base import BatchPrediction, Predictor

_BATCH_SIZE = 512
_WEAK_AUC = 0.6
_NO_SUBGROUPS_NOTE = "Training had too few stays or diagnoses to form subgroups, so all patients were pooled."


@dataclass
class Embedder:
    """Maps rows into the spaces of the reference set. Field names are the member names of `frame.npz`."""

    features: IntArray
    """Indices into the imputer's columns."""
    diagnoses: IntArray
    """Indices into the encoded matrix's columns."""
    usual_log_odds: float
    """The log-odds of the base rate."""

    def compute_embeddings(self, x: Matrix, z: Matrix, log_odds: FloatArray) -> Embeddings:
        """Return the embeddings of rows `x`, given their imputed values `z` and the pool's `log_odds`."""
        # Subtract the base rate: it is so low that every member would otherwise always predict negative.
        return Embeddings(z[:, self.features], x[:, self.diagnoses], expit(log_odds - self.usual_log_odds))


@dataclass(frozen=True)
class ClassifierChoice:
    """The pool's output for a batch, and the mask of members selected to vote. All are rows by members."""

    log_odds: FloatArray
    competence: FloatArray
    voting: BoolArray

    @property
    def leader(self) -> IntArray:
        """The index of each row's most competent voting member."""
        return np.asarray(np.where(self.voting, self.competence, -1).argmax(axis=1))

    def select_rows(self, row_indices: IntArray) -> ClassifierChoice:
        return ClassifierChoice(
            self.log_odds[row_indices], self.competence[row_indices], self.voting[row_indices]
        )


@dataclass
class DynamicSelection(Predictor):
    """Predicts each row with the pool members that the meta-classifier rates most competent for it."""

    kind = "dynamic-selection"
    pool: ClassifierPool
    embedder: Embedder
    reference_set: ReferenceSet
    meta_classifier: MetaClassifier

    @cached_property
    def _meta_features(self) -> MetaFeatures:
        return MetaFeatures(self.reference_set, self.meta_classifier.in_tenths)

    def estimate_competence(self, embeddings: Embeddings) -> FloatArray:
        """Return, as rows by members, the probability that the member classifies the row correctly."""
        regions = self.reference_set.find_regions(
            embeddings, self.meta_classifier.neighbours, self.meta_classifier.with_f6
        )
        return self.meta_classifier.estimate_competence(
            self._meta_features.iter_features(embeddings.support, regions)
        )

    def choose_classifiers(self, x: Matrix) -> ClassifierChoice:
        """Run the pool on `x`, and select the members that vote on each row."""
        log_odds, competence = np.empty((2, len(x), len(self.pool.members)))
        for start in range(0, len(x), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            z = self.pool.imputer.impute(x[batch])
            log_odds[batch] = self.pool.predict_log_odds(z)
            competence[batch] = self.estimate_competence(
                self.embedder.compute_embeddings(x[batch], z, log_odds[batch])
            )
        return ClassifierChoice(
            log_odds,
            competence,
            select_voters(competence, self.pool.get_eligibility_mask(x), self.meta_classifier.tie),
        )

    def predict_log_odds(self, x: Matrix) -> FloatArray:
        choice = self.choose_classifiers(x)
        return compute_soft_vote(choice.log_odds, choice.voting)

    def predict_batch(self, x: Matrix) -> BatchPrediction:
        """Choose the classifiers once, and derive the log-odds, notes and SHAP values from that choice."""
        choice = self.choose_classifiers(x)
        return BatchPrediction(
            compute_soft_vote(choice.log_odds, choice.voting),
            self._describe_choice(choice),
            lambda row_indices: self._explain_choice(x[row_indices], choice.select_rows(row_indices)),
        )

    def explain(self, x: Matrix) -> FloatArray:
        return self._explain_choice(x, self.choose_classifiers(x))

    def _explain_choice(self, x: Matrix, choice: ClassifierChoice) -> FloatArray:
        """Return the mean SHAP values of each row's voters, treating `choice` as fixed.

        The difference between a member's baseline and the base rate is attributed to its rule's diagnoses.
        """
        z = self.pool.imputer.impute(x)
        effects = np.zeros(x.shape)
        for index in np.flatnonzero(choice.voting.any(axis=0)):
            member, rows = self.pool.members[index], np.flatnonzero(choice.voting[:, index])
            member_effects = member.calibration.slope * self.pool.predictors[index].explain(
                z[rows][:, member.columns]
            )
            effects[np.ix_(rows, self.pool.imputer.columns[list(member.columns)])] += member_effects
            baseline_offset = (
                choice.log_odds[rows, index] - member_effects.sum(axis=1) - self.embedder.usual_log_odds
            )
            conditions = member.rule.conditions
            residual = baseline_offset - sum(condition.shift for condition in conditions)
            for condition in conditions:
                effects[rows, condition.column] += condition.shift + residual / len(conditions)
        return np.asarray(effects / choice.voting.sum(axis=1, keepdims=True))

    @property
    def has_subgroups(self) -> bool:
        return any(member.rule.conditions for member in self.pool.members)

    def get_notes(self, x: Matrix) -> list[tuple[str, ...]]:
        return self._describe_choice(self.choose_classifiers(x))

    def _describe_choice(self, choice: ClassifierChoice) -> list[tuple[str, ...]]:
        """Return, for each row, the sentences that describe its chosen classifier."""
        common_notes = () if self.has_subgroups else (_NO_SUBGROUPS_NOTE,)
        return [
            _describe_member(self.pool.members[leader], tied_count) + common_notes
            for leader, tied_count in zip(choice.leader, choice.voting.sum(axis=1) - 1, strict=True)
        ]

    def limit_to_member(self, index: int) -> DynamicSelection:
        """Return a copy whose pool contains only the member at `index`."""
        member_slice = slice(index, index + 1)
        pool = ClassifierPool(
            self.pool.imputer, self.pool.members[member_slice], self.pool.predictors[member_slice]
        )
        return replace(
            self,
            pool=pool,
            reference_set=replace(self.reference_set, support=self.reference_set.support[:, member_slice]),
        )

    def write(self, directory: Path) -> None:
        self.pool.write(directory)
        write_arrays(self.embedder, directory / "frame.npz")
        write_arrays(self.reference_set, directory / "kept-rows.npz")
        write_arrays(self.meta_classifier, directory / "judge.npz")

    @classmethod
    def read(cls, directory: Path) -> Self:
        return cls(
            ClassifierPool.read(directory),
            read_arrays(Embedder, directory / "frame.npz"),
            read_arrays(ReferenceSet, directory / "kept-rows.npz"),
            read_arrays(MetaClassifier, directory / "judge.npz"),
        )


def _describe_member(member: PoolMember, tied_count: int) -> tuple[str, ...]:
    """Return sentences on `member` and its performance. `tied_count` other members voted with it."""
    performance = member.record
    tied_text = "1 other classifier" if tied_count == 1 else f"{tied_count} other classifiers"
    return (
        f"Chosen for this patient: {member.algorithm}, trained on {member.rule.description}."
        + (f" It tied with {tied_text}, and they voted." if tied_count else ""),
        f"On {performance.stays:,} stays of such patients "
        f"({performance.events / performance.stays:.0%} readmitted), "
        f"its cross-validated AUC was {performance.auc:.2f}"
        + (", which is little better than chance." if performance.auc < _WEAK_AUC else "."),
    )
