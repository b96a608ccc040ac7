"""A risk within a short horizon cannot exceed the same risk within a longer one."""

from collections.abc import Collection
from operator import attrgetter

from afterward.programs import PROGRAMS
from afterward.programs.program import Program

_get_prediction_target = attrgetter("cohort", "moment", "hours_in_hospital", "outcome")


def find_capping_programs(programs: Collection[Program]) -> dict[str, str]:
    """Map each program's name to the program that differs from it only by a longer horizon."""
    return {
        short.name: long.name
        for short in programs
        for long in programs
        if _get_prediction_target(short) == _get_prediction_target(long)
        and short.horizon_days < long.horizon_days
    }


def cap_risk(risk: float, longer_risk: float, longer_has_enough_data: bool) -> float:
    """Return `risk` capped at `longer_risk`, unless that was estimated from too little data."""
    return min(risk, longer_risk) if longer_has_enough_data else risk


CAPPING_PROGRAMS = find_capping_programs(PROGRAMS.values())
