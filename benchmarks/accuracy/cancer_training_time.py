"""Training time of the cancer recipe on a simulated table of the study's size."""

from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, process_time

import numpy as np
import polars as pl

from afterward.models.arrays import expit
from afterward.site_config.schema import Site
from afterward_training.pipeline import train_version
from afterward_training.recipe_types import TrainingOptions
from benchmarks.accuracy.harness import AccuracyBenchmark, format_markdown_table

ROW_COUNT, COLUMN_COUNT, PATIENT_COUNT = 3_700, 300, 1_570


def simulate_wide_table(seed: int) -> pl.DataFrame:
    """Simulate a table of continuous features that all pass the study's filters, which is the slowest
    case.
    """
    rng = np.random.default_rng(seed)
    x = 0.6 * rng.normal(size=(ROW_COUNT, COLUMN_COUNT // 5)).repeat(5, axis=1) + 0.8 * rng.normal(
        size=(ROW_COUNT, COLUMN_COUNT)
    )
    risk = expit(-1.7 + 0.25 * x[:, :50:5].sum(axis=1) + 0.6 * (x[:, 60] > 1) * (x[:, 70] > 0))
    x[rng.random(x.shape) < 0.05] = np.nan
    return pl.DataFrame(x).with_columns(
        patient=rng.integers(PATIENT_COUNT, size=ROW_COUNT), label=rng.binomial(1, risk)
    )


def measure_training_time(bench: AccuracyBenchmark) -> str:
    """Return a Markdown table of the wall and CPU time of quick and full training."""
    table, rows = simulate_wide_table(bench.seed), []
    for quick in (True,) if bench.quick else (True, False):
        wall_start, cpu_start = perf_counter(), process_time()
        with TemporaryDirectory() as models_directory:
            train_version(
                "cancer-discharge", table, Site(), Path(models_directory), TrainingOptions(quick=quick)
            )
        rows.append(
            [
                "--quick" if quick else "Full",
                round(perf_counter() - wall_start),
                round(process_time() - cpu_start),
            ]
        )
    return format_markdown_table(
        [f"{ROW_COUNT:,} rows, {COLUMN_COUNT} features", "Seconds", "CPU seconds"], rows
    )


STUDIES = {"cancer-time": measure_training_time}
