"""Small cohorts for the tests of dynamic selection."""

from dataclasses import replace

import numpy as np
import polars as pl

from afterward.models.arrays import expit
from afterward_training.dataset import Dataset
from afterward_training.dynamic_selection.diagnoses import find_diagnosis_columns
from afterward_training.dynamic_selection.pool_fitting import FittedPool, PoolConfig, fit_pool

SMALL = PoolConfig(diagnoses={}, rules=2, trees=5, inner_folds=2)


def generate_interaction_table(stay_count: int, seed: int = 0) -> pl.DataFrame:
    """Return a training table in which the effect of sodium depends on ascites.

    Bilirubin raises everyone's risk. Sodium lowers it with ascites, and raises it less without. `gout` and
    `idle` are noise.
    """
    rng = np.random.default_rng(seed)
    ascites, gout = rng.random((2, stay_count)) < 0.5
    sodium, bilirubin, idle = rng.normal(size=(3, stay_count))
    risk = expit(-1.2 + 0.5 * bilirubin + np.where(ascites, -2.0, 0.7) * sodium)
    return pl.DataFrame(
        {
            "patient": [f"patient-{number}" for number in rng.integers(2 * stay_count, size=stay_count)],
            "label": rng.binomial(1, risk),
            "ascites": ascites.astype(int),
            "gout": gout.astype(int),
            "sodium_last": np.where(rng.random(stay_count) < 0.05, np.nan, 135 + 4 * sodium),
            "bilirubin_last": 3 + 0.5 * bilirubin,
            "idle": idle,
        }
    ).fill_nan(None)


def fit_small_pool(dataset: Dataset, **overrides: int) -> FittedPool:
    """Fit a pool with the `SMALL` configuration, changed by `overrides`."""
    return fit_pool(dataset, replace(SMALL, diagnoses=find_diagnosis_columns(dataset, ()), **overrides))
