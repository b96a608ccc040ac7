"""The report sections and baseline scores that the cirrhosis recipe adds."""

import numpy as np

from afterward.models.arrays import BoolArray, FloatArray, IntArray, expit
from afterward.models.model import get_feature_label
from afterward.models.predictors.dynamic_selection import DynamicSelection
from afterward_training import metrics
from afterward_training.bootstrap import IntervalEstimate
from afterward_training.dataset import Dataset
from afterward_training.dynamic_selection import subgroup_discovery
from afterward_training.dynamic_selection.candidates import META_DES, STUDY, WITHOUT_F6
from afterward_training.dynamic_selection.feature_selection import SIGNIFICANCE_LEVEL, compute_p_values
from afterward_training.dynamic_selection.subgroup_results import build_subgroup_section
from afterward_training.formatting import (
    format_interval,
    format_metric,
    format_percent,
    format_risk,
    format_signed,
)
from afterward_training.modeling.calibration import apply_calibration, fit_calibration
from afterward_training.recipe_types import CrossValidationResult, HeldOutResult, ReportExtras
from afterward_training.report_data import ExtraSection, ReportTable, Score, TableCell

PATIENT_DATA_LIMITATION = (
    "The stored model holds patient data: the results, diagnoses and outcomes of training stays, among which "
    "it finds each patient's neighbours. It holds no identifier or date, but protect it like the export."
)
NO_SUBGROUPS_LIMITATION = (
    "Dynamic selection formed no subgroups, so its classifiers were all trained on all patients. A subgroup "
    f"needs a 0/1 diagnosis column that selects at least {subgroup_discovery.MIN_SUBGROUP_ROWS} training "
    f"stays and {subgroup_discovery.MIN_SUBGROUP_FRACTION:.0%} of them, with "
    f"{subgroup_discovery.MIN_SUBGROUP_EVENTS} readmitted and as many not."
)


def build_report_extras(
    training: Dataset, cv_results: list[CrossValidationResult], test_result: HeldOutResult
) -> ReportExtras:
    """Return the method and subgroup sections, and the limitations that apply if this method is selected."""
    selection = test_result.predictors[STUDY]
    assert isinstance(selection, DynamicSelection)
    out_of_fold_risks = {
        result.candidate.name: expit(
            apply_calibration(fit_calibration(training.label, result.log_odds), result.log_odds[0])
        )
        for result in cv_results
    }
    limits = []
    if test_result.selected == STUDY:
        limits = (
            [PATIENT_DATA_LIMITATION]
            if selection.has_subgroups
            else [PATIENT_DATA_LIMITATION, NO_SUBGROUPS_LIMITATION]
        )
    method = [
        _describe_method(training, selection),
        *([] if selection.has_subgroups else [NO_SUBGROUPS_LIMITATION]),
    ]
    comparisons = [
        _build_ablation_table(test_result),
        _build_half_sensitivity_table(training.label, cv_results, out_of_fold_risks, test_result),
    ]
    section = ExtraSection("The cirrhosis study's method", [*method, *comparisons])
    return ReportExtras(
        [section, build_subgroup_section(selection, training, out_of_fold_risks, test_result)],
        limits,
    )


def _describe_method(training: Dataset, selection: DynamicSelection) -> str:
    """Return a paragraph on the selected columns, the pool and the meta-classifier's hyperparameters."""
    significant_count = int(
        (compute_p_values(training.x, training.label, training.is_flag) < SIGNIFICANCE_LEVEL).sum()
    )
    selected_columns = [
        training.columns[column] for column in selection.pool.imputer.columns[selection.embedder.features]
    ]
    names = "; ".join(
        get_feature_label(encoded_column.input)
        + (f" ({encoded_column.category})" if encoded_column.category else "")
        for encoded_column in selected_columns
    )
    members, meta_classifier = selection.pool.members, selection.meta_classifier
    subgroup_count = len({member.rule for member in members}) - 1
    subgroups_text = (
        f" and on each of {subgroup_count} subgroups, which choose their own columns"
        if subgroup_count
        else ""
    )
    algorithm = "naive Bayes" if meta_classifier.in_tenths else "logistic regression"
    return (
        f"Of {len(training.columns)} columns, {significant_count} differed by outcome at "
        f"p < {SIGNIFICANCE_LEVEL}. Automated selection kept these for the whole cohort: {names}. "
        f"The pool holds {len(members)} classifiers: 11 algorithms on all patients{subgroups_text}. "
        f"The grid search chose {algorithm} as the "
        f"meta-classifier, {meta_classifier.neighbours} neighbours, and a vote among the classifiers within "
        f"{meta_classifier.tie:g} of the highest competence."
    )


