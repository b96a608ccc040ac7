"""Cross-validation of Afterward and tuned baselines on the same folds, grouped by patient.

The seed was fixed before the first run.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from sklearn.model_selection import StratifiedGroupKFold

from afterward.models.arrays import FloatArray, expit
from afterward.models.registry import ModelRegistry
from afterward.programs import get_program
from afterward.site_config.schema import Site
from afterward_training import metrics
from afterward_training.experiment import run_experiment
from afterward_training.modeling.calibration import apply_calibration
from afterward_training.pipeline import store_experiment
from afterward_training.prediction import predict_table
from afterward_training.progress import ProgressReporter
from afterward_training.recipe_types import TrainingOptions
from afterward_training.tables.feature_schema import encode_table
from afterward_training.tables.reader import normalize_table
from benchmarks.accuracy.baselines import predict_baseline_risks

SEED = 1871
FOLD_COUNT = 5
RESAMPLE_COUNT = 1000
METRICS = {"AUC": metrics.compute_auc, "Average precision": metrics.compute_average_precision}
AFTERWARD_TITLE, STUDY_TITLE = "Afterward", "The study's method"


@dataclass(frozen=True)
class AccuracyBenchmark:
    """The options of one benchmark run. `data` is the directory of the public data sets."""

    data: Path
    seed: int = SEED
    quick: bool = False

    def get_data_file(self, name: str) -> Path:
        if not (path := self.data / name).is_file():
            sys.exit(f"{path} is missing. DATA must name the directory that docs/accuracy.md describes.")
        return path


def predict_afterward_risks(
    bench: AccuracyBenchmark, program: str, train_table: pl.DataFrame, test_table: pl.DataFrame
) -> tuple[dict[str, FloatArray], str]:
    """Train `program` on `train_table` and predict `test_table`.

    Returns the risks from the stored model and from the study's method, and the name of the selected
    candidate.
    """
    options, test_table = TrainingOptions(seed=bench.seed, quick=bench.quick), normalize_table(test_table)
    experiment = run_experiment(get_program(program), train_table, Site(), options, ProgressReporter())
    with TemporaryDirectory() as models_directory:
        store_experiment(experiment, ModelRegistry(Path(models_directory)))
        predictions = predict_table(program, test_table, Path(models_directory))
    candidates = (result.candidate for result in experiment.proposal.eligible_candidates)
    study_candidate = next(candidate for candidate in candidates if candidate.is_study)
    log_odds = study_candidate.fit(experiment.dataset).predict_log_odds(
        encode_table(test_table, experiment.dataset.inputs)
    )
    study_risks = expit(apply_calibration(experiment.calibrations[study_candidate.name], log_odds))
    risks = {AFTERWARD_TITLE: predictions["probability"].to_numpy(), STUDY_TITLE: study_risks}
    return risks, experiment.held_out_result.selected


def compare_with_baselines(
    bench: AccuracyBenchmark, program: str, table: pl.DataFrame, metric: str = "AUC"
) -> str:
    """Cross-validate `program` and the baselines on `table`, and return a Markdown table of `metric`.

    `table` has the format that `afterward train` reads. Each row is predicted once, by models that were not
    trained on its patient.
    """
    labels, patients = table["label"].to_numpy(), table["patient"].rank("dense").to_numpy()
    risks: dict[str, FloatArray] = defaultdict(lambda: np.full(len(table), np.nan))
    selection_counts: Counter[str] = Counter()
    folds = StratifiedGroupKFold(FOLD_COUNT, shuffle=True, random_state=bench.seed).split(
        labels, labels, patients
    )
    for fold_number, (train_indices, test_indices) in enumerate(folds, 1):
        print(f"{program}: fold {fold_number} of {FOLD_COUNT}", file=sys.stderr, flush=True)
        train_table, test_table = table[train_indices], table[test_indices].drop("label")
        afterward_risks, selected_name = predict_afterward_risks(bench, program, train_table, test_table)
        selection_counts[selected_name] += 1
        baseline_risks = predict_baseline_risks(train_table, test_table, bench.seed, metric)
        for name, values in (afterward_risks | baseline_risks).items():
            risks[name][test_indices] = values

    def compute_metric(name: str, rows: np.ndarray | slice = slice(None)) -> float:
        return float(METRICS[metric](labels[rows], risks[name][rows]))

    def format_with_interval(statistic: Callable[[np.ndarray], float], spec: str = ".3f") -> str:
        low, high = metrics.compute_bootstrap_interval(statistic, patients, RESAMPLE_COUNT)
        return f"{statistic(np.arange(len(labels))):{spec}} ({low:{spec}} to {high:{spec}})"

    best_baseline = max(risks.keys() - {AFTERWARD_TITLE, STUDY_TITLE}, key=compute_metric)

    def compute_gain(name: str, rows: np.ndarray) -> float:
        return compute_metric(name, rows) - compute_metric(best_baseline, rows)

    def compute_slope(name: str, rows: np.ndarray) -> float:
        return metrics.compute_calibration_slope(labels[rows], risks[name][rows])

    rows = [
        [
            name,
            format_with_interval(partial(compute_metric, name)),
            "" if name == best_baseline else format_with_interval(partial(compute_gain, name), "+.3f"),
            format_with_interval(partial(compute_slope, name), ".2f"),
        ]
        for name in risks
    ]
    return (
        f"{len(table):,} rows, {patients.max():,} patients, {labels.sum():,} events. "
        f"Selected: {', '.join(f'{name} in {count}' for name, count in selection_counts.most_common())} of "
        f"{FOLD_COUNT} folds.\n\n"
        + format_markdown_table(["Model", metric, "Against the best baseline", "Calibration slope"], rows)
    )


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["-"] * len(header), *rows))
