"""Random forests, extra trees and histogram boosting, as plain arrays that do not depend on scikit-learn."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from afterward.models.arrays import BoolArray, FloatArray, IntArray, Matrix, logit
from afterward.models.dynamic_selection.npz_io import read_arrays, write_arrays
from afterward.models.predictors.base import Predictor

type NodeRecords = NDArray[np.void]
"""One tree's nodes, as scikit-learn's structured array."""

_MIN_PROBABILITY = 1e-3
"""A forest can predict exactly 0, whose log-odds would dominate every other member of a blend."""
_BATCH_SIZE = 512
"""Rows traversed together, which bounds memory."""


@dataclass
class Trees(Predictor):
    """A tree ensemble with all nodes concatenated. Field names are the member names of `trees.npz`.

    A child's index is relative to its tree's root, or -1 at a leaf.
    """

    kind = "tree-arrays"
    node_counts: IntArray
    """By tree."""
    left: IntArray
    """The child for a value at or below `threshold`."""
    right: IntArray
    column: IntArray
    threshold: FloatArray
    missing_goes_left: BoolArray
    value: FloatArray
    sample_weight: FloatArray
    intercept: float
    is_boosted: bool
    """Boosted leaves add up to log-odds, and a forest's to a probability."""
    stand_ins: Matrix
    """The fill value for each column. NaN leaves a missing value to `missing_goes_left`."""

    @classmethod
    def from_estimator(cls, estimator: Any, fill_values: Matrix) -> Self:
        """Convert a fitted scikit-learn forest or histogram gradient boosting classifier."""
        if hasattr(estimator, "estimators_"):
            states = [tree.tree_.__getstate__() for tree in estimator.estimators_]
            return cls.from_forest(
                [tree["nodes"] for tree in states], [tree["values"] for tree in states], fill_values
            )
        trees = [predictor.nodes for (predictor,) in estimator._predictors]
        return cls.from_boosting(trees, estimator._baseline_prediction.item(), fill_values)

    @classmethod
    def from_forest(
        cls, trees: Sequence[NodeRecords], values: Sequence[FloatArray], fill_values: Matrix
    ) -> Self:
        """Build a forest from each tree's nodes and `values`, its class weights as nodes by 1 by 2."""
        nodes, class_weights = np.concatenate(trees), np.concatenate(values)[:, 0]
        return cls(
            node_counts=np.array([len(tree) for tree in trees]),
            left=nodes["left_child"].copy(),
            right=nodes["right_child"].copy(),
            column=nodes["feature"].clip(0),
            threshold=nodes["threshold"].copy(),
            missing_goes_left=nodes["missing_go_to_left"] == 1,
            value=class_weights[:, 1] / class_weights.sum(axis=1) / len(trees),
            sample_weight=nodes["weighted_n_node_samples"].copy(),
            intercept=0.0,
            is_boosted=False,
            stand_ins=fill_values,
        )

    @classmethod
    def from_boosting(cls, trees: Sequence[NodeRecords], intercept: float, fill_values: Matrix) -> Self:
        """Build a boosted ensemble from each tree's nodes and the baseline log-odds `intercept`."""
        nodes = np.concatenate(trees)
        return cls(
            node_counts=np.array([len(tree) for tree in trees]),
            left=np.where(nodes["is_leaf"], -1, nodes["left"].astype(np.int64)),
            right=np.where(nodes["is_leaf"], -1, nodes["right"].astype(np.int64)),
            column=nodes["feature_idx"].astype(np.int64),
            threshold=nodes["num_threshold"].copy(),
            missing_goes_left=nodes["missing_go_to_left"] == 1,
            value=nodes["value"].copy(),
            sample_weight=nodes["count"].astype(np.float64),
            intercept=intercept,
            is_boosted=True,
            stand_ins=fill_values,
        )

    def _fill_missing(self, x: Matrix) -> Matrix:
        return np.where(np.isnan(x), self.stand_ins, x)

    @cached_property
    def _roots(self) -> IntArray:
        return np.asarray(self.node_counts.cumsum() - self.node_counts)

    @cached_property
    def _children(self) -> IntArray:
        """Absolute indexes: entry 2n is node n's right child and 2n + 1 its left. A leaf is its own child."""
        relative = np.column_stack([self.right, self.left])
        absolute = relative + np.repeat(self._roots, self.node_counts)[:, None]
        return np.where(relative < 0, np.arange(len(relative))[:, None], absolute).ravel()

    def _sum_leaves(self, x: Matrix) -> FloatArray:
        """Return, for each row of `x`, the sum of the leaf values that it reaches in all trees."""
        cells, row_offsets = x.ravel(), np.arange(len(x))[:, None] * x.shape[1]
        node, has_missing = np.tile(self._roots, (len(x), 1)), np.isnan(cells).any()
        while (self.left.take(node) >= 0).any():
            values = cells.take(row_offsets + self.column.take(node))
            goes_left = values <= self.threshold.take(node)
            if has_missing:
                goes_left |= np.isnan(values) & self.missing_goes_left.take(node)
            node = self._children.take(2 * node + goes_left)
        return np.asarray(self.value.take(node).sum(axis=1))

    def predict_log_odds(self, x: Matrix) -> FloatArray:
        batches = np.array_split(x, 1 + len(x) // _BATCH_SIZE)
        total = self.intercept + np.concatenate(
            [self._sum_leaves(self._fill_missing(batch)) for batch in batches]
        )
        return total if self.is_boosted else _to_clipped_log_odds(total)

    @cached_property
    def _explainer(self) -> Any:
        # shap takes seconds to import, and `lazy import` is unsafe in the scoring service's worker thread.
        import shap

        arrays: dict[str, NDArray[Any]] = {
            "children_left": self.left,
            "children_right": self.right,
            "children_default": np.where(self.missing_goes_left, self.left, self.right),
            "features": self.column,
            "thresholds": self.threshold,
            "values": self.value[:, None],
            "node_sample_weight": self.sample_weight,
        }
        trees = [
            {name: array[start:end].copy() for name, array in arrays.items()}
            for start, end in pairwise([*self._roots, len(self.value)])
        ]
        return shap.TreeExplainer({"trees": trees})

    def explain(self, x: Matrix) -> FloatArray:
        effects = np.asarray(self._explainer.shap_values(self._fill_missing(x), check_additivity=False))
        if self.is_boosted:
            return effects
        # A forest's values add up to a probability. Rescale each row's so that they add up to log-odds.
        base_rate, probability_change = np.ravel(self._explainer.expected_value)[0], effects.sum(axis=1)
        scale = np.full(len(x), 1 / (base_rate * (1 - base_rate)))
        log_odds_change = _to_clipped_log_odds(base_rate + probability_change) - _to_clipped_log_odds(
            base_rate
        )
        np.divide(log_odds_change, probability_change, out=scale, where=np.abs(probability_change) > 1e-9)
        return np.asarray(effects * scale[:, None])

    def write(self, directory: Path) -> None:
        write_arrays(self, directory / "trees.npz")

    @classmethod
    def read(cls, directory: Path) -> Self:
        return read_arrays(cls, directory / "trees.npz")


def _to_clipped_log_odds(probability: FloatArray) -> FloatArray:
    return logit(np.clip(probability, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
