"""Savings on the transition pathway: by threshold, by capacity, and under other assumptions."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from afterward.features.definition import capitalize_first
from afterward.models.arrays import BoolArray, FloatArray
from afterward_training import formatting
from afterward_training.formatting import format_integer, format_percent
from afterward_training.report import plots
from afterward_training.report.analysis import ReportAnalysis
from afterward_training.report.blocks import Block, Figure, FigureRow, ReportSection
from afterward_training.report.sections.summary import SMALL_TEAM_FRACTION
from afterward_training.report_data import ReportTable, TableCell
from afterward_training.savings import Costs, ProjectedImpact, compute_impact

_THRESHOLDS = (0.05, 0.10, 0.15, 0.20, 0.25, 0.30, 0.35, 0.40, 0.50)


@dataclass(frozen=True)
class SavingsProjection:
    """Savings under one set of cost assumptions. Field names are keys of `metrics.json`."""

    break_even: float
    net_savings: dict[str, float]
    """The total on the held-out rows, for each flagging policy."""


def build_section(analysis: ReportAnalysis) -> ReportSection:
    """Return the savings section: charts and tables by threshold, capacity and cost assumptions."""
    costs, format_money = analysis.costs, partial(analysis.format_money, figures=9)
    thresholds = {
        threshold: compute_impact(analysis.label, analysis.selected.risks >= threshold, costs)
        for threshold in sorted({*_THRESHOLDS, analysis.threshold})
    }
    assumptions = _compute_cost_scenarios(analysis)
    blocks: list[Block] = [
        f"Following up one patient is assumed to cost {format_money(costs.intervention)} and to prevent "
        f"{format_percent(costs.effectiveness)} of readmissions, each of which costs "
        f"{format_money(costs.readmission)} including its penalty. The break-even risk is therefore "
        f"{formatting.format_risk(costs.break_even)}. Net savings are the readmissions prevented times their "
        "cost, minus the cost of all calls.",
        FigureRow([_plot_savings_by_threshold(analysis), _plot_savings_by_capacity(analysis)]),
        *(
            f"{baseline.score.title} uses its published risks, which may not fit this site. That affects "
            "the chart by threshold, but not the one by capacity."
            for baseline in analysis.baselines
            if baseline.score.name == "lace" and baseline.score.is_probability
        ),
        _build_threshold_table(analysis, thresholds),
        _build_assumption_table(analysis, assumptions),
    ]
    json_metrics: dict[str, object] = {
        "costs": costs,
        "thresholds": [{"threshold": threshold} | vars(result) for threshold, result in thresholds.items()],
        "assumptions": [
            {"assumption": title} | vars(projection) for title, projection in assumptions.items()
        ],
    }
    return ReportSection("Projected savings", blocks, json_metrics)


def _create_savings_axes(analysis: ReportAnalysis, x_title: str) -> Axes:
    """Create a savings chart with reference lines for calling no one and everyone."""
    axes = plots.create_axes(x_title, f"Net savings {analysis.period[1]}", left=0.235)
    axes.axhline(0, label="No one", **plots.TREAT_NONE_STYLE)
    axes.axhline(
        analysis.estimate_savings(np.ones(len(analysis.label))).value,
        label="Everyone",
        **plots.TREAT_ALL_STYLE,
    )
    return axes


def _plot_savings_by_threshold(analysis: ReportAnalysis) -> Figure:
    """Plot each score's net savings against the risk threshold."""
    axes = _create_savings_axes(analysis, "Risk threshold")
    thresholds = np.linspace(0, min(1, max(0.6, 1.2 * analysis.threshold)), 121)
    for ranking, style in plots.iter_score_lines(analysis):
        true_positives, false_positives = ranking.compute_threshold_rates(thresholds)
        savings = (
            analysis.costs.compute_net_savings(true_positives, true_positives + false_positives)
            * analysis.period[0]
        )
        axes.plot(thresholds, savings, **style)
    axes.plot(
        analysis.threshold, analysis.estimate_savings(analysis.flagged).value, **plots.THRESHOLD_MARKER_STYLE
    )
    plots.format_ticks(axes, plots.format_percent_tick, analysis.format_money)
    return plots.render_figure(axes, "Savings by threshold. The ring marks the alert threshold.")


