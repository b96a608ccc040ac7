"""Precedence among the assessments that different programs make for one stay."""

from collections.abc import Sequence
from typing import Protocol

from afterward.programs import PROGRAMS


class ProgramEstimate(Protocol):
    @property
    def program(self) -> str: ...
    @property
    def enough_data(self) -> bool: ...


def drop_superseded[E: ProgramEstimate](estimates: Sequence[E]) -> Sequence[E]:
    """Return one stay's `estimates` without those that a higher-precedence estimate supersedes.

    A discharge estimate supersedes a 48-hour one. Among the rest, a disease-specific estimate supersedes a
    general one of the same prediction point. Only an estimate with enough data supersedes another. An
    estimate of a removed program neither supersedes nor is superseded.
    """
    removed = [estimate for estimate in estimates if estimate.program not in PROGRAMS]
    candidates = [
        (estimate, PROGRAMS[estimate.program]) for estimate in estimates if estimate.program in PROGRAMS
    ]
    if any(estimate.enough_data and program.moment == "discharge" for estimate, program in candidates):
        candidates = [
            (estimate, program) for estimate, program in candidates if program.moment == "discharge"
        ]
    disease_specific_kinds = {
        program.moment for estimate, program in candidates if estimate.enough_data and not program.general
    }
    return removed + [
        estimate
        for estimate, program in candidates
        if not (program.general and program.moment in disease_specific_kinds)
    ]
