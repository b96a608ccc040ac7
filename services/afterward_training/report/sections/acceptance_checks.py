"""The questions on the first page. An answer is "Yes" or "No" only if its confidence interval supports it."""

import numpy as np

from afterward.features.definition import capitalize_first
from afterward_training.formatting import format_integer, format_interval, format_percent, format_signed
from afterward_training.metrics import MIN_INTERVAL_EVENTS, MIN_VALIDATION_EVENTS, WELL_CALIBRATED
from afterward_training.report.analysis import ReportAnalysis, SubgroupMetrics
from afterward_training.report.blocks import AcceptanceCheck
from afterward_training.report.evidence import (
    check_above_bound,
    check_calibration,
    check_discrimination,
    check_event_count,
)

_MAX_SENSITIVITY_GAP = 0.10
"""A subgroup whose sensitivity is further below the overall value is reported as underserved."""


def run_acceptance_checks(analysis: ReportAnalysis) -> list[AcceptanceCheck]:
    """Return the checks that apply to `analysis`, in page order."""
    checks = [
        check_discrimination(analysis),
        _check_against_baseline(analysis),
        check_calibration(analysis),
        _check_against_no_model(analysis),
        _check_subgroup_parity(analysis),
    ]
    patient_count = analysis.comparisons[0].minority_patients
    return [
        *(_require_events(check, patient_count) for check in checks if check),
        check_event_count(analysis),
        *_check_promotion(analysis.report_data.objections),
    ]


def _require_events(check: AcceptanceCheck, minority_patients: int) -> AcceptanceCheck:
    """Return `check`, changed to "Unclear" if `minority_patients` is too few for a reliable interval."""
    if minority_patients >= MIN_INTERVAL_EVENTS or check.answer == "Unclear":
        return check
    return AcceptanceCheck(
        check.question, "Unclear", f"{check.evidence} There are too few events to be sure."
    )


def _check_promotion(objections: list[str] | None) -> list[AcceptanceCheck]:
    """Return the check on promotion, or [] if `objections` is None because the score is not a version."""
    if objections is None:
        return []
    evidence = " ".join(objections) or (
        "It has enough events, discrimination above chance and acceptable calibration, and is no worse than "
        "what it would supersede."
    )
    return [AcceptanceCheck("Does the evidence allow promotion?", "No" if objections else "Yes", evidence)]


def _check_against_baseline(analysis: ReportAnalysis) -> AcceptanceCheck | None:
    """Check that the AUC exceeds that of the closest baseline. Return None if there is no baseline."""
    baselines = [
        score
        for score in analysis.comparisons[1:]
        if score.role == "baseline" and np.isfinite(score.auc_lead.low)
    ]
    if not baselines:
        return None
    best = min(baselines, key=lambda score: score.auc_lead.low)
    evidence = (
        f"On the same patients, the AUC of {best.title} is {format_interval(best.auc, format_percent)}. "
        f"{capitalize_first(analysis.subject)} differs from it by "
        f"{format_interval(best.auc_lead.scale(100), format_signed)} percentage points."
    )
    check = AcceptanceCheck(f"Is it better than {best.title}?", check_above_bound(best.auc_lead, 0), evidence)
    return _require_events(check, best.minority_patients)


def _check_against_no_model(analysis: ReportAnalysis) -> AcceptanceCheck:
    """Check that flagging by the score is better than the best policy that needs no model.

    That policy is to act on no one or on everyone or, if capacity is the limit, on as many random patients.
    """
    label, break_even = analysis.label, analysis.pathway.break_even
    action = "talking with" if analysis.is_conversation else "calling"
    if label.mean() <= break_even:
        alternative, flagged_fraction = f"{action} no one", 0.0
    elif analysis.threshold > break_even:
        alternative, flagged_fraction = f"{action} as many at random", float(analysis.flagged.mean())
    else:
        alternative, flagged_fraction = f"{action} everyone", 1.0
    probability_change = analysis.flagged.astype(np.float64) - flagged_fraction
    if analysis.is_conversation:
        difference = analysis.bootstrap.estimate_ratio(
            probability_change * (label - break_even) / (1 - break_even)
        )
        evidence = (
            "Per 1,000 contacts, the difference in net benefit is "
            f"{format_interval(difference.scale(1000), format_integer)}. Net benefit is the number of flags "
            "followed by a death, minus the other flags divided by the harm ratio."
        )
    else:
        difference = analysis.estimate_savings(probability_change)
        amount = format_interval(difference, analysis.format_money)
        evidence = f"The difference in net savings is {amount} {analysis.period[1]}."
        if flagged_fraction == 1 and not difference.low > 0:
            evidence += " At these costs it is worthwhile only if the team cannot call everyone."
    return AcceptanceCheck(f"Is it better than {alternative}?", check_above_bound(difference, 0), evidence)


def _check_subgroup_parity(analysis: ReportAnalysis) -> AcceptanceCheck:
    """Check that no subgroup has a much lower sensitivity, or underestimated risks, compared with all
    rows.
    """
    question, groups = "Does it work equally well for each group?", analysis.groups
    if not groups:
        return AcceptanceCheck(
            question, "Unclear", "No group by sex, age, race or payer is large enough to check."
        )
    overall_sensitivity = float(analysis.flagged[analysis.label == 1].mean())
    overall_ratio = analysis.label.mean() / max(analysis.selected.risks.mean(), 1e-9)
    low_sensitivity = [
        group for group in groups if group.sensitivity.value < overall_sensitivity - _MAX_SENSITIVITY_GAP
    ]
    significantly_low = [group for group in low_sensitivity if group.sensitivity.high < overall_sensitivity]
    underestimated = [
        group for group in groups if group.observed_to_expected.low > WELL_CALIBRATED[1] * overall_ratio
    ]
    evidence = f"It flags {format_percent(overall_sensitivity)} of all cases with the outcome"
    if low_sensitivity:
        descriptions = (
            f"{format_percent(group.sensitivity.value)} {_describe_group(group)}"
            for group in (significantly_low or low_sensitivity)[:3]
        )
        evidence += f", but {', '.join(descriptions)}."
    else:
        checked = ", ".join(dict.fromkeys(group.by for group in groups))
        evidence += f", and no group is 10 percentage points lower (checked: {checked})."
    if underestimated:
        evidence += f" It underestimates the risk {', '.join(map(_describe_group, underestimated[:3]))}."
    if significantly_low or underestimated:
        return AcceptanceCheck(question, "No", evidence)
    if low_sensitivity or not overall_sensitivity or analysis.label.sum() < MIN_VALIDATION_EVENTS:
        return AcceptanceCheck(question, "Unclear", f"{evidence} The groups have too few events to be sure.")
    return AcceptanceCheck(question, "Yes", evidence)


def _describe_group(group: SubgroupMetrics) -> str:
    return f"where {group.by} is '{group.name}'"
