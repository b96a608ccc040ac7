"""Train a new model version: run the experiment, refit on all rows, store the model and its report."""

from pathlib import Path
from time import time

import numpy as np
import polars as pl
from msgspec.structs import replace

from afterward.models.encoding import find_missing_inputs, sum_effects_by_input
from afterward.models.manifest import Manifest, ModelInput
from afterward.models.predictors.base import Predictor, save_predictor
from afterward.models.registry import PREDICTOR_DIRECTORY, TESTED_PREDICTOR_DIRECTORY, ModelRegistry
from afterward.programs import get_program
from afterward.programs.program import Program
from afterward.site_config.schema import Site
from afterward.timestamps import to_iso
from afterward_training import promotion_metrics
from afterward_training.dataset import Dataset
from afterward_training.descriptive_stats import is_simulated
from afterward_training.experiment import Experiment, run_experiment
from afterward_training.out_of_sample import OutOfSample, get_held_out, predict_out_of_sample
from afterward_training.progress import ProgressReporter
from afterward_training.recipe_types import TrainingOptions
from afterward_training.report import write_report
from afterward_training.report_data_builder import build_scored_report_data, complete_report_data
from afterward_training.unseen_rows import write_training_rows


def train_version(
    program: Program | str,
    table: pl.DataFrame,
    site: Site,
    models: Path,
    options: TrainingOptions,
    progress: ProgressReporter | None = None,
) -> str:
    """Train a model of `program` on `table`, store it in the directory `models` and return its version.

    The version and its report are stored atomically.
    """
    program = get_program(program) if isinstance(program, str) else program
    models.mkdir(parents=True, exist_ok=True)  # Fail on an unusable directory before training starts.
    experiment = run_experiment(program, table, site, options, progress or ProgressReporter())
    out_of_sample = None if options.fixed else predict_out_of_sample(experiment)
    return store_experiment(experiment, ModelRegistry(models), out_of_sample)


def store_experiment(
    experiment: Experiment, registry: ModelRegistry, out_of_sample: OutOfSample | None = None
) -> str:
    """Refit the selected candidate on all rows, add it to `registry` and return the new version.

    The version is evaluated on `out_of_sample`, by default the experiment's held-out patients.
    """
    options, progress = experiment.context.options, experiment.context.progress
    tested_predictor = experiment.held_out_result.predictors[experiment.held_out_result.selected]
    progress.print_step(f"Fitting on all rows: {experiment.selected.candidate.title}")
    final_predictor = (
        tested_predictor if options.fixed else experiment.selected.candidate.fit(experiment.dataset)
    )
    manifest = _build_manifest(experiment, final_predictor)
    out_of_sample = out_of_sample or get_held_out(experiment)
    stored_scores = promotion_metrics.score_stored_versions(registry, manifest, out_of_sample.dataset)
    report_data = build_scored_report_data(experiment, out_of_sample, stored_scores)
    manifest, objections = promotion_metrics.add_evidence(registry, manifest, report_data, experiment.dataset)

    def write_version_files(staging_directory: Path, version: str) -> None:
        save_predictor(
            experiment.proposal.annotate(experiment.selected, final_predictor),
            staging_directory / PREDICTOR_DIRECTORY,
        )
        write_training_rows(experiment.dataset, staging_directory)
        if not options.fixed:
            save_predictor(tested_predictor, staging_directory / TESTED_PREDICTOR_DIRECTORY)
            progress.print_step("Writing the report")
            stored_manifest = replace(manifest, version=version)
            write_report(
                complete_report_data(report_data, experiment, out_of_sample, stored_manifest, objections),
                staging_directory,
            )

    return registry.add_version(manifest, write_version_files)


def _build_manifest(experiment: Experiment, predictor: Predictor) -> Manifest:
    return Manifest(
        program=experiment.context.program.name,
        created=to_iso(round(time())),
        method=experiment.selected.candidate.title,
        inputs=_add_input_statistics(experiment.dataset, predictor),
        calibration=experiment.calibrations[experiment.held_out_result.selected],
        usual_rate=float(experiment.dataset.label.mean()),
        simulated=is_simulated(experiment.dataset),
        fingerprint=promotion_metrics.compute_fingerprint(experiment.dataset),
        seed=experiment.context.options.seed,
    )


def _add_input_statistics(dataset: Dataset, predictor: Predictor) -> tuple[ModelInput, ...]:
    """Return the inputs of `dataset` with their share of SHAP importance and their non-missing rate."""
    importances = np.abs(sum_effects_by_input(dataset.inputs, predictor.explain(dataset.sample().x))).mean(
        axis=0
    )
    non_missing_rates = 1 - find_missing_inputs(dataset.inputs, dataset.x).mean(axis=0)
    return tuple(
        replace(
            model_input,
            reliance=float(importance / (importances.sum() or 1)),
            presence=float(non_missing_rate),
        )
        for model_input, importance, non_missing_rate in zip(
            dataset.inputs, importances, non_missing_rates, strict=True
        )
    )