def _plot_savings_by_capacity(analysis: ReportAnalysis) -> Figure:
    """Plot each score's net savings against the number of calls, highest risks first."""
    weekly = analysis.per_week
    axes = _create_savings_axes(
        analysis, "Calls a week" if weekly else f"Calls per 100 {analysis.terms.rows}"
    )
    fractions, scale = np.linspace(0, 1, 101), weekly or 100
    for ranking, style in plots.iter_score_lines(analysis):
        savings = (
            analysis.costs.compute_net_savings(ranking.compute_capacity_rates(fractions), fractions)
            * analysis.period[0]
        )
        axes.plot(fractions * scale, savings, **style)
    axes.plot([0, scale], [0, savings[-1]], color="#aaaaaa", linewidth=1, label="At random")
    axes.plot(
        analysis.flagged.mean() * scale,
        analysis.estimate_savings(analysis.flagged).value,
        **plots.THRESHOLD_MARKER_STYLE,
    )
    plots.format_ticks(axes, formatting.format_measurement, analysis.format_money)
    return plots.render_figure(axes, "Savings by team capacity, calling the highest risks first.")


def _build_threshold_table(analysis: ReportAnalysis, thresholds: dict[float, ProjectedImpact]) -> ReportTable:
    """Return the table of counts and savings at each of `thresholds`, scaled to the report's period."""
    period_rows, period = analysis.period
    everyone = compute_impact(analysis.label, np.ones(len(analysis.label)), analysis.costs)
    titled_results = [
        ("Everyone", everyone),
        *((formatting.format_risk(threshold), result) for threshold, result in thresholds.items()),
        ("No one", compute_impact(analysis.label, np.zeros(len(analysis.label)), analysis.costs)),
    ]
    rows: list[list[TableCell]] = []
    for title, result in titled_results:
        *counts, savings = vars(result.scale(period_rows / len(analysis.label))).values()
        rows.append(
            [
                title,
                format_percent(result.flagged / everyone.flagged),
                *map(format_integer, counts),
                analysis.format_money(savings),
            ]
        )
    header = ["Threshold", "Flag rate", "Flagged", "Caught", "Missed", "Prevented", "Net savings"]
    return ReportTable(
        f"Each threshold, {period}", header, rows, 1 + list(thresholds).index(analysis.threshold)
    )


def _compute_cost_scenarios(analysis: ReportAnalysis) -> dict[str, SavingsProjection]:
    """Return a projection for the configured costs and for each variation of one cost, keyed by title."""
    costs, format_money = analysis.costs, partial(analysis.format_money, figures=9)
    scenarios = {"As assumed": costs}
    for effectiveness in (
        costs.effectiveness / 4,
        costs.effectiveness / 2,
        min(1, costs.effectiveness * 1.5),
    ):
        scenarios[f"Following up prevents {format_percent(effectiveness)}"] = replace(
            costs, effectiveness=effectiveness
        )
    for cost in (costs.intervention / 2, costs.intervention * 2):
        scenarios[f"Following up costs {format_money(cost)}"] = replace(costs, intervention=cost)
    for cost in (costs.readmission / 2, costs.readmission * 2):
        scenarios[f"A readmission costs {format_money(cost)}"] = replace(costs, readmission=cost)
    return {
        title: _compute_savings_projection(analysis, scenario_costs)
        for title, scenario_costs in scenarios.items()
    }


def _compute_savings_projection(analysis: ReportAnalysis, costs: Costs) -> SavingsProjection:
    """Return the net savings of four flagging policies under `costs`."""
    is_above_break_even = analysis.selected.risks >= costs.break_even
    policies: dict[str, BoolArray | FloatArray] = {
        "at_our_threshold": analysis.flagged,
        "at_break_even": is_above_break_even,
        "highest_fifth": analysis.selected.compute_selection_probabilities(SMALL_TEAM_FRACTION)
        * is_above_break_even,
        "everyone": np.ones(len(is_above_break_even)),
    }
    savings = {
        name: compute_impact(analysis.label, flagged, costs).net_savings for name, flagged in policies.items()
    }
    return SavingsProjection(costs.break_even, savings)


def _build_assumption_table(
    analysis: ReportAnalysis, assumptions: dict[str, SavingsProjection]
) -> ReportTable:
    """Return the sensitivity analysis table, with one row for each of `assumptions`."""
    period_rows, period = analysis.period
    rows: list[list[TableCell]] = [
        [
            title,
            formatting.format_risk(projection.break_even) if projection.break_even < 1 else "never",
            *(
                analysis.format_money(total * period_rows / len(analysis.label))
                for total in projection.net_savings.values()
            ),
        ]
        for title, projection in assumptions.items()
    ]
    subject = capitalize_first(analysis.subject)
    header = [
        "Assumption",
        "Break-even risk",
        f"{subject}, current threshold",
        "Threshold at break-even",
        "Top 20% at most",
    ]
    return ReportTable(f"Net savings {period} under other assumptions", [*header, "Everyone"], rows, 0)
