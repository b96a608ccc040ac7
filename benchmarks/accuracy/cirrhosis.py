"""The cirrhosis recipe's accuracy on public liver stays and simulated subgroups, and its training time."""

import resource
import sys
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, process_time

import numpy as np
import polars as pl

from afterward.models.arrays import FloatArray, IntArray
from afterward.programs import get_program
from afterward.site_config.schema import Site
from afterward_training import metrics
from afterward_training.modeling.parallelism import use_one_thread
from afterward_training.pipeline import train_version
from afterward_training.progress import ProgressReporter
from afterward_training.recipe_types import TrainingContext, TrainingOptions
from afterward_training.recipes.cirrhosis import build_study_candidates
from benchmarks.accuracy.baselines import predict_baseline_risks
from benchmarks.accuracy.diabetes import select_stays_by_diagnosis
from benchmarks.accuracy.harness import (
    RESAMPLE_COUNT,
    SEED,
    AccuracyBenchmark,
    compare_with_baselines,
    format_markdown_table,
)
from benchmarks.accuracy.subgroup_cohort import (
    SEEDS,
    TEST_STAY_COUNT,
    TRAINING_STAY_COUNT,
    simulate_subgroup_cohort,
    to_dataset,
)

PROGRAM = "cirrhosis-30d"
_DIAGNOSES = {
    "liver_sequelae": (572,),
    "abdominal_signs": (789,),
    "varices_or_bleeding": (456, 578),
    "viral_hepatitis": (70,),
    "substance_use": (291, 303, 305),
    "fluid_disorder": (276,),
    "kidney_failure": (403, 584, 585, 586),
    "heart_disease": (410, 414, 427, 428),
    "blood_disorder": (280, 284, 285, 286, 287),
    "infection": (8, 38, 486, 567, 599, 682),
    "diabetes_listed": (250,),
}
"""ICD-9 codes are truncated to three digits, so 572 represents encephalopathy and 789 ascites."""


def compare_on_liver_stays(bench: AccuracyBenchmark) -> str:
    """Compare with the baselines on liver disease stays. Every model gets the same diagnosis flags."""
    codes = pl.col("^meta_diag_.$").cast(pl.Float64, strict=False).floor().cast(pl.Int64)
    flags = {name: pl.any_horizontal(codes.is_in(icd).fill_null(False)) for name, icd in _DIAGNOSES.items()}
    table = select_stays_by_diagnosis(bench, 571, 572).with_columns(
        flag.cast(pl.Int64).alias(name) for name, flag in flags.items()
    )
    return compare_with_baselines(bench, PROGRAM, table)


def _score_test_cohort(
    bench: AccuracyBenchmark, seed: int
) -> tuple[IntArray, IntArray, dict[str, FloatArray]]:
    """Train on one simulated cohort, and return another's labels, patients and scores by model title."""
    train_table, _ = simulate_subgroup_cohort(TRAINING_STAY_COUNT, seed)
    test_table, true_risk = simulate_subgroup_cohort(TEST_STAY_COUNT, seed + 1_000)
    train_set, test_set = to_dataset(train_table), to_dataset(test_table)
    context = TrainingContext(
        program=get_program(PROGRAM),
        site=Site(),
        dataset=train_set,
        options=TrainingOptions(seed=seed, quick=bench.quick),
        progress=ProgressReporter(),
    )
    factory = build_study_candidates(context)
    use_one_thread()
    candidates = (
        factory.build_study_candidate(),
        factory.build_candidate_without_f6(),
        factory.build_meta_des_candidate(),
    )
    scores = {
        candidate.title: candidate.fit(train_set).predict_log_odds(test_set.x) for candidate in candidates
    }
    scores |= predict_baseline_risks(train_table, test_table, seed)
    scores["True risk"] = true_risk
    return test_set.label, test_set.patient, scores


def compare_on_simulated_subgroups(bench: AccuracyBenchmark) -> str:
    """Return a Markdown table of each model's AUC on the simulated cohorts, against dynamic selection."""
    aucs: dict[str, list[float]] = defaultdict(list)
    bootstrap_aucs: dict[str, list[list[float]]] = defaultdict(list)
    for seed in SEEDS:
        print(f"simulated subgroups: cohort {seed}", file=sys.stderr, flush=True)
        label, patient, scores = _score_test_cohort(bench, seed + abs(bench.seed - SEED))
        for name, score in scores.items():
            samples = metrics.resample_patients(patient, RESAMPLE_COUNT)
            aucs[name].append(metrics.compute_auc(label, score))
            bootstrap_aucs[name].append([metrics.compute_auc(label[rows], score[rows]) for rows in samples])
    full_method, without_f6, plain_meta_des = list(aucs)[:3]

    def compute_auc_gain(name: str) -> float:
        return float(np.mean(aucs[full_method]) - np.mean(aucs[name]))

    def format_gain_with_interval(name: str) -> str:
        gains = np.mean(bootstrap_aucs[full_method], axis=0) - np.mean(bootstrap_aucs[name], axis=0)
        low, high = np.percentile(gains, [2.5, 97.5])
        return "" if name == full_method else f"{compute_auc_gain(name):+.4f} ({low:+.4f} to {high:+.4f})"

    rows = [
        [
            name,
            f"{np.mean(cohort_aucs):.3f}",
            ", ".join(f"{auc:.3f}" for auc in cohort_aucs),
            format_gain_with_interval(name),
        ]
        for name, cohort_aucs in aucs.items()
    ]
    f6_share = compute_auc_gain(without_f6) / compute_auc_gain(plain_meta_des)
    return (
        f"Simulated: {len(SEEDS)} cohorts of {TRAINING_STAY_COUNT:,} stays, "
        f"each tested on {TEST_STAY_COUNT:,} new ones. "
        f"f6's share of the gain over plain META-DES: {f6_share:.0%}.\n\n"
        + format_markdown_table(["Model", "Mean AUC", "Each cohort", "AUC gain of dynamic selection"], rows)
    )


def measure_training_time(bench: AccuracyBenchmark) -> str:
    """Return a Markdown table of the training time and peak memory in the slowest case.

    The table is as wide as one built from FHIR, and the study's method is always selected.
    """
    table, _ = simulate_subgroup_cohort(TRAINING_STAY_COUNT, bench.seed, noise_feature_count=565)
    wall_start, cpu_start = perf_counter(), process_time()
    with TemporaryDirectory() as models_directory:
        train_version(
            PROGRAM,
            table,
            Site(),
            Path(models_directory),
            TrainingOptions(quick=bench.quick, study_method=True),
        )
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        2**30 if sys.platform == "darwin" else 2**20
    )
    return format_markdown_table(
        [
            f"{TRAINING_STAY_COUNT:,} simulated stays, {table.width - 2} features",
            "Seconds",
            "CPU seconds",
            "Peak GB so far",
        ],
        [
            [
                "With the report",
                round(perf_counter() - wall_start),
                round(process_time() - cpu_start),
                f"{peak_gigabytes:.1f}",
            ]
        ],
    )


STUDIES = {
    "cirrhosis": compare_on_liver_stays,
    "cirrhosis-subgroups": compare_on_simulated_subgroups,
    "cirrhosis-time": measure_training_time,
}
