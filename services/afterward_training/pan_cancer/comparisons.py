"""Report sections that compare pan-cancer and per-cancer models on held-out patients.

None of these comparisons affects model selection.
"""

from collections.abc import Sequence

import numpy as np

from afterward.features.definition import capitalize_first
from afterward.models.arrays import BoolArray, FloatArray
from afterward_training import metrics
from afterward_training.bootstrap import Bootstrap, IntervalEstimate
from afterward_training.dataset import Dataset
from afterward_training.formatting import format_interval, format_percent, format_signed
from afterward_training.modeling.hyperparameter_search import TuningResult
from afterward_training.pan_cancer.cancers import (
    CANCER_SITE_COLUMN,
    CancerType,
    count_minority_patients_in_rows,
)
from afterward_training.pan_cancer.importance import build_importance_section
from afterward_training.pan_cancer.per_cancer_models import (
    MAX_PER_CANCER_MODELS,
    MIN_DEATHS,
    MIN_DEATHS_TO_EVALUATE,
    PerCancerModel,
)
from afterward_training.pan_cancer.subgroup_warnings import (
    WEAK_AUC,
    SubgroupResult,
    evaluate_cancer_types,
    format_low_auc_warning,
    to_cancer_router,
)
from afterward_training.recipe_types import (
    CrossValidationResult,
    FitFunction,
    HeldOutResult,
    ReportExtras,
    TrainingContext,
)
from afterward_training.report_data import ExtraSection, HeatMap, ReportTable, TableCell

REFIT_COUNT = 9
PAN_CANCER = "Pan-cancer"


def build_report_extras(
    context: TrainingContext,
    cancers: Sequence[CancerType],
    columns: list[int],
    study_tuning: TuningResult,
    per_cancer_models: Sequence[PerCancerModel],
    eligible: Sequence[CrossValidationResult],
    held_out_result: HeldOutResult,
) -> ReportExtras:
    """Build the mortality study's report sections and model-card limitations.

    `columns` are the pan-cancer model's columns, and `study_tuning` is the result of its search.
    """
    dataset, held_out, candidate = (
        context.dataset,
        held_out_result.held_out,
        study_tuning.validation.candidate,
    )
    selected = next(entry for entry in eligible if entry.candidate.name == held_out_result.selected)
    subgroup_results = evaluate_cancer_types(selected, dataset, cancers)
    weak_results = [entry for entry in subgroup_results if entry.is_weak]
    warnings = [format_low_auc_warning(weak_results)] if weak_results else []
    limits = warnings + _describe_fallbacks(cancers, per_cancer_models, subgroup_results)

    models = {PAN_CANCER: to_cancer_router(held_out_result.predictors[candidate.name]).pooled}
    fits = {PAN_CANCER: (candidate.fit, dataset)}
    for entry in per_cancer_models:
        title, rows = capitalize_first(entry.cancer.title), dataset.take(entry.cancer.get_row_mask(dataset))
        models[title], fits[title] = entry.fit(rows), (entry.fit, rows)
    log_odds = {
        title: [
            models[title].predict_log_odds(held_out.x),
            *_predict_with_bootstrap_refits(*fits[title], held_out, context.options.seed),
        ]
        for title in context.progress.track(
            list(models), f"Refitting each model on {REFIT_COUNT} bootstrap samples"
        )
    }
    row_masks = {
        capitalize_first(entry.title): entry.get_row_mask(held_out)
        for entry in cancers
        if _can_evaluate(held_out, entry.get_row_mask(held_out))
    }
    hyperparameter_text = "{trees:g} trees of depth {depth:g} at a learning rate of {rate:g}".format(
        **study_tuning.hyperparameters
    )
    blocks: list[str | ReportTable | HeatMap] = [
        f"Of {len(dataset.columns)} columns, {len(columns)} were neither sparse nor collinear in the "
        f"training rows. A Bayesian search on {context.options.objective or 'average precision'} gave the "
        f"pan-cancer XGBoost model {hyperparameter_text}. A cancer's own model is served only where it was "
        "significantly better than the pooled one on validation data. A cancer is marked weak where the "
        f"served model's validation AUC is under {WEAK_AUC}.",
        *limits,
        *([_build_per_cancer_metrics_table(subgroup_results, held_out_result)] if subgroup_results else []),
        _build_comparison_table(held_out, row_masks, log_odds),
        *(
            [_build_cross_cancer_heat_map(held_out, row_masks, log_odds)]
            if per_cancer_models and row_masks
            else []
        ),
    ]
    model_data = {PAN_CANCER: (columns, held_out)} | {
        capitalize_first(entry.cancer.title): (
            entry.columns,
            held_out.take(entry.cancer.get_row_mask(held_out)),
        )
        for entry in per_cancer_models
    }
    sections = [
        ExtraSection("One model for all cancers, or one for each", blocks, warnings),
        build_importance_section(models, model_data),
    ]
    return ReportExtras(sections=sections, limits=limits)


def _can_evaluate(dataset: Dataset, rows: BoolArray) -> bool:
    """Return whether `rows` has enough patients of both classes to compute metrics."""
    return count_minority_patients_in_rows(dataset, rows) >= MIN_DEATHS_TO_EVALUATE


