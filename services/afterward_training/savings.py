"""Project the net savings of following up flagged patients."""

from dataclasses import dataclass

import numpy as np

from afterward.models.arrays import BoolArray, FloatArray, IntArray
from afterward.site_config.pathways import TransitionSettings


@dataclass(frozen=True)
class Costs:
    """The cost of one intervention and of one readmission, and the fraction of readmissions prevented."""

    intervention: float
    effectiveness: float
    readmission: float
    """Includes the readmission penalty."""

    @classmethod
    def from_settings(cls, transition: TransitionSettings) -> Costs:
        readmission = transition.readmission_cost + transition.penalty
        return cls(transition.intervention_cost, transition.effectiveness, readmission)

    @property
    def break_even(self) -> float:
        """The risk at which an intervention's expected saving equals its cost."""
        return self.intervention / (self.effectiveness * self.readmission)

    def compute_net_savings[Amount: (float, FloatArray)](
        self, true_positives: Amount, flagged: Amount
    ) -> Amount:
        """Return the savings, relative to no follow-up, from `flagged` interventions."""
        return true_positives * self.effectiveness * self.readmission - flagged * self.intervention


@dataclass(frozen=True)
class ProjectedImpact:
    """The projected counts and net savings of an alert policy.

    `caught` counts true positives and `missed` false negatives. The field names are keys of metrics.json.
    """

    flagged: float
    caught: float
    missed: float
    prevented: float
    net_savings: float

    def scale(self, factor: float) -> ProjectedImpact:
        """Return the impact on a cohort `factor` times the size, such as one year's."""
        return ProjectedImpact(*(factor * value for value in vars(self).values()))


def compute_impact(
    outcome: IntArray | FloatArray, flagged: BoolArray | FloatArray, costs: Costs
) -> ProjectedImpact:
    """Return the impact of following up the `flagged` rows.

    `outcome` contains labels, or true risks for the expected impact. `flagged` may contain probabilities.
    """
    flagged_count, true_positives = float(flagged.sum()), float((outcome * flagged).sum())
    prevented = true_positives * costs.effectiveness
    return ProjectedImpact(
        flagged_count,
        true_positives,
        float(outcome.sum()) - true_positives,
        prevented,
        costs.compute_net_savings(true_positives, flagged_count),
    )


def select_top_fraction(score: FloatArray, fraction: float) -> BoolArray:
    """Return a mask of the `fraction` of rows with the highest `score`."""
    flagged = np.zeros(len(score), dtype=bool)
    flagged[np.argsort(-score, kind="stable")[: round(fraction * len(score))]] = True
    return flagged
