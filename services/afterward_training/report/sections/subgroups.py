"""The section with results by sex, age, race and payer, and with deaths without a readmission."""

from afterward.features.definition import capitalize_first
from afterward_training.cell_suppression import MIN_CELL_SIZE
from afterward_training.formatting import format_interval, format_percent
from afterward_training.report.analysis import ReportAnalysis
from afterward_training.report.blocks import Block, ReportSection
from afterward_training.report_data import ReportTable, TableCell
from afterward_training.tables.sensitive_columns import SENSITIVE_ATTRIBUTES


def build_section(analysis: ReportAnalysis) -> ReportSection:
    """Return the subgroup section, naming any attribute that could not be reported."""
    reported_attributes = {group.by for group in analysis.groups}
    blocks: list[Block] = [_build_subgroup_table(analysis)] if reported_attributes else []
    paragraph = (
        f"A group is shown if it has at least {MIN_CELL_SIZE} patients with the outcome and as many without. "
        "A group at lower risk is flagged less, and so has a lower sensitivity even under a fair model: "
        "observed over expected above 1 shows that its risk is underestimated."
    )
    if absent := [attribute for attribute in SENSITIVE_ATTRIBUTES if attribute not in reported_attributes]:
        paragraph += f" Not recorded, or in too few patients to show: {', '.join(absent)}."
    blocks.append(paragraph)
    json_metrics: dict[str, object] = {"groups": analysis.groups}
    if analysis.report_data.program.outcome == "readmission":
        sentence, json_metrics["deaths_without_readmission"] = _summarize_deaths(analysis)
        blocks.append(sentence)
    return ReportSection("Results by patient group", blocks, json_metrics)


def _build_subgroup_table(analysis: ReportAnalysis) -> ReportTable:
    """Return the table of metrics for each reportable subgroup."""
    rows: list[list[TableCell]] = [
        [
            f"{capitalize_first(group.by)}: {group.name}",
            group.rows,
            format_percent(group.event_rate),
            format_percent(group.flagged),
            *(
                format_interval(estimate)
                for estimate in (group.sensitivity, group.ppv, group.auc, group.observed_to_expected)
            ),
        ]
        for group in analysis.groups
    ]
    header = ["Group", capitalize_first(analysis.terms.rows), "Rate", "Flagged", "Sensitivity", "PPV", "AUC"]
    return ReportTable("Results by group, at the alert threshold", [*header, "Observed over expected"], rows)


def _summarize_deaths(analysis: ReportAnalysis) -> tuple[str, dict[str, object] | None]:
    """Return a paragraph on deaths without a readmission, and their metrics if deaths are recorded."""
    if analysis.held_out.died is None:
        return "Deaths without a readmission could not be counted: the rows do not record deaths.", None
    died = (analysis.held_out.died == 1) & (analysis.label == 0)
    death_rate = analysis.bootstrap.estimate_ratio(died)
    flag_rate = analysis.bootstrap.estimate_ratio(died & analysis.flagged, died)
    paragraph = (
        f"Deaths without a readmission: {int(died.sum()):,} of the {len(died):,} {analysis.terms.rows}, or "
        f"{format_interval(death_rate, lambda value: format_percent(value, 1))}, within "
        f"{analysis.report_data.program.horizon_days} days."
    )
    if died.any():
        paragraph += (
            f" {format_percent(flag_rate.value)} of them were flagged. They count as not readmitted, so a "
            "low risk of readmission does not mean that a patient is safe."
        )
    return paragraph, {"count": int(died.sum()), "share": death_rate, "flagged": flag_rate}
