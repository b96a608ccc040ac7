"""The declaration of a program."""

from dataclasses import dataclass
from typing import Literal

from afterward.events import Pathway, PredictionPointKind
from afterward.terminology.groups import GROUPS


@dataclass(frozen=True, kw_only=True)
class Program:
    """One prediction task: its cohort, prediction point, outcome, training recipe and care pathway."""

    name: str
    title: str
    who: str
    """A description of the cohort, for display."""
    cohort: tuple[str, ...] = ()
    """A patient needs one of these groups (`afterward.terminology.groups`). Empty means all adults."""
    moment: PredictionPointKind
    hours_in_hospital: float = 0
    """The stay must last longer than this. An in-hospital prediction point is at this hour."""
    features: tuple[str, ...] = ()
    """The features of its training table. Empty means all features."""
    outcome: Literal["readmission", "death"]
    horizon_days: int
    recipe: Literal["cancer", "heart-failure", "cirrhosis", "mortality"]
    pathway: Pathway
    general: bool = False
    """Whether it is for all diseases. A disease-specific program supersedes a general one."""

    def __post_init__(self) -> None:
        # A misspelt group would match no patient, and the program would appear to run normally.
        if unknown := [name for name in self.cohort if name not in GROUPS]:
            raise ValueError(f"The cohort of {self.name} must be a tuple of groups. Unknown: {unknown}.")
