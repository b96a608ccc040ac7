"""Costs, capacity and teams of the care pathways."""

from abc import abstractmethod
from typing import ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from afterward.events import Pathway
from afterward.programs import PROGRAMS
from afterward.site_config.base import SiteSection, format_suggestion


class Team(SiteSection):
    """The first team whose facilities and programs match gets the task."""

    name: str = Field(min_length=1, max_length=100)
    """The name of its queue."""
    facilities: list[str] = Field(default_factory=list)
    """Ids (or else names) of `Encounter.serviceProvider`. Empty matches all."""
    programs: list[str] = Field(default_factory=list)
    """Names of programs. Empty matches all."""
    weekly_capacity: int | None = Field(None, ge=1)
    """How many new tasks it can take in a week."""
    threshold: float | None = Field(None, gt=0, lt=1)
    """Its risk threshold, from `afterward capacity`. Default: computed weekly from the last four weeks."""


class PathwaySettings(SiteSection):
    """The settings that both pathways have."""

    pathway: ClassVar[Pathway]
    default_team: ClassVar[str]
    """The queue of the tasks that match no team."""
    own_costs: ClassVar[tuple[str, ...]]

    live: bool = False
    """Write results to the hospital's systems and show cards. Needs the site's own costs or capacity."""
    paused: bool = False
    """Create no new tasks. Assessments continue, and open tasks are still updated and closed."""
    weekly_capacity: int | None = Field(None, ge=1)
    """How many new tasks the default team can take in a week. It gets those that match no other team."""
    threshold: float | None = Field(None, gt=0, lt=1)
    """The same as a team's `threshold`, for the default team."""
    teams: list[Team] = Field(default_factory=list)
    """The teams that tasks are routed to."""

    @property
    @abstractmethod
    def break_even(self) -> float:
        """The risk at which acting and not acting cost the same."""

    @property
    def capacities(self) -> dict[str, int]:
        """The weekly capacity of each team that has one, by team name."""
        configured = {self.default_team: self.weekly_capacity} | {
            team.name: team.weekly_capacity for team in self.teams
        }
        return {team: capacity for team, capacity in configured.items() if capacity}

    @property
    def fixed_thresholds(self) -> dict[str, float]:
        """The configured threshold of each team that has one, raised to at least the break-even risk."""
        configured = {self.default_team: self.threshold} | {team.name: team.threshold for team in self.teams}
        return {team: max(threshold, self.break_even) for team, threshold in configured.items() if threshold}

    def select_team(self, facility: str | None, program: str) -> str:
        """Return the name of the first team that matches `facility` and `program`, else the default team."""
        for team in self.teams:
            if (not team.facilities or facility in team.facilities) and (
                not team.programs or program in team.programs
            ):
                return team.name
        return self.default_team

    @field_validator("teams")
    @classmethod
    def _validate_teams(cls, teams: list[Team]) -> list[Team]:
        """Raise `ValueError` if a team's name is a duplicate, or its program is not in this pathway."""

        programs = [name for name, program in PROGRAMS.items() if program.pathway == cls.pathway]
        names = [cls.default_team]
        for team in teams:
            if team.name in names:
                raise ValueError(f"there is already a team named '{team.name}'")
            names.append(team.name)
            for name in team.programs:
                if name not in programs:
                    raise ValueError(
                        f"'{name}' is not a program of this pathway: {format_suggestion(name, programs)}"
                    )
        return teams

    @model_validator(mode="after")
    def _validate_costs_and_capacity(self) -> Self:
        """Raise `ValueError` if the costs, thresholds, capacities and `live` are inconsistent."""
        if self.break_even >= 1:
            raise ValueError("with these figures acting never pays, so no task would ever be raised")
        if self.fixed_thresholds.keys() - self.capacities.keys():
            raise ValueError("a 'threshold' needs the weekly_capacity that it was computed for")
        has_capacity = self.weekly_capacity or (
            self.teams and all(team.weekly_capacity for team in self.teams)
        )
        if self.live and not (has_capacity or self.model_fields_set.issuperset(self.own_costs)):
            raise ValueError(
                f"'live' needs the site's own figures: state {' and '.join(self.own_costs)}, "
                "or weekly_capacity (here, or for every team)"
            )
        return self


class TransitionSettings(PathwaySettings):
    """Discharge planning, then a call after discharge."""

    pathway = "transition"
    default_team = "Care transitions"
    own_costs = ("intervention_cost", "readmission_cost")

    intervention_cost: float = Field(850, gt=0, allow_inf_nan=False)
    """The cost of following up one patient."""
    effectiveness: float = Field(0.40, gt=0, le=1)
    """The share of readmissions that following up prevents, from 0 to 1."""
    readmission_cost: float = Field(15_000, gt=0, allow_inf_nan=False)
    """The cost of one readmission."""
    penalty: float = Field(3_200, ge=0, allow_inf_nan=False)
    """The amount that payers withhold for one readmission."""

    @property
    def break_even(self) -> float:
        return self.intervention_cost / (self.effectiveness * (self.readmission_cost + self.penalty))


class ConversationSettings(PathwaySettings):
    """A conversation about goals of care."""

    pathway = "conversation"
    default_team = "Oncology"
    own_costs = ("harm_ratio",)

    harm_ratio: float = Field(4, gt=0, allow_inf_nan=False)
    """The number of unnecessary conversations that do as much harm as one missed conversation."""
    portal_withholds_nopat: bool = False
    """The patient portal is confirmed to hide resources labelled `NOPAT`. Until then none is written back."""

    @property
    def break_even(self) -> float:
        return 1 / (1 + self.harm_ratio)


class Pathways(SiteSection):
    probability_scale: Literal["percent", "fraction"] = "percent"
    """Whether `RiskAssessment.prediction.probabilityDecimal` gives 23% as 23 or as 0.23."""
    transition: TransitionSettings = Field(default_factory=TransitionSettings)
    conversation: ConversationSettings = Field(default_factory=ConversationSettings)

    def get_settings(self, pathway: Pathway) -> PathwaySettings:
        return self.transition if pathway == "transition" else self.conversation

    @property
    def written_back(self) -> list[Pathway]:
        """The pathways whose results are written to the hospital's FHIR server."""
        is_enabled: dict[Pathway, bool] = {
            "transition": self.transition.live,
            "conversation": self.conversation.live and self.conversation.portal_withholds_nopat,
        }
        return [pathway for pathway in is_enabled if is_enabled[pathway]]
