"""Expected savings on the teaching case's simulated cohort, whose true risk is known."""

from dataclasses import replace

import numpy as np
import polars as pl
from sklearn.ensemble import GradientBoostingClassifier

from afterward.models.arrays import FloatArray, expit
from afterward.site_config.pathways import TransitionSettings
from afterward_training.savings import Costs, compute_impact, select_top_fraction
from benchmarks.accuracy.harness import (
    AFTERWARD_TITLE,
    AccuracyBenchmark,
    format_markdown_table,
    predict_afterward_risks,
)

SEED_COUNT, TRAINING_PATIENT_COUNT, TEST_PATIENT_COUNT, CAPACITY_FRACTION = 5, 4_200, 50_000, 0.2
_T_975 = 2.776
"""The 97.5th percentile of Student's t for five seeds."""


def simulate_cohort(count: int, rng: np.random.Generator) -> tuple[pl.DataFrame, FloatArray]:
    """Return `count` patients drawn with the case's distributions and coefficients, and their true risks."""

    def sample_clipped_normal(
        mean: float, deviation: float, low: float, high: float, digits: int
    ) -> FloatArray:
        return rng.normal(mean, deviation, count).clip(low, high).round(digits)

    table = pl.DataFrame(
        {
            "patient": np.arange(count),
            "age": sample_clipped_normal(72, 12, 30, 100, 0),
            "ejection_fraction": sample_clipped_normal(35, 12, 10, 70, 0),
            "stay": rng.exponential(5.5, count).round(1).clip(1, 30),
            "admissions": rng.poisson(1.8, count),
            "comorbidities": rng.poisson(3.2, count),
            "creatinine": sample_clipped_normal(1.4, 0.6, 0.5, 5, 2),
            "sodium": sample_clipped_normal(138, 4, 125, 150, 0),
            "hemoglobin": sample_clipped_normal(11.5, 2, 6, 17, 1),
            "systolic_bp": sample_clipped_normal(125, 20, 80, 200, 0),
            "bmi": sample_clipped_normal(29, 6, 15, 55, 1),
            "lives_alone": rng.binomial(1, 0.35, count),
            "has_primary_care": rng.binomial(1, 0.72, count),
            "medications": rng.poisson(8, count).clip(0, 25),
            "depression": rng.binomial(1, 0.28, count),
            "insurance": rng.choice(
                ["medicare", "medicaid", "private", "self"], count, p=[0.55, 0.18, 0.22, 0.05]
            ),
            "destination": rng.choice(
                ["home", "home health", "snf", "rehab"], count, p=[0.5, 0.25, 0.15, 0.1]
            ),
        }
    )
    columns = {column.name: column.to_numpy() for column in table}
    risk = expit(
        -2.5 + 0.03 * (columns["age"] - 72) + 0.5 * (columns["ejection_fraction"] < 25)
        + 0.02 * columns["stay"]
        + 0.4 * columns["admissions"] + 0.1 * columns["comorbidities"] + 0.3 * (columns["creatinine"] > 2)
        + 0.3 * (columns["sodium"] < 135) + 0.4 * columns["lives_alone"] - 0.3 * columns["has_primary_care"]
        + 0.3 * columns["depression"]
    )  # fmt: skip
    return table.with_columns(label=rng.binomial(1, risk)), risk


def _predict_with_case_model(train_table: pl.DataFrame, test_table: pl.DataFrame, seed: int) -> FloatArray:
    """Return the test risks of the case's model, with its hyperparameters and its 80% training split."""
    x = (
        pl.concat([train_table, test_table])
        .drop("patient", "label")
        .to_dummies(["insurance", "destination"])
        .to_numpy()
    )
    model = GradientBoostingClassifier(n_estimators=200, max_depth=4, subsample=0.8, random_state=seed)
    train_count = len(train_table) * 4 // 5
    model.fit(x[:train_count], train_table["label"][:train_count])
    return model.predict_proba(x[len(train_table) :])[:, 1]


def _compute_policy_savings(bench: AccuracyBenchmark) -> dict[str, float]:
    """Return the expected net savings of each flagging policy on one simulated cohort."""
    rng, costs = np.random.default_rng(bench.seed), Costs.from_settings(TransitionSettings())
    train_table, _ = simulate_cohort(TRAINING_PATIENT_COUNT, rng)
    test_table, true_risks = simulate_cohort(TEST_PATIENT_COUNT, rng)
    risks_by_model, _ = predict_afterward_risks(bench, "heart-failure", train_table, test_table.drop("label"))
    afterward_risks = risks_by_model[AFTERWARD_TITLE]
    flagged = {
        "ours": afterward_risks >= costs.break_even,
        "case": _predict_with_case_model(train_table, test_table, bench.seed) >= 0.5,
        "everyone": true_risks >= 0,
        "ours, a fifth": select_top_fraction(afterward_risks, CAPACITY_FRACTION),
        "truth, a fifth": select_top_fraction(true_risks, CAPACITY_FRACTION),
    }
    return {name: compute_impact(true_risks, flags, costs).net_savings for name, flags in flagged.items()}


def compare_savings(bench: AccuracyBenchmark) -> str:
    """Return a Markdown table of the ratios of Afterward's savings to other policies', with intervals."""
    runs = [_compute_policy_savings(replace(bench, seed=bench.seed + offset)) for offset in range(SEED_COUNT)]
    rows = []
    for title, afterward_policy, baseline_policy in (
        ("The case's model at 0.50", "ours", "case"),
        ("Calling everyone", "ours", "everyone"),
        ("Knowing the true risk, both with capacity for a fifth", "ours, a fifth", "truth, a fifth"),
    ):
        ratios = np.array([run[afterward_policy] / run[baseline_policy] for run in runs])
        mean, margin = ratios.mean(), _T_975 * ratios.std(ddof=1) / SEED_COUNT**0.5
        rows.append([title, f"{mean:.3f} ({mean - margin:.3f} to {mean + margin:.3f})"])
    return format_markdown_table(["Against", "Ratio of expected savings"], rows)


STUDIES = {"teaching-case": compare_savings}
