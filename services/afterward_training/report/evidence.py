"""The acceptance checks that promotion requires. The report shows them, and the manifest stores failures."""

from typing import Literal

import numpy as np

from afterward_training.bootstrap import IntervalEstimate
from afterward_training.formatting import format_interval, format_percent
from afterward_training.metrics import MIN_VALIDATION_EVENTS, WELL_CALIBRATED, count_minority_patients
from afterward_training.report.analysis import ReportAnalysis
from afterward_training.report.blocks import AcceptanceCheck

_SLOPE_RANGE = (0.7, 1.4)
_SLOPE_INTERVAL_RANGE = (0.5, 2.0)
_RATIO_INTERVAL_RANGE = (0.67, 1.5)


def check_above_bound(estimate: IntervalEstimate, bound: float) -> Literal["Yes", "No", "Unclear"]:
    """Return "Yes" if the interval of `estimate` is above `bound`, "No" if it is not at all, else
    "Unclear".
    """
    return "Yes" if estimate.low > bound else "No" if estimate.high <= bound else "Unclear"


def check_discrimination(analysis: ReportAnalysis) -> AcceptanceCheck:
    """Check that the selected score's AUC is significantly above 0.5."""
    auc = analysis.comparisons[0].auc
    evidence = (
        "Given one patient with the outcome and one without, it ranks them correctly "
        f"{format_interval(auc, format_percent)} of the time (the AUC). Chance is 50%."
    )
    return AcceptanceCheck("Does it separate high from low risk?", check_above_bound(auc, 0.5), evidence)


def check_calibration(analysis: ReportAnalysis) -> AcceptanceCheck | None:
    """Check the calibration slope and the observed-to-expected ratio. Return None for a score in points."""
    if analysis.calibration_metrics is None:
        return None
    slope = analysis.calibration_metrics.calibration_slope
    ratio = analysis.calibration_metrics.observed_to_expected
    evidence = (
        f"The mean predicted risk was {format_percent(analysis.selected.risks.mean(), 1)} and the observed "
        f"rate {format_percent(analysis.label.mean(), 1)}: observed to expected is {format_interval(ratio)}. "
        f"The calibration slope is {format_interval(slope)}. The ideal for both is 1."
    )
    question = "Are the predicted risks accurate?"
    if any(
        estimate.high < WELL_CALIBRATED[0] or estimate.low > WELL_CALIBRATED[1] for estimate in (slope, ratio)
    ):
        return AcceptanceCheck(
            question, "No", f"{evidence} Recalibrate on new rows before using a threshold."
        )
    is_acceptable = (
        _is_within(_SLOPE_RANGE, slope.value)
        and _is_within(_SLOPE_INTERVAL_RANGE, slope.low, slope.high)
        and _is_within(WELL_CALIBRATED, ratio.value)
        and _is_within(_RATIO_INTERVAL_RANGE, ratio.low, ratio.high)
    )
    return AcceptanceCheck(question, "Yes" if is_acceptable else "Unclear", evidence)


def _is_within(bounds: tuple[float, float], *values: float) -> bool:
    return all(bounds[0] <= value <= bounds[1] for value in values)


def check_event_count(analysis: ReportAnalysis) -> AcceptanceCheck:
    """Check that each class has at least `MIN_VALIDATION_EVENTS` patients in the test set."""
    patient, label = analysis.held_out.patient, analysis.label
    count = count_minority_patients(label, patient)
    preposition = "with" if count == len(np.unique(patient[label == 1])) else "without"
    evidence = (
        f"The test set has {count:,} patients {preposition} the outcome. "
        f"{MIN_VALIDATION_EVENTS} is the usual minimum for validating a model."
    )
    return AcceptanceCheck(
        "Is the test set large enough?", "Yes" if count >= MIN_VALIDATION_EVENTS else "No", evidence
    )


def find_missing_evidence(analysis: ReportAnalysis) -> list[str]:
    """Return a sentence for each required verdict that is not "Yes"."""
    required = {
        "Too few events.": check_event_count(analysis),
        "Discrimination above chance is not shown.": check_discrimination(analysis),
        "Acceptable calibration is not shown.": check_calibration(analysis),
    }
    return [
        f"{title} {check.evidence}" for title, check in required.items() if check and check.answer != "Yes"
    ]
