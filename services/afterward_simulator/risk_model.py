"""The simulator's latent model: weekly disease severity, and the hazards of death and readmission."""

from bisect import bisect_left
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import exp, inf, log1p
from random import Random

from afterward.timestamps import DAY, Timestamp
from afterward_simulator import codes
from afterward_simulator.patients import DiseaseCohort, OrganDysfunction, SimulatedPatient

WEEK = 7 * DAY
MIN_READMISSION_GAP = DAY
"""Much longer than the gap within which two encounters are merged into one stay."""
_FIRST_MONTH = 31 * DAY

_LOG_DEATHS_PER_WEEK = frozendict(
    {
        DiseaseCohort.CANCER: -6.6,
        DiseaseCohort.CIRRHOSIS: -6.0,
        DiseaseCohort.HEART_FAILURE: -6.0,
        DiseaseCohort.OTHER: -7.6,
        DiseaseCohort.CHILD: -12.0,
    }
)
_METASTATIC_LOG_DEATHS_PER_WEEK = -5.5
_READMISSION_LOG_ODDS = frozendict(
    {
        DiseaseCohort.CANCER: -1.95,
        DiseaseCohort.CIRRHOSIS: -2.0,
        DiseaseCohort.HEART_FAILURE: -2.05,
        DiseaseCohort.OTHER: -2.45,
        DiseaseCohort.CHILD: -2.6,
    }
)


class DiseaseCourse:
    """A patient's weekly severity, in approximate standard deviations, and time of death.

    The time of death is drawn from the hazard alone, and no earlier event depends on that draw, so
    `compute_survival` is exact.
    """

    def __init__(self, rng: Random, person: SimulatedPatient, start: Timestamp, weeks: int) -> None:
        self._start = start
        drift, level, base = 0.0, 0.0, _LOG_DEATHS_PER_WEEK[person.cohort]
        if person.tumour and person.metastatic:
            drift = 0.115 * person.tumour.pace * rng.lognormvariate(0, 0.5)
            level, base = -1.0, _METASTATIC_LOG_DEATHS_PER_WEEK
        # Lab results give little warning of death from a brain tumour, where the study's models did poorly.
        steepness, base = (0.35, base + 1.3) if person.tumour is codes.BRAIN else (1.5, base)
        self._severity = []
        noise = rng.gauss(0, 0.4)
        for week in range(weeks):
            noise = 0.9 * noise + rng.gauss(0, 0.18)
            self._severity.append(min(person.frailty + level + drift * week + noise, 3.5))
        self._cumulative_hazard = [
            0.0,
            *accumulate(exp(base + steepness * severity) for severity in self._severity),
        ]
        self.death = self._invert_cumulative_hazard(rng.expovariate(1))

    def get_severity(self, timestamp: Timestamp) -> float:
        return self._severity[min(max(int((timestamp - self._start) / WEEK), 0), len(self._severity) - 1)]

    def compute_survival(self, since: Timestamp, until: Timestamp) -> float:
        """Return the probability of surviving to `until`, given survival to `since`."""
        return exp(self._get_cumulative_hazard(since) - self._get_cumulative_hazard(until))

    def _get_cumulative_hazard(self, timestamp: Timestamp) -> float:
        """Return the cumulative hazard of death at `timestamp`, interpolated within its week."""
        week, fraction = divmod(max(timestamp - self._start, 0) / WEEK, 1)
        if week >= len(self._severity):
            return self._cumulative_hazard[-1]
        before, after = self._cumulative_hazard[int(week) : int(week) + 2]
        return before + fraction * (after - before)

    def _invert_cumulative_hazard(self, level: float) -> Timestamp:
        """Return the time at which the cumulative hazard reaches `level`, or infinity if it never does."""
        week = bisect_left(self._cumulative_hazard, level, lo=1)
        if week == len(self._cumulative_hazard):
            return inf
        before, after = self._cumulative_hazard[week - 1 : week + 1]
        return self._start + round(WEEK * (week - 1 + (level - before) / (after - before)))


@dataclass(frozen=True, slots=True)
class ReadmissionHazard:
    """The Weibull distribution of time to unplanned readmission, stretched after the first month."""

    discharge: Timestamp
    hazard: float
    shape: float

    def draw(self, rng: Random) -> Timestamp:
        """Draw the time of the next unplanned admission."""
        delay: float = _FIRST_MONTH * (rng.expovariate(1) / self.hazard) ** (1 / self.shape)
        return self.discharge + MIN_READMISSION_GAP + round(delay + 3 * max(delay - _FIRST_MONTH, 0))

    def compute_probability(self, course: DiseaseCourse, horizon_end: Timestamp) -> float:
        """Return the probability of being readmitted alive by `horizon_end`, by numerical integration.

        `horizon_end` must be within the first month after discharge.
        """
        earliest_time = self.discharge + MIN_READMISSION_GAP
        span = max(horizon_end - earliest_time, 0)
        delays = [span * step / 10 for step in range(11)]
        survivals = [exp(-self.hazard * (delay / _FIRST_MONTH) ** self.shape) for delay in delays]
        return sum(
            (start_survival - end_survival)
            * course.compute_survival(self.discharge, earliest_time + (start_delay + end_delay) / 2)
            for (start_survival, end_survival), (start_delay, end_delay) in zip(
                pairwise(survivals), pairwise(delays), strict=True
            )
        )


def build_readmission_hazard(
    rng: Random,
    person: SimulatedPatient,
    discharge: Timestamp,
    *,
    severity: float,
    organs: OrganDysfunction,
    earlier_stays: int,
    urgent: bool,
    hospice: bool,
) -> ReadmissionHazard:
    """Return the readmission hazard of `person` after `discharge`, with a random unexplained component."""
    log_odds = (
        _READMISSION_LOG_ODDS[person.cohort]
        + 0.5 * severity
        + 0.25 * person.need
        + 0.15 * min(earlier_stays, 3)
        + 0.35 * urgent
        + 0.25 * (codes.COPD in person.diagnoses)
        + _compute_organ_effect(person, organs)
        - 3.0 * hospice
        + rng.gauss(0, 0.35)
    )
    return ReadmissionHazard(
        discharge, log1p(exp(log_odds)), 1.1 if person.cohort is DiseaseCohort.CIRRHOSIS else 0.8
    )


def _compute_organ_effect(person: SimulatedPatient, organs: OrganDysfunction) -> float:
    """Return the log-odds of readmission due to `organs`.

    Which organs matter depends on the disease and, in cirrhosis, on the complication.
    """
    if person.cohort is DiseaseCohort.HEART_FAILURE:
        return 0.55 * organs.kidney + 0.25 * organs.blood
    if person.cohort is not DiseaseCohort.CIRRHOSIS:
        return 0.5 * organs.blood + 0.45 * organs.inflammation
    if codes.ENCEPHALOPATHY in person.diagnoses:
        return 0.6 + 0.8 * organs.liver
    if codes.ASCITES in person.diagnoses:
        return 0.4 + 0.8 * organs.kidney
    if codes.VARICES in person.diagnoses:
        return 0.9 * organs.blood
    return -0.4 + 0.7 * organs.inflammation
