"""The capacity report: each team's past workload, and the threshold that fits its capacity."""

from math import floor

from afterward.events import Pathway
from afterward.policy.thresholds import (
    PATHWAYS,
    WEEK,
    PastRiskLoader,
    compute_capacity_threshold,
    count_covered_weeks,
    get_cost_threshold,
    group_risks_by_team,
)
from afterward.site_config.schema import Site
from afterward.timestamps import Timestamp


def format_capacity_report(site: Site, load_past_risks: PastRiskLoader, until: Timestamp, weeks: int) -> str:
    """Return a text report of each team's workload in the `weeks` weeks up to `until`, with suggested
    thresholds.
    """
    lines = []
    for pathway in PATHWAYS:
        past_risks = load_past_risks(pathway, until - weeks * WEEK, until + 1)
        if not past_risks:
            lines.append(f"\n{pathway}: no assessment in the last {weeks} weeks.")
            continue
        covered_weeks, risks = (
            count_covered_weeks(past_risks, until),
            group_risks_by_team(site, pathway, past_risks),
        )
        lines.append(f"\n{pathway}, over {covered_weeks:.1f} weeks:")
        for team in sorted(risks.keys() | site.pathways.get_settings(pathway).capacities.keys()):
            lines += _format_team_advice(site, pathway, team, risks.get(team, []), covered_weeks)
    return "\n".join(lines)


def _format_team_advice(
    site: Site, pathway: Pathway, team: str, risks: list[float], weeks: float
) -> list[str]:
    """Return the report lines for one team, whose `risks` (in descending order) cover `weeks` weeks."""

    def format_workload(threshold: float) -> str:
        return f"{sum(risk >= threshold for risk in risks) / weeks:.1f} tasks a week"

    settings, break_even = site.pathways.get_settings(pathway), get_cost_threshold(site, pathway)
    break_even_line = f"  {team}: {format_workload(break_even)} at the break-even risk of {break_even:.3f}."
    capacity = settings.capacities.get(team)
    if capacity is None:
        return [break_even_line, "    It states no weekly_capacity."]
    exact_threshold = compute_capacity_threshold(risks, weeks, capacity, break_even)
    if exact_threshold == break_even:
        return [break_even_line, f"    That fits its capacity of {capacity}."]
    # Round down, so that the lowest risk within the capacity still qualifies.
    threshold = min(floor(exact_threshold * 10_000), 9_999) / 10_000
    table = f"[pathways.{pathway}]" if team == settings.default_team else f"its [[pathways.{pathway}.teams]]"
    return [
        break_even_line,
        f"    For its capacity of {capacity}, which gives {format_workload(threshold)}, add to {table}:",
        f"    threshold = {threshold}",
    ]
