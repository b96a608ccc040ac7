"""Simulation of other costs or capacities, by applying the threshold rule to a modified site config."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import ValidationError
from sqlalchemy import Connection

from afterward.database.thresholds import load_thresholds
from afterward.events import Pathway
from afterward.policy.thresholds import (
    TRAILING_WEEKS,
    WEEK,
    PastRiskLoader,
    count_covered_weeks,
    group_risks_by_team,
)
from afterward.site_config.pathways import PathwaySettings
from afterward.site_config.schema import Site
from afterward.timestamps import Timestamp

EDITABLE_SETTINGS: dict[Pathway, dict[str, str]] = {
    "transition": {
        "intervention_cost": "Cost of one follow-up",
        "effectiveness": "Share prevented (0 to 1)",
        "readmission_cost": "Cost of a readmission",
        "penalty": "Penalty for a readmission",
    },
    "conversation": {"harm_ratio": "Needless conversations that one miss outweighs"},
}


class SimulatedThreshold(NamedTuple):
    """A team's threshold and its effect on the recent assessments."""

    threshold: float
    tasks_per_week: float
    expected_recall: float | None
    """The sum of the predicted risks at or above `threshold`, as a fraction of the sum of all of them."""


def parse_simulated_settings(current: PathwaySettings, query: Mapping[str, str]) -> PathwaySettings:
    """Return `current`, not live, with the costs and `capacity:TEAM` values in `query` applied.

    Raises `ValueError`, with a message for the page, if a value is not a number or fails validation.
    """
    labels = EDITABLE_SETTINGS[current.pathway]
    # Defaults stay unset, because only explicitly set values allow a pathway to go live.
    values: dict[str, Any] = current.model_dump(exclude_unset=True) | {"live": False}
    for name, label in labels.items():
        value = _parse_number(query.get(name, ""), label)
        if value not in (None, getattr(current, name)):
            values[name] = value
    teams = {team["name"]: team for team in values.get("teams", ())} | {current.default_team: values}
    for name, team in teams.items():
        if (text := query.get(f"capacity:{name}")) is not None:
            capacity = _parse_number(text, f"Capacity of {name}")
            if capacity != team.get("weekly_capacity"):
                team.pop("threshold", None)  # It was computed for the previous capacity.
                team["weekly_capacity"] = capacity
    try:
        return type(current).model_validate(values)
    except ValidationError as error:
        first_error = error.errors()[0]
        location = first_error["loc"]
        label = labels.get(str(location[-1]), "Capacity") if location else "Not possible"
        raise ValueError(f"{label}: {first_error['msg'].removeprefix('Value error, ')}.") from None


def _parse_number(text: str, label: str) -> float | None:
    """Return `text` as a float, or None if it is blank. Raises `ValueError`, naming `label`, if invalid."""
    try:
        return float(text) if text.strip() else None
    except ValueError:
        raise ValueError(f"{label} must be a plain number, such as 850 or 0.4.") from None


def simulate_thresholds(
    connection: Connection,
    site: Site,
    settings: PathwaySettings,
    teams: Sequence[str],
    load_risks: PastRiskLoader,
    now: Timestamp,
) -> dict[str, SimulatedThreshold]:
    """Return each team's threshold under `settings`, and its effect on the last `TRAILING_WEEKS` of risks."""
    pathway = settings.pathway
    site = site.model_copy(update={"pathways": site.pathways.model_copy(update={pathway: settings})})
    thresholds = load_thresholds(connection, site)
    recent_risks = load_risks(pathway, now - TRAILING_WEEKS * WEEK, now + 1)
    week_count = count_covered_weeks(recent_risks, now)
    risks_by_team = group_risks_by_team(site, pathway, recent_risks)
    results = {}
    for team in teams:
        threshold = thresholds.get_threshold(pathway, team, now)
        team_risks = risks_by_team.get(team, ())
        alerted_risks = [risk for risk in team_risks if risk >= threshold]
        expected_events = sum(team_risks)
        expected_recall = sum(alerted_risks) / expected_events if expected_events else None
        results[team] = SimulatedThreshold(threshold, len(alerted_risks) / week_count, expected_recall)
    return results


def format_site_file_changes(current: PathwaySettings, simulated: PathwaySettings) -> list[str]:
    """Return the TOML lines that change the site file from `current` to `simulated`."""
    table = f"pathways.{current.pathway}"
    lines = _format_table_changes(
        f"[{table}]",
        current,
        simulated,
        [*EDITABLE_SETTINGS[current.pathway], "weekly_capacity", "threshold"],
    )
    for before, after in zip(current.teams, simulated.teams, strict=True):
        heading = f"[[{table}.teams]]  # the one with name = {json.dumps(before.name, ensure_ascii=False)}"
        lines += _format_table_changes(heading, before, after, ["weekly_capacity", "threshold"])
    return lines


def _format_table_changes(heading: str, before: object, after: object, keys: Sequence[str]) -> list[str]:
    """Return `heading` and a TOML line for each of `keys` that differs, or no lines if none differs."""
    changed = {key: getattr(after, key) for key in keys if getattr(after, key) != getattr(before, key)}
    lines = [
        f"# remove {key}" if value is None else f"{key} = {value:.12g}" for key, value in changed.items()
    ]
    return [heading, *lines] if lines else []
