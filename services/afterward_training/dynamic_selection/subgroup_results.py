"""The report section with results by subgroup, and for the study's own inclusion criteria."""

import numpy as np

from afterward.features.definition import capitalize_first
from afterward.models.arrays import BoolArray, FloatArray
from afterward.models.predictors.dynamic_selection import DynamicSelection
from afterward_training import metrics
from afterward_training.bootstrap import IntervalEstimate
from afterward_training.cell_suppression import MIN_CELL_SIZE
from afterward_training.dataset import Dataset
from afterward_training.dynamic_selection.candidates import STUDY
from afterward_training.formatting import format_interval, format_percent
from afterward_training.recipe_types import HeldOutResult
from afterward_training.report_data import ExtraSection, ReportTable, TableCell

_DECOMPENSATION_COLUMNS = (
    "ascites",
    "variceal_bleeding",
    "encephalopathy",
    "jaundice",
    "bacterial_peritonitis",
    "hepatorenal_syndrome",
)
_EXCLUSION_COLUMNS = ("solid_tumour", "blood_cancer", "tuberculosis", "charlson_aids")
_STUDY_COHORT = "The study's cohort: decompensated, without cancer, tuberculosis or HIV"


def build_subgroup_section(
    selection: DynamicSelection,
    training: Dataset,
    out_of_fold_risks: dict[str, FloatArray],
    test_result: HeldOutResult,
) -> ExtraSection:
    """Return the section with each subgroup's size, readmission rate, AUC and most chosen classifier.

    It uses training rows (with `out_of_fold_risks`) as well as held-out rows, since the held-out rows of a
    typical small cohort are too few to report.
    """
    held_out, members = test_result.held_out, selection.pool.members
    dataset = _concatenate_datasets(training, held_out)
    groups = {
        capitalize_first(member.rule.description): member.rule.match_rows(dataset.x) for member in members
    }
    if any(dataset.get_column(name) is not None for name in _DECOMPENSATION_COLUMNS):
        groups[_STUDY_COHORT] = _match_any_column(dataset, _DECOMPENSATION_COLUMNS) & ~_match_any_column(
            dataset, _EXCLUSION_COLUMNS
        )
    leaders = selection.choose_classifiers(held_out.x).leader
    titles = {STUDY: "AUC of dynamic selection"}
    titles.setdefault(test_result.selected, "AUC of the served model")
    scores = [np.concatenate([out_of_fold_risks[name], test_result.risks[name]]) for name in titles]

    def describe_most_chosen(rows: BoolArray) -> str | None:
        if not len(chosen := leaders[rows[len(training) :]]):
            return None
        member = members[np.bincount(chosen).argmax()]
        return f"{member.algorithm} on {member.rule.description}"

    def build_row(name: str, rows: BoolArray) -> list[TableCell]:
        if not _is_reportable(dataset, rows):
            return [name, None, None, *(None for _ in scores), None]
        aucs = [_format_auc(dataset.take(rows), risks[rows]) for risks in scores]
        return [
            name,
            int(rows.sum()),
            format_percent(dataset.label[rows].mean()),
            *aucs,
            describe_most_chosen(rows),
        ]

    table = ReportTable(
        "Results by subgroup, with 95% intervals",
        ["Subgroup", "Stays", "Readmitted", *titles.values(), "Chosen most often when held out"],
        [build_row(name, rows) for name, rows in groups.items()],
    )
    explanation = (
        "Held-out and cross-validated stays are counted together; none was predicted by a model that saw "
        "its patient. Subgroups overlap, and were found in the training stays, so their differences are "
        "partly due to chance. A dash replaces figures that would disclose a group of fewer than "
        f"{MIN_CELL_SIZE} patients."
    )
    return ExtraSection("Subgroups by complications and comorbidities", [table, explanation])


def _concatenate_datasets(first: Dataset, second: Dataset) -> Dataset:
    """Return the rows of `first` followed by those of `second`, without `as_of`."""
    return Dataset(
        inputs=first.inputs,
        x=np.concatenate([first.x, second.x]),
        label=np.concatenate([first.label, second.label]),
        patient=np.concatenate([first.patient, second.patient]),
        as_of=None,
        table=first.table,
        row_indices=np.concatenate([first.row_indices, second.row_indices]),
    )


def _match_any_column(dataset: Dataset, names: tuple[str, ...]) -> BoolArray:
    """Return a mask of the rows that have 1 in any of the columns `names`. Absent columns are ignored."""
    matches = np.zeros(len(dataset), dtype=bool)
    for name in names:
        if (values := dataset.get_numeric_column(name)) is not None:
            matches |= values == 1
    return matches


def _is_reportable(dataset: Dataset, rows: BoolArray) -> bool:
    """Return whether both classes have `MIN_CELL_SIZE` patients, inside and outside the mask `rows`.

    The counts outside matter because a reader can derive them by subtraction.
    """
    sides = [rows] if rows.all() else [rows, ~rows]
    cells = [side & (dataset.label == outcome) for side in sides for outcome in (0, 1)]
    return all(len(np.unique(dataset.patient[cell])) >= MIN_CELL_SIZE for cell in cells)


def _format_auc(dataset: Dataset, risks: FloatArray) -> str:
    """Format the AUC of `risks` with its bootstrap confidence interval."""
    low, high = metrics.compute_bootstrap_interval(
        lambda rows: metrics.compute_auc(dataset.label[rows], risks[rows]), dataset.patient
    )
    return format_interval(IntervalEstimate(metrics.compute_auc(dataset.label, risks), low, high))