def _build_ablation_table(test_result: HeldOutResult) -> ReportTable:
    """Return a table that compares the full method's held-out AUC with that of its two ablations."""
    label, study_risks = test_result.held_out.label, test_result.risks[STUDY]

    def build_row(title: str, other_risks: FloatArray) -> list[TableCell]:
        def compute_auc_difference(rows: IntArray) -> float:
            return metrics.compute_auc(label[rows], study_risks[rows]) - metrics.compute_auc(
                label[rows], other_risks[rows]
            )

        estimate = IntervalEstimate(
            compute_auc_difference(np.arange(len(label))),
            *metrics.compute_bootstrap_interval(compute_auc_difference, test_result.held_out.patient),
        )
        return [
            title,
            metrics.compute_auc(label, other_risks),
            format_interval(estimate, lambda value: format_signed(value, 3)),
        ]

    return ReportTable(
        "Ablation on held-out patients. If an interval includes 0, no difference is shown.",
        ["Method", "AUC", "Full method's AUC minus this one (95% interval)"],
        [
            ["Full method", metrics.compute_auc(label, study_risks), None],
            build_row(
                "Without f6, the accuracy among patients with similar diagnoses",
                test_result.risks[WITHOUT_F6],
            ),
            build_row("Plain META-DES: no subgroups and no f6", test_result.risks[META_DES]),
        ],
        marked_row=0,
    )


def find_half_sensitivity_cutoff(label: IntArray, score: FloatArray) -> float:
    """Return the highest cut-off of `score` whose sensitivity is above 0.5."""
    cut_offs, true_positives, _ = metrics.compute_threshold_counts(label, score)
    return float(cut_offs[np.argmax(true_positives > true_positives[-1] / 2)])


def _build_half_sensitivity_table(
    training_label: IntArray,
    cv_results: list[CrossValidationResult],
    out_of_fold_risks: dict[str, FloatArray],
    test_result: HeldOutResult,
) -> ReportTable:
    """Return a table of each candidate's held-out metrics at its training cut-off for sensitivity 0.5."""

    def build_row(result: CrossValidationResult) -> list[TableCell]:
        cut_off = find_half_sensitivity_cutoff(training_label, out_of_fold_risks[result.candidate.name])
        label, risks = test_result.held_out.label, test_result.risks[result.candidate.name]
        flagged: BoolArray = risks >= cut_off
        counts = metrics.ConfusionMatrix.from_predictions(label, flagged)
        rates = [counts.sensitivity, counts.specificity, counts.ppv, float(np.mean(flagged == label))]
        auc = format_metric(metrics.compute_auc(label, risks))
        return [
            result.candidate.title,
            auc,
            format_risk(cut_off),
            *(format_percent(share) for share in rates),
        ]

    return ReportTable(
        "At the study's cut-off: the highest with sensitivity above 0.5 on training patients, measured on "
        "held-out ones. Alerts do not use it.",
        ["Method", "AUC", "Cut-off", "Sensitivity", "Specificity", "PPV", "Accuracy"],
        [build_row(result) for result in cv_results],
        marked_row=[result.candidate.name for result in cv_results].index(test_result.selected),
    )


def build_meld_scores(held_out: Dataset) -> list[Score]:
    """Return the MELD variants that `held_out` has, as baselines. A user's table may supply `meld`."""
    return [
        Score(name=name, title=title, values=values, role="baseline", is_probability=False)
        for name, title in (("meld", "MELD"), ("meld_na", "MELD-Na"), ("meld_3", "MELD 3.0"))
        if (values := held_out.get_numeric_column(name)) is not None and not np.isnan(values).all()
    ]
