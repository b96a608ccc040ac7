"""The first page: the score's effect in patient counts, the acceptance checks and alternative policies."""

from math import ceil, floor

import numpy as np

from afterward.features.definition import capitalize_first
from afterward.models.arrays import FloatArray
from afterward_training import formatting
from afterward_training.bootstrap import IntervalEstimate
from afterward_training.formatting import (
    format_integer,
    format_interval,
    format_patient_count,
    format_percent,
)
from afterward_training.metrics import ConfusionMatrix
from afterward_training.report.analysis import ReportAnalysis
from afterward_training.report.blocks import AcceptanceChecks, Block, Caution, Headline, ReportSection
from afterward_training.report.patient_level_metrics import (
    MIN_LEAD_TIME_DAYS,
    compute_patient_level_metrics,
    find_conversation_rows,
)
from afterward_training.report.sections.acceptance_checks import run_acceptance_checks
from afterward_training.report_data import ReportTable, TableCell
from afterward_training.savings import compute_impact

SMALL_TEAM_FRACTION = 0.2
"""The fraction of rows flagged in the limited-capacity example, if the site sets no capacity."""
_RARE_EVENT_RATE = 0.04
"""Below this event rate, the headline counts per 1,000 rows instead of per 100."""
_MAX_RELATIVE_RATE_DIFFERENCE = 0.1
"""The page warns if the test set's event rate differs from the cohort's by more than this fraction."""


def build_section(analysis: ReportAnalysis) -> ReportSection:
    """Return the summary section, which fits the first printed page."""
    report_data, label, checks = analysis.report_data, analysis.label, run_acceptance_checks(analysis)
    policies = _build_policies(analysis)
    policy_metrics = [
        _compute_policy_metrics(analysis, title, flagged) for title, flagged in policies.items()
    ]
    json_metrics: dict[str, object] = {
        "program": report_data.program.name,
        "version": report_data.version,
        "score": report_data.selected,
        "simulated": report_data.simulated,
        "rows": len(label),
        "patients": len(np.unique(analysis.held_out.patient)),
        "events": int(label.sum()),
        "rows_per_week": analysis.per_week,
        "threshold": analysis.threshold,
        "weekly_capacity": analysis.capacity,
        "verdicts": checks,
        "choices": policy_metrics,
    }
    blocks: list[Block] = [
        _build_headline(analysis),
        *map(Caution, report_data.warnings),
        *(Caution(text) for section in report_data.sections for text in section.warnings),
        AcceptanceChecks(checks),
        _build_policy_table(analysis, policies),
        _build_footnote(analysis),
        # For an external score, the limitations say how it was parsed and what may bias its results.
        *(report_data.limits if report_data.seed is None else []),
    ]
    return ReportSection("What it would mean for patients", blocks, json_metrics)


def _build_headline(analysis: ReportAnalysis) -> Headline:
    """Return the opening sentences and the icon array, with counts per 100 or 1,000 rows."""
    terms, row_count = analysis.terms, len(analysis.label)
    counts = ConfusionMatrix.from_predictions(analysis.label, analysis.flagged)
    base = 1000 if analysis.label.mean() < _RARE_EVENT_RATE else 100
    # The totals are rounded and the rest follows from them, so that the dots add up.
    events, flagged = (
        round(base * count / row_count)
        for count in (counts.true_positives + counts.false_negatives, counts.flagged)
    )
    true_positives = max(round(base * counts.true_positives / row_count), events + flagged - base)
    is_event, proportion = analysis.label == 1, analysis.bootstrap.estimate_proportion
    flag_rate = proportion(analysis.flagged, np.ones(row_count, dtype=bool))
    sensitivity = proportion(analysis.flagged & is_event, is_event)
    miss_rate = proportion(~analysis.flagged & is_event, is_event)
    opening = (
        f"Of {base:,} {terms.rows}, we flag {_format_count(flagged, flag_rate.scale(base))}, catch "
        f"{_format_count(true_positives, sensitivity.scale(events))} of the {events} "
        f"followed by {terms.outcome}, "
        f"and miss {_format_count(events - true_positives, miss_rate.scale(events))}"
        f"{_describe_workload(analysis)}."
    )
    effect = _describe_timeliness(analysis) if analysis.is_conversation else _describe_prevention(analysis)
    return Headline(
        [opening, effect, _describe_threshold(analysis)],
        [
            ("caught", true_positives, f"caught: flagged, and {terms.event} followed"),
            ("missed", events - true_positives, f"missed: not flagged, but {terms.event} followed"),
            ("needless", flagged - true_positives, f"flagged, and no {terms.event} followed"),
            (
                "cleared",
                base - flagged - events + true_positives,
                f"not flagged, and no {terms.event} followed",
            ),
        ],
    )


