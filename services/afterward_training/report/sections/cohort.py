"""The section with the cohort flow and the baseline characteristics (Table 1)."""

from collections.abc import Iterator

import numpy as np

from afterward.features.definition import capitalize_first
from afterward.models.arrays import BoolArray, FloatArray, IntArray
from afterward_training.cell_suppression import MIN_CELL_SIZE, select_reportable_groups
from afterward_training.formatting import format_measurement, format_percent, format_quartiles
from afterward_training.report.analysis import ReportAnalysis
from afterward_training.report.blocks import Block, ReportSection
from afterward_training.report_data import Covariate, Quartiles, ReportTable, TableCell


def build_section(analysis: ReportAnalysis) -> ReportSection:
    """Return the cohort section, with whichever of the two tables the report has data for."""
    report_data, terms = analysis.report_data, analysis.terms
    blocks: list[Block] = []
    if report_data.flow:
        steps: list[list[TableCell]] = [
            [step.title, step.rows, step.patients, step.events] for step in report_data.flow
        ]
        header = ["Step", capitalize_first(terms.rows), "Patients", f"Followed by {terms.event}"]
        blocks += [ReportTable("Cohort flow", header, steps), *filter(None, [report_data.split])]
    label = report_data.cohort_label
    if report_data.covariates and label is not None:
        rows = [row for covariate in report_data.covariates for row in _iter_covariate_rows(covariate, label)]
        column_titles = [
            f"{title} ({mask.sum():,})"
            for title, mask in zip(
                ("All", capitalize_first(terms.event), f"No {terms.event}"),
                _get_class_masks(label),
                strict=True,
            )
        ]
        caption = f"Table 1. The {terms.rows}, as median (quartiles) or count (percentage)"
        blocks += [
            ReportTable(caption, ["", *column_titles, "Missing"], rows),
            f"For privacy, counts under {MIN_CELL_SIZE} in this table are withheld or pooled.",
        ]
    return ReportSection("Cohort", blocks, {"flow": report_data.flow})


def _get_class_masks(label: IntArray) -> tuple[BoolArray, BoolArray, BoolArray]:
    """Return the row masks for the columns of Table 1: all rows, positives and negatives."""
    return label >= 0, label == 1, label == 0


def _iter_covariate_rows(covariate: Covariate, label: IntArray) -> Iterator[list[TableCell]]:
    """Yield the Table 1 rows for `covariate`: one per category, or one for a numeric or binary value."""
    values, title = covariate.values, covariate.title + (f", {covariate.unit}" if covariate.unit else "")
    if isinstance(values, list):
        for name, rows in select_reportable_groups(values, label, np.arange(len(label))).items():
            yield [
                f"{title}: {name}",
                *(_format_count(rows[subset]) for subset in _get_class_masks(label)),
                None,
            ]
        return
    is_present = ~np.isnan(values)
    values_by_class = [values[subset & is_present] for subset in _get_class_masks(label)]
    if np.isin(values_by_class[0], (0, 1)).all():
        if any(0 < (subset == value).sum() < MIN_CELL_SIZE for subset in values_by_class for value in (0, 1)):
            cells = [_format_count(values_by_class[0] == 1), "withheld", "withheld"]
        else:
            cells = [_format_count(subset == 1) for subset in values_by_class]
    else:
        cells = [_format_distribution(subset) for subset in values_by_class]
    yield [title, *cells, format_percent(float((~is_present).mean()))]


def _format_count(rows: BoolArray) -> str:
    """Format the count and percentage of the mask `rows`, or "withheld" if it would disclose a small cell."""
    if not len(rows) or any(0 < count < MIN_CELL_SIZE for count in (rows.sum(), (~rows).sum())):
        return "withheld"
    return f"{rows.sum():,} ({format_percent(float(rows.mean()))})"


def _format_distribution(values: FloatArray) -> str:
    """Format the median and quartiles of `values`, or "withheld" if there are too few."""
    if len(values) < MIN_CELL_SIZE:
        return "withheld"
    return format_quartiles(Quartiles(*np.percentile(values, [50, 25, 75])), format_measurement)
