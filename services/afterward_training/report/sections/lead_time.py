"""The section on timeliness and workload for the conversation pathway. It never gives a monetary value."""

import numpy as np

from afterward_training import formatting
from afterward_training.formatting import format_integer, format_interval, format_percent
from afterward_training.report import plots
from afterward_training.report.analysis import ReportAnalysis
from afterward_training.report.blocks import Block, Figure, FigureRow, ReportSection
from afterward_training.report.patient_level_metrics import (
    MIN_LEAD_TIME_DAYS,
    RELEVANT_DAYS,
    PatientLevelMetrics,
    compute_patient_level_metrics,
)
from afterward_training.report_data import ReportTable, TableCell

_HARM_RATIOS = (19, 9, 4, 2, 1)


def build_section(analysis: ReportAnalysis) -> ReportSection:
    """Return the timeliness section: patient-level metrics and charts by threshold and capacity."""
    thresholds = sorted({analysis.threshold, *(1 / (1 + ratio) for ratio in _HARM_RATIOS)})
    results = {
        threshold: compute_patient_level_metrics(
            analysis.held_out, analysis.selected.risks >= threshold, analysis.bootstrap
        )
        for threshold in (0.0, *thresholds)
    }
    selected_result = results[analysis.threshold]
    if selected_result.days_ahead:
        definitions = (
            f"{selected_result.died:,} patients died within {RELEVANT_DAYS} days of a contact. "
            "A flag is in time if it "
            f"comes {MIN_LEAD_TIME_DAYS} to {RELEVANT_DAYS} days before the death. A conversation counts as "
            f"unnecessary if the patient is not known to have died within {RELEVANT_DAYS} days. It is not "
            "repeated within that time."
        )
    else:
        definitions = (
            f"{selected_result.died:,} patients died. The rows lack dates of death, so any flag followed by "
            f"{analysis.terms.outcome} counts as in time, and a conversation after any other as unnecessary."
        )
    blocks: list[Block] = [
        f"A patient has many contacts, but needs one conversation in good time. {definitions}",
        _build_threshold_table(analysis, results),
        "Each threshold corresponds to a harm ratio: the number of unnecessary conversations that are judged "
        "as harmful as one missed conversation.",
        FigureRow([_plot_sensitivity_by_capacity(analysis), _plot_errors_by_threshold(analysis)]),
    ]
    threshold_metrics = [{"threshold": threshold} | vars(result) for threshold, result in results.items()]
    return ReportSection(
        "Timeliness of conversations",
        blocks,
        {"by_patient": selected_result, "thresholds": threshold_metrics},
    )


def _build_threshold_table(
    analysis: ReportAnalysis, results: dict[float, PatientLevelMetrics]
) -> ReportTable:
    """Return the table of patient-level metrics for each threshold in `results`."""
    rows: list[list[TableCell]] = [
        [
            formatting.format_risk(threshold) if threshold else "Everyone",
            formatting.format_measurement(1 / threshold - 1) if threshold else None,
            result.conversations,
            format_interval(result.flagged_in_time, format_percent),
            format_percent(result.flagged_too_late.value),
            format_percent(result.never_flagged.value),
            formatting.format_quartiles(result.days_ahead, format_integer) if result.days_ahead else None,
            format_interval(result.needless_per_timely),
        ]
        for threshold, result in results.items()
    ]
    header = [
        "Threshold",
        "Harm ratio",
        "Conversations",
        "Flagged in time",
        "Too late",
        "Never",
    ]
    header += ["Days ahead (quartiles)", "Unnecessary per timely conversation"]
    return ReportTable(
        "By patient, among those who died", header, rows, list(results).index(analysis.threshold)
    )


def _plot_sensitivity_by_capacity(analysis: ReportAnalysis) -> Figure:
    """Plot sensitivity against the fraction of encounters flagged, highest risks first."""
    axes = plots.create_axes("Contacts flagged", "Contacts before a death that are flagged")
    fractions = np.linspace(0, 1, 101)
    for ranking, style in plots.iter_score_lines(analysis):
        axes.plot(fractions, ranking.compute_capacity_rates(fractions) / analysis.label.mean(), **style)
    axes.plot([0, 1], [0, 1], label="At random", **plots.TREAT_ALL_STYLE)
    axes.plot(
        analysis.flagged.mean(), analysis.flagged[analysis.label == 1].mean(), **plots.THRESHOLD_MARKER_STYLE
    )
    plots.format_ticks(axes, plots.format_percent_tick, plots.format_percent_tick)
    caption = "Sensitivity by team capacity, highest risks first. The ring marks the alert threshold."
    return plots.render_figure(axes, caption)


def _plot_errors_by_threshold(analysis: ReportAnalysis) -> Figure:
    """Plot false negatives and false positives per 100 encounters against the risk threshold."""
    axes = plots.create_axes("Risk threshold", "Per 100 contacts")
    thresholds = np.linspace(0.02, 0.8, 79)
    true_positives, false_positives = analysis.selected.compute_threshold_rates(thresholds)
    axes.plot(
        thresholds,
        100 * (analysis.label.mean() - true_positives),
        label="Missed",
        **plots.SELECTED_MODEL_STYLE,
    )
    axes.plot(
        thresholds,
        100 * false_positives,
        label=f"Flagged, with no {analysis.terms.outcome}",
        **plots.TREAT_ALL_STYLE,
    )
    axes.axvline(analysis.threshold, **plots.TREAT_NONE_STYLE)
    axes.set_ylim(bottom=0)
    plots.format_ticks(axes, plots.format_percent_tick, formatting.format_measurement)
    return plots.render_figure(
        axes, "Missed and unnecessary flags by threshold. The dotted line is the alert threshold."
    )