def _format_count(count: int, estimate: IntervalEstimate) -> str:
    """Format `count` with the interval of `estimate`, rounded outwards and widened to contain `count`."""
    return f"{count} ({min(count, floor(estimate.low))} to {max(count, ceil(estimate.high - 1e-9))})"


def _describe_workload(analysis: ReportAnalysis) -> str:
    """Return a clause with the weekly number of tasks, or "" if the rows per week are unknown."""
    if not analysis.per_week:
        return ""
    tasks = (
        find_conversation_rows(analysis.held_out, analysis.flagged)
        if analysis.is_conversation
        else analysis.flagged
    )
    weekly = analysis.bootstrap.estimate_proportion(tasks, np.ones(len(tasks), dtype=bool)).scale(
        analysis.per_week
    )
    return f", at {format_interval(weekly, format_patient_count)} {analysis.terms.actions} a week"


def _describe_prevention(analysis: ReportAnalysis) -> str:
    """Return sentences on the projected readmissions prevented and net savings."""
    period_rows, period = analysis.period
    all_rows = np.ones(len(analysis.label), dtype=bool)
    true_positive_fraction = analysis.bootstrap.estimate_proportion(
        analysis.flagged & (analysis.label == 1), all_rows
    )
    prevented = true_positive_fraction.scale(period_rows * analysis.costs.effectiveness)
    savings = format_interval(analysis.estimate_savings(analysis.flagged), analysis.format_money)
    savings_for_everyone = format_interval(analysis.estimate_savings(all_rows), analysis.format_money)
    return (
        f"If following up prevents {format_percent(analysis.costs.effectiveness)} of readmissions, that is "
        f"{format_interval(prevented, format_patient_count)} fewer {period}, and net savings of {savings}. "
        f"Calling everyone, with no model, would give {savings_for_everyone}."
    )


def _describe_timeliness(analysis: ReportAnalysis) -> str:
    """Return a sentence on how many patients who died were flagged in time, and how early."""
    result = compute_patient_level_metrics(analysis.held_out, analysis.flagged, analysis.bootstrap)
    notice = f" at least {MIN_LEAD_TIME_DAYS} days ahead" if result.days_ahead else ""
    timely_rate = format_interval(result.flagged_in_time, format_percent)
    text = f"Of the patients who died, {timely_rate} were flagged{notice}"
    if not result.flagged_in_time.value:
        return f"{text}."
    if result.days_ahead:
        lead_time = formatting.format_quartiles(result.days_ahead, format_integer)
        text += f", typically by {lead_time} days (median and quartiles)"
    unnecessary = format_interval(result.needless_per_timely, format_patient_count)
    return f"{text}, with {unnecessary} unnecessary conversations for each timely one."


def _describe_threshold(analysis: ReportAnalysis) -> str:
    """Return a sentence that states the alert threshold and the reason for its value."""
    site, score, break_even = analysis.report_data.site, analysis.selected.score, analysis.pathway.break_even
    rule = f"A risk of {formatting.format_risk(analysis.threshold)} or more is flagged"
    if not score.is_probability:
        points = analysis.selected.to_original_scale(analysis.selected.find_cutoff(analysis.threshold))
        rule += f" (scores flagged: {formatting.format_cutoff(score, points)})"
    if analysis.threshold > break_even:
        return f"{rule}, which fills the stated capacity of {analysis.capacity:,} a week."
    if analysis.is_conversation:
        harm_ratio = site.pathways.conversation.harm_ratio
        rule += f", since one missed conversation is judged as harmful as {harm_ratio:g} unnecessary ones."
    else:
        rule += ", since above that risk following up saves more than it costs."
    if analysis.capacity and not analysis.per_week:
        rule += " The stated capacity is not applied, since the number of rows per week is unknown."
    return rule


