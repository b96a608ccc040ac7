"""Reads the tree ensembles of model format 1, whichever scikit-learn version fitted them.

A skops file is a zip of `schema.json` and NumPy arrays. Only arrays are read; no estimator is constructed.
"""

import json
from io import BytesIO
from pathlib import Path
from typing import Any, Self
from zipfile import ZipFile

import numpy as np

from afterward.models.predictors.trees import Trees


class SkopsTrees(Trees):
    """A reader for `trees.skops`. Saving it writes the format of `Trees`."""

    @classmethod
    def read(cls, directory: Path) -> Self:
        with ZipFile(directory / "trees.skops") as archive:

            def read_array(node: Any) -> Any:
                return np.load(BytesIO(archive.read(node["file"])), allow_pickle=False)

            estimator, fill_values = json.loads(archive.read("schema.json"))["content"]
            attributes = _get_attributes(estimator)
            if "estimators_" in attributes:
                trees = [
                    _get_attributes(_get_attributes(node)["tree_"])
                    for node in attributes["estimators_"]["content"]
                ]
                return cls.from_forest(
                    [read_array(tree["nodes"]) for tree in trees],
                    [read_array(tree["values"]) for tree in trees],
                    read_array(fill_values),
                )
            trees = [_get_attributes(node["content"][0]) for node in attributes["_predictors"]["content"]]
            return cls.from_boosting(
                [read_array(tree["nodes"]) for tree in trees],
                read_array(attributes["_baseline_prediction"]).item(),
                read_array(fill_values),
            )


def _get_attributes(object_node: Any) -> Any:
    """Return the attribute dictionary of an object's node in a skops schema."""
    return object_node["content"]["content"]