def _describe_fallbacks(
    cancers: Sequence[CancerType],
    per_cancer_models: Sequence[PerCancerModel],
    subgroup_results: Sequence[SubgroupResult],
) -> list[str]:
    """Return model-card sentences on the cancers that have no per-cancer model or were not evaluated."""
    if not cancers:
        return [
            f"The rows do not identify cancer types (by a column '{CANCER_SITE_COLUMN}', or by columns named "
            "with --diagnosis), so the pooled model serves everyone, and was not checked cancer by cancer."
        ]
    sentences = []
    if pooled_titles := [
        cancer.title for cancer in cancers if cancer not in [entry.cancer for entry in per_cancer_models]
    ]:
        sentences.append(
            f"Only the {MAX_PER_CANCER_MODELS} most frequent cancers with {MIN_DEATHS} deaths in training "
            f"get a model of their own. The pooled model serves: {', '.join(pooled_titles)}."
        )
    if unevaluated_titles := [
        cancer.title for cancer in cancers if cancer not in [entry.cancer for entry in subgroup_results]
    ]:
        sentences.append(
            f"Too few patients to check the model in, as their assessments say: "
            f"{', '.join(unevaluated_titles)}."
        )
    return sentences


def _predict_with_bootstrap_refits(
    fit: FitFunction, dataset: Dataset, held_out: Dataset, seed: int
) -> list[FloatArray]:
    """Return the log-odds for `held_out` from `REFIT_COUNT` fits on bootstrap samples of `dataset`."""
    samples = metrics.resample_patients(dataset.patient, REFIT_COUNT, seed)
    return [fit(dataset.take(rows)).predict_log_odds(held_out.x) for rows in samples]


def _build_per_cancer_metrics_table(
    subgroup_results: Sequence[SubgroupResult], held_out_result: HeldOutResult
) -> ReportTable:
    """Build the table of the selected model's validation and held-out metrics for each cancer."""
    held_out, risks = held_out_result.held_out, held_out_result.risks[held_out_result.selected]
    bootstrap = Bootstrap(held_out.label, held_out.patient)
    per_cancer_models = to_cancer_router(held_out_result.predictors[held_out_result.selected]).per_cancer
    table: list[list[TableCell]] = []
    for result in subgroup_results:
        rows = result.cancer.get_row_mask(held_out)
        model = "own" if result.cancer.column in per_cancer_models else "pooled"
        table.append(
            [capitalize_first(result.cancer.title) + (" (weak)" if result.is_weak else ""), model, result.auc]
        )
        if _can_evaluate(held_out, rows):
            auc, precision = (
                metric.to_interval() for metric in bootstrap.resample_ranking_metrics(risks, rows)
            )
            ratio = bootstrap.estimate_ratio(held_out.label * rows, risks * rows)
            table[-1] += [
                int(rows.sum()),
                format_percent(held_out.label[rows].mean()),
                *map(format_interval, (auc, precision, ratio)),
            ]
        else:
            table[-1] += ["too few", None, None, None, None]
    header = ["Cancer", "Model", "Validation AUC", "Held-out contacts", "Rate", "AUC", "Average precision"]
    return ReportTable("The served model in each cancer", [*header, "Observed over expected"], table)


def _compute_average_precisions(
    held_out: Dataset, rows: BoolArray, log_odds_by_fit: Sequence[FloatArray]
) -> FloatArray:
    """Return the average precision on `rows` for each array of log-odds in `log_odds_by_fit`."""
    return np.array(
        [
            metrics.compute_average_precision(held_out.label[rows], log_odds[rows])
            for log_odds in log_odds_by_fit
        ]
    )


def _build_comparison_table(
    held_out: Dataset, row_masks: dict[str, BoolArray], log_odds: dict[str, list[FloatArray]]
) -> ReportTable:
    """Build the table that compares pan-cancer and per-cancer average precision for each cancer."""

    def format_mean_and_range(rows: BoolArray, title: str) -> str:
        values = _compute_average_precisions(held_out, rows, log_odds[title])
        return format_interval(IntervalEstimate(values.mean(), values.min(), values.max()))

    all_rows, bootstrap = np.ones(len(held_out), dtype=bool), Bootstrap(held_out.label, held_out.patient)
    table: list[list[TableCell]] = [
        [
            "All cancers",
            f"{held_out.label.mean():.2f}",
            format_mean_and_range(all_rows, PAN_CANCER),
            None,
            None,
        ]
    ]
    for title, rows in row_masks.items():
        if title in log_odds:
            pan_cancer, per_cancer = (
                bootstrap.resample_ranking_metrics(log_odds[name][0], rows)[1] for name in (PAN_CANCER, title)
            )
            difference = format_interval(
                (pan_cancer - per_cancer).to_interval(), lambda value: format_signed(value, 2)
            )
            table.append(
                [
                    title,
                    f"{held_out.label[rows].mean():.2f}",
                    format_mean_and_range(rows, PAN_CANCER),
                    format_mean_and_range(rows, title),
                    difference,
                ]
            )
    return ReportTable(
        f"Average precision on held-out patients: mean (range) of the fit and {REFIT_COUNT} refits on "
        "bootstrap samples",
        [
            "Cancer",
            "Chance",
            "Pan-cancer XGBoost",
            "Own XGBoost",
            "Pan-cancer minus own, first fit (95% interval)",
        ],
        table,
    )


def _build_cross_cancer_heat_map(
    held_out: Dataset, row_masks: dict[str, BoolArray], log_odds: dict[str, list[FloatArray]]
) -> HeatMap:
    """Build the heat map of every model's mean average precision on every cancer."""
    values = [
        [_compute_average_precisions(held_out, rows, fits).mean() for fits in log_odds.values()]
        for rows in row_masks.values()
    ]
    caption = f"Every model (columns) on every cancer (rows), as the mean of {REFIT_COUNT + 1} fits"
    return HeatMap(caption, list(row_masks), list(log_odds), np.array(values), "Average precision")
