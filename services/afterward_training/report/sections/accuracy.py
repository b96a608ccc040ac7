"""The section on discrimination and calibration, compared with other candidates and baselines."""

from dataclasses import dataclass
from functools import partial

from afterward_training import formatting, metrics
from afterward_training.bootstrap import IntervalEstimate
from afterward_training.formatting import format_interval, format_metric, format_percent, format_quartiles
from afterward_training.report.analysis import ReportAnalysis
from afterward_training.report.blocks import Block, FigureRow, ReportSection
from afterward_training.report.sections import curves
from afterward_training.report_data import ReportTable, TableCell

_CUT_OFFS = frozendict(youden=("Youden", metrics.find_youden_cutoff), f2=("Best F2", metrics.find_f2_cutoff))
_CV_METRIC_LABELS = frozendict(
    auc="AUC",
    average_precision="Average precision",
    brier="Brier",
    precision="Precision",
    recall="Recall",
    f2="F2",
)


@dataclass(frozen=True)
class CutoffMetrics:
    """Classification metrics at `cut_off`. `flagged` is a fraction. Fields are keys of `metrics.json`."""

    cut_off: float
    flagged: float
    sensitivity: IntervalEstimate
    specificity: IntervalEstimate
    ppv: IntervalEstimate
    npv: IntervalEstimate
    f1: IntervalEstimate


def build_section(analysis: ReportAnalysis) -> ReportSection:
    """Return the accuracy section: score comparison, curves, cut-offs and cross-validation."""
    report_data, selected = analysis.report_data, analysis.selected
    cut_offs = {"ours": _compute_cutoff_metrics(analysis, selected.find_cutoff(analysis.threshold))} | {
        name: _compute_cutoff_metrics(
            analysis, report_data.cut_offs.get(name, find_cutoff(analysis.label, selected.values))
        )
        for name, (_, find_cutoff) in _CUT_OFFS.items()
    }
    blocks: list[Block] = [
        *(
            [f"Selected: {selected.score.title}. {report_data.selection_reason}"]
            if report_data.selection_reason
            else []
        ),
        _build_score_table(analysis),
        *_describe_calibration(analysis),
        FigureRow([curves.plot_roc_curve(analysis), curves.plot_precision_recall_curve(analysis)]),
        FigureRow([curves.plot_calibration_curve(analysis), curves.plot_decision_curve(analysis)]),
        _build_cutoff_table(analysis, cut_offs),
        "The Youden and F2 cut-offs ignore costs and capacity, and are shown for comparison with published "
        "work. "
        + (
            "They were chosen on training rows."
            if report_data.cut_offs
            else "They were chosen on these same rows."
        ),
        *([_build_cross_validation_table(analysis)] if report_data.cross_validation else []),
    ]
    selected_metrics = analysis.comparisons[0]
    json_metrics: dict[str, object] = {
        "auc": selected_metrics.auc,
        "average_precision": selected_metrics.average_precision,
    }
    json_metrics |= vars(analysis.calibration_metrics) if analysis.calibration_metrics else {}
    json_metrics |= {
        "cut_offs": cut_offs,
        "scores": analysis.comparisons,
        "cross_validation": report_data.cross_validation,
    }
    return ReportSection("Accuracy", blocks, json_metrics)


def _compute_cutoff_metrics(analysis: ReportAnalysis, cut_off: float) -> CutoffMetrics:
    """Return the metrics of flagging the rows whose selected score is at least `cut_off`."""
    flagged = analysis.selected.values >= cut_off
    is_positive = analysis.label == 1
    estimate_ratio = analysis.bootstrap.estimate_ratio
    true_positives, true_negatives = flagged & is_positive, ~flagged & ~is_positive
    return CutoffMetrics(
        analysis.selected.to_original_scale(cut_off),
        float(flagged.mean()),
        sensitivity=estimate_ratio(true_positives, is_positive),
        specificity=estimate_ratio(true_negatives, ~is_positive),
        ppv=estimate_ratio(true_positives, flagged),
        npv=estimate_ratio(true_negatives, ~flagged),
        f1=estimate_ratio(2.0 * true_positives, analysis.label + flagged),
    )


def _build_score_table(analysis: ReportAnalysis) -> ReportTable:
    """Return the table that compares every score with the selected score, which is its first row."""
    rows: list[list[TableCell]] = []
    for score in analysis.comparisons:
        title = score.title + (" (the study's method)" if score.role == "study" else "")
        if score.rows < len(analysis.label):
            title += f", on the {score.rows:,} rows that have it"
        difference = score.average_precision_lead if analysis.is_conversation else score.auc_lead
        rows.append(
            [
                title,
                format_interval(score.auc, format_metric),
                format_interval(score.average_precision, format_metric),
                score.brier.value if score.brier else None,
                format_interval(difference, partial(formatting.format_signed, digits=3)) if rows else None,
            ]
        )
    measure = "average precision" if analysis.is_conversation else "AUC"
    header = ["Score", "AUC", "Average precision", "Brier", f"First row's {measure} minus this row's"]
    return ReportTable("Every score, on the same patients", header, rows, marked_row=0)


def _describe_calibration(analysis: ReportAnalysis) -> list[str]:
    """Return paragraphs on the selected score's calibration, and on how points were converted to risks."""
    base_rate, paragraphs = float(analysis.label.mean()), []
    if calibration := analysis.calibration_metrics:
        paragraphs.append(
            f"The Brier score is {format_interval(calibration.brier, format_metric)}; lower is better, and "
            f"giving everyone the same risk scores {format_metric(base_rate * (1 - base_rate))}. "
            f"The ratio of observed to expected {analysis.terms.events} is "
            f"{format_interval(calibration.observed_to_expected)} and the calibration slope "
            f"{format_interval(calibration.calibration_slope)}; the ideal for both is 1."
        )
    if not all(ranking.score.is_probability for ranking in (analysis.selected, *analysis.baselines)):
        paragraphs.append(
            "A score in points is not a probability. To apply a threshold, points were converted to risks by "
            "a logistic regression on these same rows, so their results are slightly optimistic."
        )
    return paragraphs


def _build_cutoff_table(analysis: ReportAnalysis, cut_offs: dict[str, CutoffMetrics]) -> ReportTable:
    """Return the table of classification metrics at each of `cut_offs`."""
    rows: list[list[TableCell]] = [
        [
            _CUT_OFFS[name][0] if name in _CUT_OFFS else "Alert threshold",
            formatting.format_cutoff(analysis.selected.score, result.cut_off),
            format_percent(result.flagged),
            *(
                format_interval(estimate)
                for estimate in (result.sensitivity, result.specificity, result.ppv, result.npv, result.f1)
            ),
        ]
        for name, result in cut_offs.items()
    ]
    header = ["Cut-off", "Value", "Flagged", "Sensitivity", "Specificity", "PPV", "NPV", "F1"]
    return ReportTable("At the alert threshold and at standard cut-offs", header, rows, marked_row=0)


def _build_cross_validation_table(analysis: ReportAnalysis) -> ReportTable:
    """Return the table of each candidate's cross-validation metrics."""
    results = analysis.report_data.cross_validation
    rows: list[list[TableCell]] = [
        [result.title, result.folds, *(format_quartiles(result.metrics[name]) for name in _CV_METRIC_LABELS)]
        for result in results
    ]
    return ReportTable(
        "Cross-validation on the training rows: medians (quartiles), the last three at the Youden cut-off",
        ["Candidate", "Folds", *_CV_METRIC_LABELS.values()],
        rows,
        next(
            (index for index, result in enumerate(results) if result.name == analysis.report_data.selected),
            None,
        ),
    )
