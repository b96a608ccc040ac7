"""Detects teams that are configured with a facility that the feed does not have."""

from collections import Counter
from collections.abc import Iterator

from afterward.monitoring.text_formatting import quote_toml_string
from afterward.site_config.pathways import PathwaySettings

_MAX_FACILITIES_SHOWN = 10


def check_team_facilities(
    settings: PathwaySettings, facility_counts: Counter[str], record_type: str
) -> Iterator[str]:
    """Warn about each team in `settings` with a facility that is not in `facility_counts`.

    `record_type` names what `facility_counts` counts, such as "Encounter".
    """
    most_common = [quote_toml_string(name) for name, _ in facility_counts.most_common(_MAX_FACILITIES_SHOWN)]
    hint = (
        f"The most frequent facilities are {', '.join(most_common)}."
        if most_common
        else f"No {record_type} has a facility."
    )
    for team in settings.teams:
        if unmatched := [quote_toml_string(name) for name in team.facilities if not facility_counts[name]]:
            consequence = ", so it gets no task" if len(unmatched) == len(team.facilities) else ""
            yield (
                f"The {settings.pathway} team {quote_toml_string(team.name)} has `facilities` that match no "
                f"{record_type}{consequence}: {', '.join(unmatched)}. {hint}"
            )
