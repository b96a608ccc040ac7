"""Convert an experiment's results to `ReportData`."""

from dataclasses import replace

import numpy as np

from afterward.models.arrays import expit
from afterward.models.encoding import get_input_offsets, sum_effects_by_input
from afterward.models.formatting import iter_feed_warnings
from afterward.models.manifest import Manifest
from afterward.models.model import get_feature_label
from afterward_training import descriptive_stats, metrics
from afterward_training.experiment import Experiment
from afterward_training.modeling.calibration import apply_calibration
from afterward_training.modeling.cross_validation import summarize_cross_validation
from afterward_training.out_of_sample import OutOfSample
from afterward_training.report_data import ReportData, Score, ShapValues

_MAX_EXTRA_COVARIATES = 8
_NESTED_CV_DESCRIPTION = (
    "They had too few events, so the cohort was evaluated by nested cross-validation: the other patients "
    "were held out in turn too, and the search, the choice of candidate and the calibration were repeated "
    "without them. The served score's figures are those of each fold's own choice. The study's own sections "
    "and the SHAP values use the first fold."
)


def build_scored_report_data(
    experiment: Experiment, out_of_sample: OutOfSample, stored_scores: list[Score]
) -> ReportData:
    """Return the minimal report data that promotion metrics need: the test set and all scores."""
    context, dataset = experiment.context, out_of_sample.dataset
    candidates = [result.candidate for result in experiment.proposal.all_candidates]
    scores = [
        Score(
            name=candidate.name,
            title=candidate.title,
            values=out_of_sample.risks[candidate.name],
            role="study" if candidate.is_study else "candidate",
        )
        for candidate in candidates
        if candidate.name in out_of_sample.risks
    ]
    baselines = [
        *descriptive_stats.get_baseline_scores(dataset, context.program),
        *experiment.proposal.build_baselines(dataset),
    ]
    return ReportData(
        program=context.program,
        site=context.site,
        held_out=descriptive_stats.build_test_set(dataset, context.site.zone),
        scores=[*scores, *baselines, *stored_scores],
        selected=experiment.held_out_result.selected,
    )


def complete_report_data(
    report_data: ReportData,
    experiment: Experiment,
    out_of_sample: OutOfSample,
    manifest: Manifest,
    objections: list[str],
) -> ReportData:
    """Return `report_data`, from `build_scored_report_data`, with the fields that only the report needs."""
    context, extras = experiment.context, experiment.proposal.build_report_extras(experiment.held_out_result)
    log_odds = experiment.selected.log_odds[0]
    is_validated = ~np.isnan(log_odds)
    label = context.dataset.label[is_validated]
    risks = expit(apply_calibration(manifest.calibration, log_odds[is_validated]))
    used_inputs = [
        model_input.name
        for model_input in sorted(manifest.inputs, key=lambda model_input: -model_input.reliance)
        if model_input.reliance
    ]
    if out_of_sample.is_nested:
        split = f"{experiment.split.description} {_NESTED_CV_DESCRIPTION}"
        subsets = {"Cross-validated": out_of_sample.dataset}
        cut_offs = {}
    else:
        split = experiment.split.description
        subsets = {"Training": context.dataset, "Held out": out_of_sample.dataset}
        cut_offs = {
            "youden": metrics.find_youden_cutoff(label, risks),
            "f2": metrics.find_f2_cutoff(label, risks),
        }
    return replace(
        report_data,
        selection_reason=experiment.selection_reason,
        version=manifest.version,
        created=manifest.created,
        fingerprint=manifest.fingerprint,
        seed=manifest.seed,
        simulated=manifest.simulated,
        split=f"{split} Once measured, the method was fitted again on all labelled rows.",
        rows_per_week=descriptive_stats.compute_rows_per_week(experiment.dataset, context.site),
        flow=descriptive_stats.build_cohort_flow(experiment.dataset, **subsets),
        cohort_label=experiment.dataset.label,
        covariates=descriptive_stats.collect_covariates(
            experiment.dataset, used_inputs[:_MAX_EXTRA_COVARIATES]
        ),
        cut_offs=cut_offs,
        training_risks=risks,
        cross_validation=[
            summarize_cross_validation(result, context.dataset.label)
            for result in experiment.proposal.all_candidates
        ],
        shap=_compute_shap_values(experiment, manifest),
        inputs=[get_feature_label(name) for name in used_inputs],
        limits=[*iter_feed_warnings(manifest), *extras.limits],
        sections=extras.sections,
        warnings=descriptive_stats.find_data_warnings(experiment.dataset),
        objections=objections,
    )


def _compute_shap_values(experiment: Experiment, manifest: Manifest) -> ShapValues:
    """Return the selected candidate's calibrated SHAP values for a sample of held-out rows."""
    inputs, x = manifest.inputs, experiment.held_out_result.held_out.sample().x
    values = x[:, get_input_offsets(inputs)].astype(np.float64)
    values[:, [model_input.categories is not None for model_input in inputs]] = np.nan
    effects = sum_effects_by_input(
        inputs, experiment.held_out_result.predictors[experiment.held_out_result.selected].explain(x)
    )
    return ShapValues(
        titles=[get_feature_label(model_input.name) for model_input in inputs],
        effects=manifest.calibration.slope * effects,
        values=values,
    )
