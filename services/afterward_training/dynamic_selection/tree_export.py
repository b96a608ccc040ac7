"""Conversion of fitted scikit-learn tree ensembles to `FlatTrees` with the same predictions."""

from typing import Any

import numpy as np

from afterward.models.arrays import FloatArray, logit
from afterward.models.predictors.numpy_classifiers import FlatTrees


def flatten_forest(forest: Any) -> FlatTrees:
    """Convert a fitted random forest or extra-trees classifier."""
    trees = [estimator.tree_ for estimator in forest.estimators_]
    return _concatenate_trees(trees, [tree.value[:, 0, 1] / len(trees) for tree in trees], sums_to_share=True)


def flatten_ada_boost(boosted: Any) -> FlatTrees:
    """Convert a fitted `AdaBoostClassifier`.

    Its weighted votes estimate log-odds, so they are not divided by the sum of weights as in scikit-learn.
    """
    trees = [estimator.tree_ for estimator in boosted.estimators_]
    votes = [np.where(tree.value[:, 0, 1] > tree.value[:, 0, 0], 1.0, -1.0) for tree in trees]
    return _concatenate_trees(
        trees, [boosted.estimator_weights_[index] * vote for index, vote in enumerate(votes)]
    )


def flatten_gradient_boosting(boosted: Any) -> FlatTrees:
    """Convert a fitted `GradientBoostingClassifier`."""
    trees = [estimator.tree_ for estimator in boosted.estimators_[:, 0]]
    steps = [boosted.learning_rate * tree.value[:, 0, 0] for tree in trees]
    return _concatenate_trees(trees, steps, intercept=float(logit(boosted.init_.class_prior_[1])))


def _concatenate_trees(
    trees: list[Any], values: list[FloatArray], intercept: float = 0.0, sums_to_share: bool = False
) -> FlatTrees:
    """Concatenate the nodes of `trees` into `FlatTrees`. `values` holds each tree's output per node."""
    sizes = [tree.node_count for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    relative_children = np.vstack(
        [np.column_stack([tree.children_left, tree.children_right]) for tree in trees]
    )
    children = np.where(
        relative_children < 0,
        np.arange(len(relative_children))[:, None],
        relative_children + np.repeat(roots, sizes)[:, None],
    )
    return FlatTrees(
        roots=roots,
        column=np.concatenate([tree.feature for tree in trees]).clip(0),
        threshold=np.concatenate([tree.threshold for tree in trees]),
        children=children.ravel(),
        value=np.concatenate(values),
        depth=max(1, *(int(tree.max_depth) for tree in trees)),
        intercept=intercept,
        sums_to_share=sums_to_share,
    )