def _build_policies(analysis: ReportAnalysis) -> dict[str, FloatArray]:
    """Return each row's probability of being flagged under each policy, keyed by the policy's title.

    The second policy is the one that a deployment would use.
    """
    terms, selected, subject = analysis.terms, analysis.selected, capitalize_first(analysis.subject)
    policies = {
        f"{terms.act_on} no one": np.zeros(len(analysis.label)),
        f"{subject}, from {formatting.format_risk(analysis.threshold)}": analysis.flagged.astype(np.float64),
    }
    flagged_fraction, suffix = float(analysis.flagged.mean()), "same number of flags"
    if analysis.threshold > analysis.pathway.break_even:
        policies[f"{subject}, with no limit on capacity"] = np.where(
            selected.risks >= analysis.pathway.break_even, 1.0, 0.0
        )
    elif flagged_fraction > SMALL_TEAM_FRACTION:
        flagged_fraction, suffix = SMALL_TEAM_FRACTION, "top 20% only"
        policies[f"{subject}, {suffix}"] = selected.compute_selection_probabilities(flagged_fraction)
    if flagged_fraction:
        policies |= {
            f"{baseline.score.title}, {suffix}": baseline.compute_selection_probabilities(flagged_fraction)
            for baseline in analysis.baselines
        }
    return policies | {f"{terms.act_on} everyone": np.ones(len(analysis.label))}


def _compute_weekly_tasks(analysis: ReportAnalysis, flagged: FloatArray) -> float | None:
    """Return the tasks per week for the flag probabilities `flagged`, or None if the volume is unknown."""
    if not analysis.per_week:
        return None
    tasks = find_conversation_rows(analysis.held_out, flagged >= 0.5) if analysis.is_conversation else flagged
    return float(tasks.mean() * analysis.per_week)


def _compute_policy_metrics(analysis: ReportAnalysis, title: str, flagged: FloatArray) -> dict[str, object]:
    """Return the `metrics.json` entry for the policy `title`. The conversation pathway has no savings."""
    impact = compute_impact(analysis.label, flagged, analysis.costs)
    policy_metrics: dict[str, object] = {
        "choice": title,
        "tasks_per_week": _compute_weekly_tasks(analysis, flagged),
    }
    if analysis.is_conversation:
        return policy_metrics | {"flagged": impact.flagged, "caught": impact.caught, "missed": impact.missed}
    return policy_metrics | vars(impact)


def _build_policy_table(analysis: ReportAnalysis, policies: dict[str, FloatArray]) -> ReportTable:
    """Return the table that compares `policies`, scaled to the report's period."""
    terms, (period_rows, period) = analysis.terms, analysis.period
    rows: list[list[TableCell]] = []
    for title, flagged in policies.items():
        result = compute_impact(analysis.label, flagged, analysis.costs).scale(period_rows / len(flagged))
        weekly = _compute_weekly_tasks(analysis, flagged)
        rows.append([title, *map(format_integer, (result.flagged, result.caught, result.missed))])
        if weekly is not None:
            rows[-1].append(format_patient_count(weekly))
        if not analysis.is_conversation:
            savings = (
                format_interval(analysis.estimate_savings(flagged), analysis.format_money)
                if flagged.any()
                else analysis.format_money(0)
            )
            rows[-1] += [format_integer(result.prevented), savings]
    header = ["Option", "Flagged", "Caught", "Missed"]
    header += [f"{capitalize_first(terms.actions)} a week"] if analysis.per_week else []
    header += [] if analysis.is_conversation else ["Prevented", "Net savings"]
    period_text = f"over a year's {format_integer(period_rows)} {terms.rows}" if analysis.per_week else period
    return ReportTable(f"Options compared, {period_text}", header, rows, marked_row=1)


def _build_footnote(analysis: ReportAnalysis) -> str:
    """Return the footnote on sample size, confidence intervals and how to interpret the figures."""
    holdout_clause = (
        "" if analysis.report_data.seed is None else ", each scored by a model not trained on them"
    )
    text = (
        f"Measured on {len(analysis.label):,} {analysis.terms.rows} of "
        f"{len(np.unique(analysis.held_out.patient)):,} patients{holdout_clause}. "
        "Brackets show 95% confidence intervals, from resampling patients."
    )
    test_rate, cohort_label = analysis.label.mean(), analysis.report_data.cohort_label
    if (
        cohort_label is not None
        and abs(test_rate - cohort_label.mean()) > _MAX_RELATIVE_RATE_DIFFERENCE * cohort_label.mean()
    ):
        text += (
            f" Their event rate is {format_percent(test_rate, 1)} against "
            f"{format_percent(cohort_label.mean(), 1)} in the whole cohort, "
            "so the counts and gains here may be too "
            f"{'high' if test_rate > cohort_label.mean() else 'low'}."
        )
    if analysis.is_conversation:
        return f"{text} A flag prompts a goals-of-care conversation. It never advises stopping treatment."
    costs = "the site's own" if analysis.has_site_costs else "examples, which the site should replace"
    return f"{text} Savings are projected, not observed: the effect is assumed, and the costs are {costs}."
