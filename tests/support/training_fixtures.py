"""Simulated tables and small models for the tests of training and scoring."""

import numpy as np
import polars as pl

from afterward.features.definitions import get_definition_versions
from afterward.models.arrays import expit
from afterward.models.manifest import Calibration, Manifest, ModelInput
from afterward.models.predictors.base import save_predictor
from afterward.models.predictors.linear import LinearPredictor, LinearTerms
from afterward.models.registry import PREDICTOR_DIRECTORY, ModelRegistry


def generate_discharges(row_count=600, seed=0, base=-1.3, noise_columns=0):
    """Return a table of `row_count` discharges with a known true risk, about two per patient.

    Risk rises with admissions and age, and falls with sodium. `base` is the log-odds of an average patient.
    """
    rng = np.random.default_rng(seed)
    admissions = rng.poisson(1.2, row_count)
    age = rng.integers(30, 95, row_count)
    sodium = rng.normal(137, 4, row_count)
    risk = expit(base + 0.7 * (admissions - 1.2) + 0.02 * (age - 62) - 0.2 * (sodium - 137))
    days = np.datetime64("2023-01-01") + rng.integers(700, size=row_count)
    return pl.DataFrame(
        {
            "patient": [f"p{number}" for number in rng.integers(row_count // 2, size=row_count)],
            "as_of": [f"{day}T12:00:00Z" for day in days],
            "label": rng.binomial(1, risk),
            "admissions_365d": admissions,
            "age": age,
            "sodium_last": pl.Series(
                np.where(rng.random(row_count) < 0.05, np.nan, sodium.round(1)), nan_to_null=True
            ),
            "sex": rng.choice(["female", "male"], row_count),
            "lace": np.clip(7 + admissions + rng.integers(-4, 5, row_count), 0, 19),
            "meta_true_risk": risk,
        }
        | {f"noise_{number}": rng.normal(size=row_count) for number in range(noise_columns)}
    )


def shuffle_labels(table, seed=0):
    return table.with_columns(pl.col("label").shuffle(seed))


def store_linear_model(models, program, simulated=False, units=None, **weights):
    """Store a model whose log-odds are -3 plus `weights` times their inputs, and return its version."""
    ones = np.ones(len(weights), dtype=np.float32)
    terms = LinearTerms(np.arange(len(weights)), -1000 * ones, 1000 * ones, 0 * ones, 0 * ones)
    predictor = LinearPredictor(terms, np.array(list(weights.values())), -3.0)
    manifest = Manifest(
        program=program,
        created="2025-01-01T00:00:00Z",
        method="Linear",
        inputs=tuple(
            ModelInput(name=name, unit=(units or {}).get(name), reliance=1 / len(weights)) for name in weights
        ),
        calibration=Calibration(),
        usual_rate=0.2,
        simulated=simulated,
        fingerprint="",
        feature_definitions=get_definition_versions(weights),
    )
    return ModelRegistry(models).add_version(
        manifest,
        lambda staging_directory, _: save_predictor(predictor, staging_directory / PREDICTOR_DIRECTORY),
    )
