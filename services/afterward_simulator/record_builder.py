"""Draw the records of a patient's trajectory, each with the time at which it is sent."""

from collections.abc import Iterable
from itertools import count
from operator import attrgetter
from random import Random
from typing import Literal

from afterward.timestamps import DAY, HOUR, Timestamp
from afterward_simulator import analytes, codes
from afterward_simulator.analytes import SimulatedAnalyte
from afterward_simulator.codes import Term
from afterward_simulator.patients import DiseaseCohort, OrganDysfunction
from afterward_simulator.records import (
    BloodPressure,
    CodedResult,
    DiagnosesRecord,
    EncounterRecord,
    PanelRecord,
    PrescriptionRecord,
    ProcedureRecord,
    Record,
    Result,
    SimulatedMeasurement,
    SimulatedRecord,
)
from afterward_simulator.trajectories import SimulatedEncounter, SimulatedStay, Trajectory

_MINUTE_SECONDS = 60


def build_records(trajectory: Trajectory, until: Timestamp) -> list[Record]:
    """Return all of one patient's records that are sent by `until`, in time order."""
    records = _RecordBuilder(trajectory).build()
    return sorted((record for record in records if record.sent <= until), key=attrgetter("sent"))


class _RecordBuilder:
    """Accumulates the records of one trajectory, using a random generator seeded by the patient's id."""

    def __init__(self, trajectory: Trajectory) -> None:
        self._trajectory, self._person = trajectory, trajectory.person
        self._rng = Random(f"records {trajectory.id}")
        self._ids = (f"{trajectory.id}-{number}" for number in count(1))
        self._panel_ids = (f"{trajectory.id}-p{number}" for number in count(1))
        self._records: list[Record] = []

    def build(self) -> list[Record]:
        """Return the patient's records, unsorted."""
        trajectory = self._trajectory
        self._records.append(SimulatedRecord(trajectory.first_seen, is_dead=False))
        self._add_diagnoses(None, self._person.diagnoses, trajectory.diagnosed)
        for stay in trajectory.stays:
            self._add_stay(stay)
        for visit in trajectory.visits:
            self._add_visit(visit)
        if trajectory.course.death < float("inf"):
            self._records.append(SimulatedRecord(trajectory.course.death, is_dead=True))
        return self._records

    def _add_diagnoses(
        self, visit: SimulatedEncounter | None, terms: Iterable[Term | None], recorded_at: Timestamp
    ) -> None:
        if terms_by_id := {next(self._ids): term for term in terms if term}:
            self._records.append(DiagnosesRecord(recorded_at, visit, terms_by_id))

    def _add_stay(self, stay: SimulatedStay) -> None:
        """Add the encounters, observations, procedures, prescriptions and diagnoses of `stay`."""
        rng, person, first_leg = self._rng, self._person, stay.legs[0]
        for visit in (stay.emergency, *stay.legs, stay.icu_transfer):
            if visit:
                self._add_encounter(visit)
        self._add_stay_observations(stay)
        treated_at = first_leg.start + 3 * HOUR
        if treated_at < first_leg.end and first_leg.reason is codes.FOR_CHEMOTHERAPY:
            self._add_chemotherapy(first_leg, treated_at)
        if treated_at < first_leg.end and codes.ASCITES in person.diagnoses and rng.random() < 0.55:
            self._records.append(ProcedureRecord(treated_at, next(self._ids), first_leg, codes.PARACENTESIS))
        if stay.readmission_hazard:
            drugs = dict.fromkeys(
                drug for term in person.diagnoses for drug in codes.PRESCRIPTIONS.get(term, ())
            )
            self._records += [
                PrescriptionRecord(stay.end - HOUR, next(self._ids), stay.legs[-1], drug) for drug in drugs
            ]
        coded_at = max(stay.end + rng.choice((0, rng.randint(2, 96) * HOUR)), self._trajectory.diagnosed)
        self._add_diagnoses(stay.legs[-1], (first_leg.reason, *person.diagnoses[:1]), coded_at)

    def _add_stay_observations(self, stay: SimulatedStay) -> None:
        """Add a full work-up on arrival, then each morning's vital signs and labs.

        Acuity changes linearly from its value on arrival to its residual value at discharge.
        """
        rng, cohort = self._rng, self._person.cohort
        daily_panel = analytes.BASIC + (analytes.LIVER[:2] if cohort is DiseaseCohort.CIRRHOSIS else ())
        admission_panel = (
            analytes.BASIC + analytes.ELECTROLYTES + self._sample_panel(analytes.PROGNOSTIC, 0.85)
        )
        if cohort is DiseaseCohort.CIRRHOSIS or rng.random() < 0.5:
            admission_panel += analytes.LIVER
        if codes.HEART_FAILURE in self._person.diagnoses:
            admission_panel += analytes.CARDIAC
        visit, taken_at = stay.emergency or stay.legs[0], stay.arrival + 20 * _MINUTE_SECONDS
        if taken_at >= stay.end:
            return
        severity = self._trajectory.course.get_severity(taken_at) + stay.acuity
        self._add_lab_results(visit, taken_at, admission_panel, severity, stay.organs)
        self._add_vital_signs(visit, taken_at, severity, stay.organs)
        self._add_body_measurements(visit, taken_at, severity)
        mornings = range(int(stay.legs[0].start // DAY) + 1, int(stay.end // DAY) + 1)
        for day in mornings:
            taken_at = day * DAY + 5 * HOUR + rng.randrange(90) * _MINUTE_SECONDS
            leg = next((leg for leg in stay.legs if leg.start <= taken_at < leg.end), None)
            if leg is None:
                continue
            progress = (taken_at - stay.arrival) / (stay.end - stay.arrival)
            severity = (
                self._trajectory.course.get_severity(taken_at)
                + stay.acuity
                + progress * (stay.residual_acuity - stay.acuity)
            )
            self._add_vital_signs(leg, taken_at, severity, stay.organs)
            if day == mornings[-1]:
                self._add_lab_results(
                    leg,
                    taken_at,
                    daily_panel + self._sample_panel(analytes.PROGNOSTIC, 0.6),
                    severity,
                    stay.organs,
                )
            elif rng.random() < 0.5:
                self._add_lab_results(leg, taken_at, daily_panel, severity, stay.organs)

    def _add_visit(self, visit: SimulatedEncounter) -> None:
        """Add the encounter, observations and any chemotherapy of a clinic or ED visit."""
        rng, person = self._rng, self._person
        self._add_encounter(visit)
        severity = self._trajectory.course.get_severity(visit.start)
        organs = OrganDysfunction(*(baseline + rng.gauss(0, 0.4) for baseline in person.organs))
        if visit.kind == "EMER":
            self._add_vital_signs(visit, visit.start, severity + 0.3, organs)
            self._add_lab_results(visit, visit.start, analytes.BASIC, severity + 0.3, organs)
        elif not person.tumour:
            self._add_lab_results(visit, visit.start, analytes.BASIC, severity, organs)
        else:
            # Blood is drawn the day before, so that the oncologist has it at the visit.
            drawn_at = visit.start - 20 * HOUR
            if drawn_at >= self._trajectory.first_seen and rng.random() < 0.9:
                self._add_lab_results(
                    None,
                    drawn_at,
                    analytes.BASIC + self._sample_panel(analytes.PROGNOSTIC, 0.9),
                    severity,
                    organs,
                )
            ecog = SimulatedMeasurement(analytes.ECOG, analytes.ECOG.draw(rng, person, severity, organs))
            self._add_bedside_observations(visit, visit.start, "survey", [ecog])
            if rng.random() < (0.55 if severity < 1.2 else 0.15):
                self._add_chemotherapy(visit, visit.end)

    def _add_encounter(self, visit: SimulatedEncounter) -> None:
        """Add the start and the end of `visit`."""
        self._records += [
            EncounterRecord(visit.start, visit, is_finished=False),
            EncounterRecord(visit.end, visit, is_finished=True),
        ]

    def _add_chemotherapy(self, visit: SimulatedEncounter, performed_at: Timestamp) -> None:
        intent = codes.PALLIATIVE if self._person.metastatic else codes.CURATIVE
        self._records.append(
            ProcedureRecord(performed_at, next(self._ids), visit, codes.CHEMOTHERAPY, intent)
        )

    def _sample_panel(
        self, panel: tuple[SimulatedAnalyte, ...], probability: float
    ) -> tuple[SimulatedAnalyte, ...]:
        """Return a random subset of `panel` that includes each analyte with `probability`."""
        return tuple(analyte for analyte in panel if self._rng.random() < probability)

    def _add_lab_results(
        self,
        visit: SimulatedEncounter | None,
        taken_at: Timestamp,
        panel: Iterable[SimulatedAnalyte],
        severity: float,
        organs: OrganDysfunction,
    ) -> None:
        """Add a result for each analyte of `panel`. A few are reported late, or are wrong and then
        corrected.
        """
        rng = self._rng
        is_late = rng.random() < 0.03
        issued_at = taken_at + (
            rng.randint(12, 72) * HOUR if is_late else rng.randint(30, 150) * _MINUTE_SECONDS
        )
        record = PanelRecord(issued_at, next(self._panel_ids), visit, "laboratory", taken_at, issued_at, {})
        for analyte in panel:
            id_, value = next(self._ids), analyte.draw(rng, self._person, severity, organs)
            if rng.random() < 0.005:
                corrected_at = issued_at + rng.randint(1, 30) * HOUR
                self._records.append(
                    record._replace(
                        sent=corrected_at,
                        results={id_: SimulatedMeasurement(analyte, value)},
                        is_correction=True,
                    )
                )
                value *= 1 - 3 * min(analyte.noise, 0.15)
            record.results[id_] = SimulatedMeasurement(analyte, value)
        self._records.append(record)

    def _add_vital_signs(
        self, visit: SimulatedEncounter, taken_at: Timestamp, severity: float, organs: OrganDysfunction
    ) -> None:
        """Add vital signs, blood pressure and level of consciousness."""
        rng, person = self._rng, self._person
        systolic = analytes.SYSTOLIC.draw(rng, person, severity, organs)
        signs: list[Result] = [
            SimulatedMeasurement(sign, sign.draw(rng, person, severity, organs)) for sign in analytes.VITALS
        ]
        signs.append(BloodPressure(systolic, systolic * rng.uniform(0.54, 0.66)))
        self._add_bedside_observations(visit, taken_at, "vital-signs", signs)
        responsiveness = codes.ALERT if rng.gauss(severity, 0.8) < 3 else codes.VERBAL
        self._add_bedside_observations(
            visit, taken_at, "survey", [CodedResult(codes.RESPONSIVENESS, responsiveness)]
        )

    def _add_body_measurements(self, visit: SimulatedEncounter, taken_at: Timestamp, severity: float) -> None:
        """Add weight and height."""
        person = self._person
        sizes = [
            SimulatedMeasurement(size, usual * size.draw(self._rng, person, severity, person.organs))
            for size, usual in ((analytes.WEIGHT, person.weight), (analytes.HEIGHT, person.height))
        ]
        self._add_bedside_observations(visit, taken_at, "vital-signs", sizes)

    def _add_bedside_observations(
        self,
        visit: SimulatedEncounter,
        taken_at: Timestamp,
        category: Literal["vital-signs", "survey"],
        results: Iterable[Result],
    ) -> None:
        """Add a panel of `results` that is issued at `taken_at`."""
        results_by_id = {next(self._ids): result for result in results}
        self._records.append(
            PanelRecord(taken_at, next(self._panel_ids), visit, category, taken_at, taken_at, results_by_id)
        )
