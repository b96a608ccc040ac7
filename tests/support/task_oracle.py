"""A reference model of the transition Tasks that are open under built-in LACE, written from the rules.

It imports nothing from the product. Times are UTC datetimes, and a patient's stays are never adjacent.
"""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from math import exp, log

COMORBIDITY_WEIGHTS = {"C78.7": 6, "F03.90": 3, "I50.9": 2, "J44.9": 2, "E11.9": 1}
THRESHOLD = 850 / (0.40 * (15_000 + 3_200))
HORIZON = timedelta(days=30)
LATE_CODING_WINDOW = timedelta(days=7)


@dataclass(eq=False)
class OraclePatient:
    """One Patient resource."""

    id: str
    name: str
    died: datetime | None = None
    replaced_by: OraclePatient | None = None

    def get_survivor(self):
        return self.replaced_by.get_survivor() if self.replaced_by else self


@dataclass(eq=False)
class OracleStay:
    """One inpatient stay, with the expected state of its Task."""

    id: str
    record: OraclePatient
    start: datetime
    is_urgent: bool
    end: datetime | None = None
    disposition: str | None = None
    was_discharged: bool = False
    is_outreach_closed: bool = False
    """A person closed the Task of the current discharge."""
    task_status: str | None = None
    """None while the stay has no open Task."""


@dataclass(eq=False)
class OracleDiagnosis:
    """One ICD-10 diagnosis recorded for a stay."""

    id: str
    stay: OracleStay
    code: str
    recorded: datetime


def compute_risk(points):
    """Return the readmission probability for a LACE score of `points`, linear in log odds."""
    low, high = (log(risk / (1 - risk)) for risk in (0.02, 0.437))
    return 1 / (1 + exp(-(low + (high - low) * points / 19)))


@dataclass
class TaskOracle:
    """The patients, stays and diagnoses at `now`, from which the expected Tasks are computed."""

    now: datetime
    records: list[OraclePatient] = field(default_factory=list)
    stays: list[OracleStay] = field(default_factory=list)
    codes: list[OracleDiagnosis] = field(default_factory=list)

    def list_survivors(self):
        return [record for record in self.records if not record.replaced_by]

    def list_stays(self, survivor):
        stays = (stay for stay in self.stays if stay.record.get_survivor() is survivor)
        return sorted(stays, key=lambda stay: stay.start)

    def is_dead(self, survivor):
        return any(record.died for record in self.records if record.get_survivor() is survivor)

    def compute_lace(self, stay):
        """Return the LACE score of the finished `stay`, including its own late codes. There are no ED
        visits.
        """
        days = (stay.end.date() - stay.start.date()).days
        length_points = days if days < 4 else 4 if days < 7 else 5 if days < 14 else 7
        known_codes = {
            diagnosis.code
            for diagnosis in self.codes
            if diagnosis.stay.record.get_survivor() is stay.record.get_survivor()
            and diagnosis.recorded <= (stay.end + LATE_CODING_WINDOW if diagnosis.stay is stay else stay.end)
        }
        weight = sum(COMORBIDITY_WEIGHTS[code] for code in known_codes)
        return length_points + 3 * stay.is_urgent + (weight if weight < 4 else 5)

    def update_tasks(self):
        """Set each stay's `task_status` to what the rules require at `now`."""
        for survivor in self.list_survivors():
            stays = self.list_stays(survivor)
            for stay in stays:
                is_expired = stay.end and self.now.date() > stay.end.date() + HORIZON
                if (
                    self.is_dead(survivor)
                    or stay is not stays[-1]
                    or is_expired
                    or stay.disposition == "hosp"
                ):
                    stay.task_status = None
                elif stay.end and compute_risk(self.compute_lace(stay)) >= THRESHOLD:
                    if not stay.is_outreach_closed:
                        stay.task_status = stay.task_status or "requested"
                elif (
                    stay.task_status == "requested"
                ):  # rescoring never undoes a Task that a user has accepted
                    stay.task_status = None

    def list_open_tasks(self):
        """Return `(patient id, patient name, encounter id, status)` for each expected open Task, sorted."""
        pairs = ((stay.record.get_survivor(), stay) for stay in self.stays if stay.task_status)
        return sorted((patient.id, patient.name, stay.id, stay.task_status) for patient, stay in pairs)
