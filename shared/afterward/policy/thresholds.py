"""Alert thresholds: the cost-based break-even risk, raised where a team's capacity requires it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta, tzinfo
from typing import NamedTuple, get_args

from afterward.events import Pathway
from afterward.policy.precedence import drop_superseded
from afterward.programs import PROGRAMS
from afterward.site_config.schema import Site
from afterward.timestamps import DAY, Timestamp, get_day_start, to_local_date

PATHWAYS: tuple[Pathway, ...] = get_args(Pathway.__value__)
WEEK = 7 * DAY
TRAILING_WEEKS = 4


class PastRisk(NamedTuple):
    """The columns of an assessment that capacity planning needs."""

    patient: str
    encounter: str
    program: str
    facility: str | None
    as_of: Timestamp
    probability: float
    enough_data: bool


type PastRiskLoader = Callable[[Pathway, Timestamp, Timestamp], Sequence[PastRisk]]
"""Returns the pathway's assessments with `start <= as_of < end`, except shadow and withdrawn ones."""

type WeekReader = Callable[[Pathway, Timestamp], dict[str, float] | None]
"""Returns the stored thresholds, by team, of the week that starts at the timestamp."""


def get_cost_threshold(site: Site, pathway: Pathway) -> float:
    """Return the risk at which the intervention of `pathway` breaks even."""
    return site.pathways.get_settings(pathway).break_even


def get_week_start(timestamp: Timestamp, zone: tzinfo) -> Timestamp:
    """Return the start of the Monday, in `zone`, of the week that contains `timestamp`."""
    day = to_local_date(timestamp, zone)
    return get_day_start(day - timedelta(days=day.weekday()), zone)


def group_risks_by_team(
    site: Site, pathway: Pathway, past_risks: Iterable[PastRisk]
) -> dict[str, list[float]]:
    """Return, by team, the highest risk of each potential task, in descending order.

    A potential task is one stay on the transition pathway, and one patient on the conversation pathway.
    """
    risks_by_task: defaultdict[str, list[PastRisk]] = defaultdict(list)
    for risk in past_risks:
        if risk.program in PROGRAMS:
            risks_by_task[risk.encounter if pathway == "transition" else risk.patient].append(risk)
    risks_by_team: defaultdict[str, list[float]] = defaultdict(list)
    for risks in risks_by_task.values():
        highest = max(drop_superseded(risks), key=lambda risk: (risk.probability, risk.program))
        risks_by_team[
            site.pathways.get_settings(pathway).select_team(highest.facility, highest.program)
        ].append(highest.probability)
    return {team: sorted(risks, reverse=True) for team, risks in risks_by_team.items()}


def compute_capacity_threshold(
    risks: Sequence[float], weeks: float, weekly_capacity: int, floor: float
) -> float:
    """Return the threshold at which one team's `risks` would have filled its capacity, but at least `floor`.

    `risks` is in descending order and covers `weeks` weeks.
    """
    task_capacity = max(1, round(weekly_capacity * weeks))
    return max(floor, risks[task_capacity - 1]) if len(risks) > task_capacity else floor


def compute_weekly_thresholds(
    site: Site, pathway: Pathway, week: Timestamp, load_past_risks: PastRiskLoader
) -> dict[str, float]:
    """Return the threshold of each team that has a capacity, for the week that starts at `week`.

    The thresholds are computed from the risks of the preceding `TRAILING_WEEKS` weeks.
    """
    past_risks = load_past_risks(pathway, week - TRAILING_WEEKS * WEEK, week)
    risks_by_team = group_risks_by_team(site, pathway, past_risks)
    floor = get_cost_threshold(site, pathway)
    weeks = count_covered_weeks(past_risks, week)
    return {
        team: compute_capacity_threshold(risks_by_team.get(team, []), weeks, capacity, floor)
        for team, capacity in site.pathways.get_settings(pathway).capacities.items()
    }


def count_covered_weeks(past_risks: Iterable[PastRisk], end: Timestamp) -> float:
    """Return the number of weeks from the oldest of `past_risks` to `end`, and at least 1.

    A site that started ten days ago has had ten days of capacity, not four weeks.
    """
    return max(1.0, (end - min((risk.as_of for risk in past_risks), default=end)) / WEEK)


def _load_no_risks(*_: object) -> list[PastRisk]:
    return []


class Thresholds:
    """Looks up a team's threshold at a given time, and caches each week's capacity thresholds."""

    def __init__(
        self, site: Site, past_risks: PastRiskLoader = _load_no_risks, read_week: WeekReader | None = None
    ) -> None:
        self.site = site
        self.computed_weeks: dict[tuple[Pathway, Timestamp], dict[str, float]] = {}
        """The weeks that `get_threshold` computed because `read_week` had none."""
        self._read_week = read_week
        self._load_past_risks = past_risks
        self._thresholds_by_week: dict[tuple[Pathway, Timestamp], dict[str, float]] = {}
        self._fixed_thresholds = {
            pathway: site.pathways.get_settings(pathway).fixed_thresholds for pathway in PATHWAYS
        }
        self._capacity_teams = {
            pathway: site.pathways.get_settings(pathway).capacities.keys() - self._fixed_thresholds[pathway]
            for pathway in PATHWAYS
        }

    @property
    def needs_past_risks(self) -> bool:
        return any(self._capacity_teams.values())

    def precompute(self, load_past_risks: PastRiskLoader, start: Timestamp, end: Timestamp) -> None:
        """Compute and cache the thresholds of every week from `start` to `end`, so that the risks can be
        freed.
        """
        week = get_week_start(start, self.site.zone)
        while week <= end:
            for pathway in PATHWAYS:
                self._thresholds_by_week[pathway, week] = compute_weekly_thresholds(
                    self.site, pathway, week, load_past_risks
                )
            # Add a day, since a daylight saving transition can make a week one hour longer.
            week = get_week_start(week + WEEK + DAY, self.site.zone)

    def get_threshold(self, pathway: Pathway, team: str, as_of: Timestamp) -> float:
        """Return the threshold of `team` at `as_of`: its fixed one, else its capacity one, else the cost
        one.
        """
        if team not in self._capacity_teams[pathway]:
            return self._fixed_thresholds[pathway].get(team) or get_cost_threshold(self.site, pathway)
        week = get_week_start(as_of, self.site.zone)
        if (pathway, week) not in self._thresholds_by_week:
            by_team = self._read_week(pathway, week) if self._read_week else None
            if by_team is None:
                by_team = compute_weekly_thresholds(self.site, pathway, week, self._load_past_risks)
                self.computed_weeks[pathway, week] = by_team
            self._thresholds_by_week[pathway, week] = by_team
        return self._thresholds_by_week[pathway, week][team]
