"""Draw one patient's trajectory: inpatient stays, ED visits, clinic visits and possibly death."""

from dataclasses import dataclass, field
from datetime import date
from itertools import count
from math import exp, inf
from random import Random

from afterward.timestamps import DAY, HOUR, Timestamp, to_datetime
from afterward_simulator import codes
from afterward_simulator.codes import Term
from afterward_simulator.patients import DiseaseCohort, OrganDysfunction, SimulatedPatient, draw_patient
from afterward_simulator.risk_model import WEEK, DiseaseCourse, ReadmissionHazard, build_readmission_hazard

_EPISODE_DURATION = 300 * DAY
"""The duration of a patient's episode of care. Episodes start uniformly, which keeps the census steady."""


@dataclass(slots=True)
class SimulatedEncounter:
    """The data of one FHIR Encounter."""

    id: str
    kind: str
    """The encounter class: IMP, EMER or AMB."""
    start: Timestamp
    end: Timestamp
    facility: int
    priority: str | None = None
    source: str | None = None
    disposition: str | None = None
    reason: Term | None = None
    part_of: str | None = None


@dataclass(slots=True)
class SimulatedStay:
    """One hospitalization: an optional ED visit, inpatient encounters and an optional ICU transfer."""

    emergency: SimulatedEncounter | None
    legs: list[SimulatedEncounter]
    """One inpatient encounter, or two with an acute transfer between them."""
    icu_transfer: SimulatedEncounter | None
    organs: OrganDysfunction
    acuity: float
    """The severity that the acute illness adds on arrival."""
    residual_acuity: float
    """The severity that it still adds at discharge."""
    readmission_hazard: ReadmissionHazard | None = None
    """None without a discharge."""
    planned_return: Timestamp = inf

    @property
    def arrival(self) -> Timestamp:
        return (self.emergency or self.legs[0]).start

    @property
    def end(self) -> Timestamp:
        return self.legs[-1].end


@dataclass(slots=True)
class Trajectory:
    """A patient with their disease course and all of their encounters."""

    id: str
    person: SimulatedPatient
    onset: Timestamp
    course: DiseaseCourse
    stays: list[SimulatedStay] = field(default_factory=list)
    visits: list[SimulatedEncounter] = field(default_factory=list)
    """Clinic visits, and ED visits that led to no stay."""
    first_seen: Timestamp = inf
    diagnosed: Timestamp = inf
    """When the chronic diagnoses were recorded."""

    @property
    def birth_date(self) -> date:
        return to_datetime(self.onset - self.person.age * 365.25 * DAY).date()

    @property
    def phone(self) -> str:
        """A number in the range that is reserved for fiction."""
        return f"202-555-01{int(self.onset) % 100:02}"


def draw_trajectory(seed: int, number: int, *, since: Timestamp, until: Timestamp) -> Trajectory:
    """Draw patient `number` with at least one encounter from `since` to `until`.

    Encounters that start outside that interval are dropped.
    """
    rng = Random(f"{seed} story {number}")  # Changing this text changes every simulated patient.
    person = draw_patient(rng)
    while True:
        onset = float(rng.randint(int(since - _EPISODE_DURATION), int(until)))
        trajectory = _TrajectoryBuilder(rng, f"sim{seed}-{number}", person, onset).build()
        trajectory.stays = [stay for stay in trajectory.stays if since <= stay.arrival <= until]
        trajectory.visits = [visit for visit in trajectory.visits if since <= visit.start <= until]
        if trajectory.stays or trajectory.visits:
            break
    trajectory.first_seen = min(
        [stay.arrival for stay in trajectory.stays] + [visit.start for visit in trajectory.visits]
    )
    trajectory.diagnosed = trajectory.first_seen
    if trajectory.stays and trajectory.stays[0].arrival == trajectory.first_seen and rng.random() < 0.15:
        trajectory.diagnosed = trajectory.stays[0].end + rng.choice((0, rng.randint(1, 20) * HOUR))
    return trajectory


