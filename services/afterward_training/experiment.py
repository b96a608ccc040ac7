"""Run one training experiment: split a table, then select, calibrate and test a method."""

from dataclasses import dataclass

import polars as pl

from afterward.models.arrays import FloatArray, expit
from afterward.models.manifest import Calibration
from afterward.programs.program import Program
from afterward.site_config.schema import Site
from afterward_training.data_checks import check_label_leakage, require_event_count, require_events_in_split
from afterward_training.dataset import Dataset
from afterward_training.modeling.calibration import apply_calibration, fit_calibration
from afterward_training.modeling.model_selection import select_model
from afterward_training.modeling.parallelism import map_in_threads
from afterward_training.modeling.splits import Split
from afterward_training.progress import ProgressReporter
from afterward_training.recipe_types import (
    CrossValidationResult,
    HeldOutResult,
    Proposal,
    TrainingContext,
    TrainingOptions,
)
from afterward_training.recipes import get_recipe, get_split_function
from afterward_training.tables import data_warnings
from afterward_training.tables.feature_schema import encode_dataset, infer_inputs, list_candidate_columns
from afterward_training.tables.labeled_rows import build_labeled_dataset
from afterward_training.tables.reader import normalize_table


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """The split, candidates, selected method and test results of one training experiment."""

    dataset: Dataset
    """All labelled rows. `context.dataset` is the training split."""
    split: Split
    context: TrainingContext
    proposal: Proposal
    selected: CrossValidationResult
    selection_reason: str
    calibrations: dict[str, Calibration]
    held_out_result: HeldOutResult

    @property
    def held_out_risks(self) -> FloatArray:
        """The selected candidate's calibrated risk for each held-out row."""
        return self.held_out_result.risks[self.held_out_result.selected]


def run_experiment(
    program: Program, table: pl.DataFrame, site: Site, options: TrainingOptions, progress: ProgressReporter
) -> Experiment:
    """Validate `table`, then run the recipe of `program` with the default patients held out.

    The held-out rows influence no choice. Raises `UserError` if there are too few events or a column leaks
    the label.
    """
    dataset = build_labeled_dataset(normalize_table(table), site.zone)
    require_event_count(dataset)
    check_label_leakage(dataset, list_candidate_columns(dataset.table, options))
    return run_outer_fold(program, dataset, site, options, progress, hash_buckets=(0,))


def run_outer_fold(
    program: Program,
    dataset: Dataset,
    site: Site,
    options: TrainingOptions,
    progress: ProgressReporter,
    hash_buckets: tuple[int, ...],
) -> Experiment:
    """Run the whole recipe, holding out the patients whose id hashes to one of `hash_buckets`."""
    column_names = list_candidate_columns(dataset.table, options)
    split = get_split_function(program)(dataset, program, hash_buckets)
    require_events_in_split(dataset, split, min_held_out_events=int(0 in hash_buckets))
    dataset = encode_dataset(
        dataset, infer_inputs(dataset.take(split.training), column_names, options.categories)
    )
    for warning in data_warnings.iter_training_warnings(dataset, column_names, options.also_features):
        progress.print_step(warning)
    training, held_out = dataset.take(split.training), dataset.take(split.held_out)

    context = TrainingContext(
        program=program, site=site, dataset=training, options=options, progress=progress
    )
    proposal = get_recipe(program)(context)
    selected, selection_reason = select_model(proposal.eligible_candidates, training, options.study_method)

    progress.print_step("Testing on the held-out patients")
    results = {result.candidate.name: result for result in proposal.all_candidates}
    calibrations = {
        name: fit_calibration(training.label, result.log_odds) for name, result in results.items()
    }
    fitted = map_in_threads(
        lambda result: result.candidate.fit(training), list(results.values()), len(training)
    )
    predictors = dict(zip(results, fitted, strict=True))
    risks = {
        name: expit(apply_calibration(calibrations[name], predictors[name].predict_log_odds(held_out.x)))
        for name in results
    }
    return Experiment(
        dataset=dataset,
        split=split,
        context=context,
        proposal=proposal,
        selected=selected,
        selection_reason=selection_reason,
        calibrations=calibrations,
        held_out_result=HeldOutResult(
            held_out=held_out, predictors=predictors, risks=risks, selected=selected.candidate.name
        ),
    )
