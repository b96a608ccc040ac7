"""Subgroups of patients, each given by a rule on diagnoses."""

import numpy as np
from msgspec import Struct

from afterward.models.arrays import BoolArray, Matrix


class RuleCondition(Struct, frozen=True):
    """The condition that the diagnosis in `column` is `present`, or absent."""

    column: int
    present: bool
    label: str
    shift: float = 0.0
    """The log-odds of the outcome among matching rows, minus the log-odds in the whole cohort."""


class SubgroupRule(Struct, frozen=True):
    """A conjunction of conditions on diagnoses."""

    conditions: tuple[RuleCondition, ...] = ()
    """All must hold. With none, the subgroup is everyone."""

    def match_rows(self, x: Matrix) -> BoolArray:
        """Return a mask of the rows of `x` that meet all conditions. A missing diagnosis meets none."""
        matches = np.ones(len(x), dtype=bool)
        for condition in self.conditions:
            matches &= x[:, condition.column] == condition.present
        return matches

    @property
    def description(self) -> str:
        if not self.conditions:
            return "all patients"
        ordered = sorted(self.conditions, key=lambda condition: not condition.present)
        *leading, last = [
            condition.label if condition.present else f"no {condition.label}" for condition in ordered
        ]
        return f"patients with {', '.join(leading)} and {last}" if leading else f"patients with {last}"
