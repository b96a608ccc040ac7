"""ROC, precision-recall, calibration and decision curves."""

import numpy as np

from afterward_training import formatting
from afterward_training.bootstrap import assign_quantile_groups
from afterward_training.metrics import ConfusionMatrix, compute_threshold_counts
from afterward_training.report import plots
from afterward_training.report.analysis import ReportAnalysis
from afterward_training.report.blocks import Figure

_MIN_ROWS_PER_GROUP = 30


def plot_roc_curve(analysis: ReportAnalysis) -> Figure:
    """Plot the ROC curve of the selected score and the baselines, and mark the alert threshold."""
    axes = plots.create_axes("False positive rate (1 − specificity)", "Sensitivity")
    for ranking, style in plots.iter_score_lines(analysis):
        _, true_positives, false_positives = compute_threshold_counts(ranking.label, ranking.values)
        axes.plot(
            np.append(0, false_positives / false_positives[-1]),
            np.append(0, true_positives / true_positives[-1]),
            **style,
        )
    axes.plot([0, 1], [0, 1], label="Chance", **plots.TREAT_NONE_STYLE)
    confusion = ConfusionMatrix.from_predictions(analysis.label, analysis.flagged)
    axes.plot(1 - confusion.specificity, confusion.sensitivity, **plots.THRESHOLD_MARKER_STYLE)
    plots.format_ticks(axes, plots.format_percent_tick, plots.format_percent_tick)
    return plots.render_figure(axes, "ROC curve. The ring marks the alert threshold.")


def plot_precision_recall_curve(analysis: ReportAnalysis) -> Figure:
    """Plot precision against recall for the selected score and the baselines."""
    axes = plots.create_axes("Recall (sensitivity)", "Precision (PPV)")
    for ranking, style in plots.iter_score_lines(analysis):
        _, true_positives, false_positives = compute_threshold_counts(ranking.label, ranking.values)
        precision = true_positives / (true_positives + false_positives)
        axes.step(
            np.append(0, true_positives / true_positives[-1]), np.append(precision[0], precision), **style
        )
    axes.axhline(analysis.label.mean(), label="Chance", **plots.TREAT_NONE_STYLE)
    confusion = ConfusionMatrix.from_predictions(analysis.label, analysis.flagged)
    axes.plot(confusion.sensitivity, confusion.ppv, **plots.THRESHOLD_MARKER_STYLE)
    axes.set_ylim(0, 1.03)
    plots.format_ticks(axes, plots.format_percent_tick, plots.format_percent_tick)
    return plots.render_figure(axes, "Precision-recall curve. Higher is better.")


def plot_calibration_curve(analysis: ReportAnalysis) -> Figure:
    """Plot the observed rate against the mean selected score, in up to ten quantile groups."""
    selected = analysis.selected
    group = assign_quantile_groups(
        selected.values, int(np.clip(len(selected.values) // _MIN_ROWS_PER_GROUP, 2, 10))
    )
    mean_scores = (
        np.bincount(group, selected.values) / np.bincount(group) * (-1 if selected.score.negated else 1)
    )
    rates = analysis.bootstrap.estimate_group_rates(group)
    axes = plots.create_axes("Predicted risk" if selected.score.is_probability else "Score", "Observed rate")
    axes.vlines(
        mean_scores,
        [rate.low for rate in rates],
        [rate.high for rate in rates],
        plots.SELECTED_MODEL_STYLE["color"],
        lw=1,
    )
    axes.plot(
        mean_scores,
        [rate.value for rate in rates],
        marker="o",
        markersize=4,
        color=plots.SELECTED_MODEL_STYLE["color"],
    )
    if not selected.score.is_probability:
        axes.set_ylim(bottom=0)
        plots.format_ticks(axes, formatting.format_measurement, plots.format_percent_tick)
        return plots.render_figure(
            axes, "Observed rate by score. Points are not probabilities, so calibration does not apply."
        )
    axis_limit = min(
        1, 1.08 * max(*mean_scores, *(rate.value for rate in rates), *(rate.high for rate in rates))
    )
    axes.plot([0, axis_limit], [0, axis_limit], label="Perfect", **plots.TREAT_NONE_STYLE)
    plots.format_ticks(axes, plots.format_percent_tick, plots.format_percent_tick)
    return plots.render_figure(axes, "Calibration curve, in groups of equal size with 95% intervals.")


def plot_decision_curve(analysis: ReportAnalysis) -> Figure:
    """Plot net benefit against the risk threshold for each score, for everyone and for no one."""
    rate = float(analysis.label.mean())
    thresholds = np.linspace(0, min(0.95, max(0.5, 2 * rate, 1.2 * analysis.threshold)), 101)
    odds = thresholds / (1 - thresholds)
    axes = plots.create_axes("Risk threshold", "Net benefit")
    for ranking, style in plots.iter_score_lines(analysis):
        true_positives, false_positives = ranking.compute_threshold_rates(thresholds)
        axes.plot(thresholds, true_positives - false_positives * odds, **style)
    axes.plot(thresholds, rate - (1 - rate) * odds, label="Everyone", **plots.TREAT_ALL_STYLE)
    axes.axhline(0, label="No one", **plots.TREAT_NONE_STYLE)
    axes.set_ylim(-0.15 * rate, 1.1 * rate)
    plots.format_ticks(axes, plots.format_percent_tick, formatting.format_measurement)
    caption = "Decision curve. At the break-even threshold, the highest line is the best choice."
    return plots.render_figure(axes, caption)