class _TrajectoryBuilder:
    """Draws the encounters of one patient's episode of care, which starts at `onset`."""

    def __init__(self, rng: Random, patient: str, person: SimulatedPatient, onset: Timestamp) -> None:
        self._rng, self._person, self._onset = rng, person, onset
        self._course = DiseaseCourse(rng, person, onset, weeks=int(_EPISODE_DURATION / WEEK) + 12)
        self._trajectory = Trajectory(patient, person, onset, self._course)
        self._ids = (f"{patient}-e{number}" for number in count(1))
        self._last_visit_time = min(onset + _EPISODE_DURATION, self._course.death)

    def build(self) -> Trajectory:
        self._add_stays()
        self._add_clinic_visits()
        self._add_emergency_visits()
        return self._trajectory

    def _add_stays(self) -> None:
        """Add a first stay, then planned and unplanned readmissions until death or the episode's end."""
        rng, person, stays = self._rng, self._person, self._trajectory.stays
        admission = self._onset + round(rng.uniform(1, 170) * DAY)
        urgent = rng.random() < (0.65 if person.tumour else 0.82)
        if not urgent:
            admission = self._draw_time_of_day(admission, 7, 11)
        while admission < self._course.death:
            stays.append(stay := self._draw_stay(admission, urgent))
            if stay.readmission_hazard is None:
                return
            is_hospice = stay.legs[-1].disposition == "hosp"
            if is_hospice:
                self._last_visit_time = min(self._last_visit_time, stay.end)
            elif rng.random() < (0.14 if person.tumour else 0.05):
                stay.planned_return = self._draw_time_of_day(stay.end + rng.uniform(14, 50) * DAY, 7, 11)
            admission = min(stay.readmission_hazard.draw(rng), stay.planned_return)
            urgent = admission < stay.planned_return
            if admission > max(self._last_visit_time, stay.end + 32 * DAY):
                return

    def _draw_stay(self, start: Timestamp, urgent: bool) -> SimulatedStay:
        """Draw a stay that begins at `start`. It ends early if the patient dies before discharge."""
        rng, person, death = self._rng, self._person, self._course.death
        acuity = max(rng.gauss(0.8, 0.4), 0.1) if urgent else 0.1
        days = rng.lognormvariate(1.15 + 0.12 * self._course.get_severity(start) + 0.3 * acuity, 0.55)
        end = max(self._draw_time_of_day(start + min(days, 40) * DAY, 10, 18), start + 15 * HOUR)
        first_leg = SimulatedEncounter(
            next(self._ids),
            "IMP",
            start,
            end,
            person.facility,
            "EL",
            "outp",
            None,
            self._draw_admission_reason(urgent),
        )
        stay = SimulatedStay(
            emergency=None,
            legs=[first_leg],
            icu_transfer=None,
            organs=OrganDysfunction(*(baseline + rng.gauss(0, 0.55) for baseline in person.organs)),
            acuity=acuity,
            residual_acuity=rng.gauss(0, 0.4),
        )
        if urgent and rng.random() < 0.88:
            first_leg.priority, first_leg.source = "EM", "emd"
            arrival = start - rng.randint(90, 420) * 60
            stay.emergency = SimulatedEncounter(
                next(self._ids), "EMER", arrival, start, person.facility, "EM"
            )
        elif urgent:
            first_leg.priority, first_leg.source = "UR", "gp"
        self._add_transfer(stay)
        if death <= end:
            stay.legs = [leg for leg in stay.legs if leg.start < death]
            if stay.end >= death:
                stay.legs[-1].end, stay.legs[-1].disposition = death, "exp"
            stay.icu_transfer = (
                stay.icu_transfer if stay.icu_transfer and stay.icu_transfer.end < death else None
            )
            return stay
        severity = self._course.get_severity(end) + stay.residual_acuity
        stay.legs[-1].disposition = disposition = self._draw_disposition(severity)
        stay.readmission_hazard = build_readmission_hazard(
            rng,
            person,
            end,
            severity=severity,
            organs=stay.organs,
            earlier_stays=len(self._trajectory.stays),
            urgent=urgent,
            hospice=disposition == "hosp",
        )
        return stay

    def _add_transfer(self, stay: SimulatedStay) -> None:
        """With some probability, add a transfer to another facility or to intensive care to a long `stay`."""
        [first_leg], draw = stay.legs, self._rng.random()
        length = first_leg.end - first_leg.start
        if length < 3 * DAY:
            return
        transfer_start, transfer_end = (
            first_leg.start + round(length * self._rng.uniform(low, low + 0.2)) for low in (0.1, 0.5)
        )
        if draw < 0.06:
            arrival, other_facility = (
                transfer_start + self._rng.randint(1, 9) * HOUR,
                int(first_leg.facility == 0),
            )
            stay.legs.append(
                SimulatedEncounter(
                    next(self._ids),
                    "IMP",
                    arrival,
                    first_leg.end,
                    other_facility,
                    "UR",
                    "hosp-trans",
                    None,
                    first_leg.reason,
                )
            )
            first_leg.end, first_leg.disposition = transfer_start, "other-hcf"
        elif draw < 0.06 + 0.15 * stay.acuity:
            stay.icu_transfer = SimulatedEncounter(
                next(self._ids), "IMP", transfer_start, transfer_end, first_leg.facility, part_of=first_leg.id
            )

    def _draw_admission_reason(self, urgent: bool) -> Term:
        if not urgent:
            return codes.FOR_CHEMOTHERAPY if self._person.tumour else codes.FOR_SURGERY
        if self._person.cohort is DiseaseCohort.HEART_FAILURE and self._rng.random() < 0.7:
            return codes.ACUTE_HEART_FAILURE
        return self._rng.choice(codes.ACUTE_ILLNESSES)

    def _draw_disposition(self, severity: float) -> str:
        """Draw a discharge-disposition code for a patient with `severity` at discharge."""
        draw = self._rng.random()
        if severity > 1.6 and draw < (0.4 if self._person.metastatic else 0.1):
            return "hosp"
        if self._person.age > 60 and draw > 0.88 - 0.08 * severity:
            return "snf"
        return "aadvice" if self._rng.random() < 0.015 else "home"

    def _add_clinic_visits(self) -> None:
        person = self._person
        weeks_apart = 2.5 if person.metastatic else 9 if person.tumour else 20
        start = self._onset
        while (
            start := self._draw_time_of_day(start + self._rng.uniform(0.5, 1.5) * weeks_apart * WEEK, 8, 16)
        ) < self._last_visit_time:
            reason = person.tumour.term if person.tumour else None
            self._add_visit(
                SimulatedEncounter(
                    next(self._ids), "AMB", start, start + HOUR / 2, person.facility, reason=reason
                )
            )

    def _add_emergency_visits(self) -> None:
        rate = exp(0.8 * self._person.need) / (330 * DAY)
        start = self._onset
        while (start := start + DAY + round(self._rng.expovariate(rate))) < self._last_visit_time:
            end = start + self._rng.randint(120, 420) * 60
            self._add_visit(
                SimulatedEncounter(
                    next(self._ids), "EMER", start, end, self._person.facility, "EM", None, "home"
                )
            )

    def _add_visit(self, visit: SimulatedEncounter) -> None:
        """Add `visit`, unless it starts within a day of a stay."""
        if all(not stay.arrival - DAY < visit.start < stay.end + DAY for stay in self._trajectory.stays):
            visit.end = min(visit.end, self._course.death)
            self._trajectory.visits.append(visit)

    def _draw_time_of_day(self, timestamp: Timestamp, from_hour: int, to_hour: int) -> Timestamp:
        """Draw a time from `from_hour` to `to_hour` on the UTC day of `timestamp`."""
        return timestamp // DAY * DAY + self._rng.randrange(from_hour * 60, to_hour * 60) * 60
