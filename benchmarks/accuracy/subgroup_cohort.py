"""Simulated cirrhosis stays with a different risk function in each subgroup.

Risk always rises with earlier admissions and bilirubin. Ascites, encephalopathy and varices each make further
laboratory results predictive, and creatinine and albumin matter only without ascites.
"""

import numpy as np
import polars as pl

from afterward.models.arrays import FloatArray, expit
from afterward.models.manifest import ModelInput
from afterward_training.dataset import Dataset

TRAINING_STAY_COUNT = 3_300
"""The study's size."""
TEST_STAY_COUNT = 10_000
SEEDS = (5101, 5102, 5103)
"""One seed per training cohort. The matching test cohort uses the seed plus 1,000."""

_COMPLICATIONS = {"ascites": 0.45, "encephalopathy": 0.25, "varices": 0.40, "liver_failure": 0.20}
_RESULTS = {
    "sodium_last": (135, 4.5),
    "creatinine_last": (1.2, 0.3),
    "albumin_last": (3.0, 0.5),
    "bilirubin_last": (3.0, 0.8),
    "inr_last": (1.5, 0.25),
    "hemoglobin_last": (10.5, 1.8),
    "platelets_last": (120, 30),
    "ammonia_last": (70, 18),
}
_COMORBIDITY_COUNT = 31
_MISSING_RATE = 0.06


def simulate_subgroup_cohort(
    stay_count: int, seed: int, noise_feature_count: int = 55
) -> tuple[pl.DataFrame, FloatArray]:
    """Return a table of `stay_count` stays, and the true risk of each.

    The table has the study's 35 diagnoses and, by default, about 100 columns, of which `noise_feature_count`
    are laboratory results unrelated to the label.
    """
    rng = np.random.default_rng(seed)
    patient = rng.integers(int(stay_count * 2.5), size=stay_count)
    severity = rng.normal(size=patient.max() + 1)[patient]
    diagnoses = {
        name: rng.random(stay_count) < expit(np.log(prevalence / (1 - prevalence)) + 0.5 * severity)
        for name, prevalence in _COMPLICATIONS.items()
    }
    prevalences = np.geomspace(0.02, 0.4, _COMORBIDITY_COUNT)
    diagnoses |= {
        f"comorbidity_{index}": rng.random(stay_count) < prevalence
        for index, prevalence in enumerate(prevalences)
    }
    z = {name: rng.normal(size=stay_count) for name in _RESULTS}
    z["bilirubin_last"] = 0.5 * severity + 0.87 * z["bilirubin_last"]
    admissions = rng.poisson(np.exp(0.3 * severity))

    risk = expit(
        -2.1
        + 0.2 * admissions
        + 0.2 * z["bilirubin_last"]
        + np.where(
            diagnoses["ascites"],
            0.4 - 0.8 * z["sodium_last"],
            0.5 * z["creatinine_last"] - 0.5 * z["albumin_last"],
        )
        + diagnoses["encephalopathy"] * (0.4 + 0.9 * z["ammonia_last"])
        + diagnoses["varices"] * (0.7 * z["inr_last"] - 1.0 * (z["hemoglobin_last"] > 0) + 0.6)
        + (diagnoses["varices"] & ~diagnoses["ascites"]) * -0.6 * z["platelets_last"]
    )

    results = {name: mean + deviation * z[name] for name, (mean, deviation) in _RESULTS.items()}
    results |= {f"result_{index}": rng.normal(size=stay_count) for index in range(noise_feature_count)}
    table = pl.DataFrame(
        {
            "patient": [f"p{seed}-{number}" for number in patient],
            "label": (rng.random(stay_count) < risk).astype(int),
            "age": np.clip(rng.normal(55, 12, stay_count), 18, 95).round(),
            "admissions_365d": admissions,
        }
        | {name: flag.astype(int) for name, flag in diagnoses.items()}
        | {
            name: np.where(rng.random(stay_count) < _MISSING_RATE, np.nan, values)
            for name, values in results.items()
        }
    )
    return table.fill_nan(None), risk


def to_dataset(table: pl.DataFrame) -> Dataset:
    """Convert `table` without dropping or reordering features, so that one model fits all such tables."""
    features = table.drop("patient", "label")
    return Dataset(
        inputs=tuple(ModelInput(name=name) for name in features.columns),
        x=features.to_numpy().astype(np.float32, order="C"),
        label=table["label"].to_numpy(),
        patient=np.unique(table["patient"].to_numpy(), return_inverse=True)[1],
        as_of=None,
        table=table,
        row_indices=np.arange(len(table)),
    )
