"""The records that the database stores. Each field maps to the column of the same name."""

from typing import Literal

from msgspec import Struct

from afterward.events import FeatureRow, Pathway, PredictionPointKind, Reason
from afterward.timestamps import Timestamp

type AssessmentStatus = Literal["final", "amended", "entered-in-error"]
type TaskStatus = Literal[
    "requested", "accepted", "in-progress", "on-hold", "completed", "rejected", "cancelled", "failed"
]
type TaskStep = Literal["planning", "outreach", "conversation"]

OPEN_STATUSES: tuple[TaskStatus, ...] = ("requested", "accepted", "in-progress", "on-hold")

# These texts are stored in the database and on hospitals' FHIR servers, and stored copies are compared with
# them. Never reword them.
NOT_CODED_NOTE = "This stay is not coded yet, so the risk may be understated."
OUTCOME_PATIENT_DECLINED = "Patient declined"
OUTCOME_NOT_REACHED = "Could not be reached"
OUTCOME_PATIENT_NOT_READY = "Patient not ready"

UNDELIVERED_OUTCOMES = (OUTCOME_PATIENT_DECLINED, OUTCOME_NOT_REACHED, OUTCOME_PATIENT_NOT_READY)
"""Values of `Task.outcome` that mean that the patient did not receive the intervention."""


class PatientRecord(Struct, frozen=True, kw_only=True):
    """A patient id's state in the newest snapshot that included it, as the survivor or as a merged id."""

    id: str
    revision: int
    seen: Timestamp
    survivor: str
    """The id of the patient into which this one was merged, or else `id`."""
    record_number: str | None = None
    record_system: str | None = None
    dead: bool = False
    stay_digest: str | None = None
    """Changes whenever the latest stay does. Undoing the closing of a task requires an unchanged digest."""
    former_record_numbers: str | None = None
    """Newline-separated, for searching the audit trail."""
    name: str | None = None
    last_discharge: Timestamp | None = None
    last_discharge_facility: str | None = None
    """These two are from `Snapshot.last_discharge`, and None for a merged id."""


class Assessment(Struct, frozen=True, kw_only=True):
    """One model's risk estimate for one prediction point."""

    id: str
    silent: bool = False
    """Whether a shadow model made it. It is then stored separately for monitoring, and never displayed."""
    patient: str
    origin: str
    """The patient id before any merge. An unmerge reassigns the assessment to it."""
    program: str
    pathway: Pathway
    kind: PredictionPointKind
    encounter: str
    as_of: Timestamp
    horizon_end: Timestamp | None
    status: AssessmentStatus = "final"
    model: str
    probability: float
    threshold: float
    """Its team's threshold when it was made or last amended."""
    usual_rate: float | None = None
    enough_data: bool = True
    validated_here: bool = False
    reasons: tuple[Reason, ...] = ()
    missing: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    earlier: tuple[tuple[Timestamp, float], ...] = ()
    """For an oncology encounter: the time and probability of the preceding assessments, oldest first."""
    row: FeatureRow
    """The features as they were served."""
    matured: bool = False
    """Whether the horizon has ended, so that `label` is the observed outcome."""
    label: int | None = None
    team: str
    facility: str | None = None
    clinician: str | None = None
    clinician_name: str | None = None
    history: bool = False
    simulated: bool = False
    modified: Timestamp
    version: int = 1
    """Incremented whenever the content of its FHIR RiskAssessment changes."""
    coding_lag_hours: float | None = None
    """From discharge to the arrival of the stay's last Condition without `recordedDate`."""

    @property
    def is_withdrawn(self) -> bool:
        return self.status == "entered-in-error"

    @property
    def is_coded(self) -> bool:
        return NOT_CODED_NOTE not in self.notes

    @property
    def is_above_threshold(self) -> bool:
        return self.probability >= self.threshold

    def is_current(self, now: Timestamp) -> bool:
        """Return whether the assessment may raise alerts and its horizon is still open at `now`."""
        in_horizon = self.horizon_end is None or now < self.horizon_end
        return in_horizon and not (self.silent or self.matured or self.is_withdrawn)


class EarlierStep(Struct, frozen=True, kw_only=True):
    """The timing of a step that its task has moved past, kept for the on-time rate."""

    step: TaskStep
    started: Timestamp
    due: Timestamp
    first_contact: Timestamp | None
    ended: Timestamp


class Task(Struct, frozen=True, kw_only=True):
    """A request to a care team, with the Flag that goes with it."""

    id: str
    patient: str
    pathway: Pathway
    step: TaskStep
    raised_for: str
    """The encounter from which its id derives."""
    encounter: str
    """The stay, or the latest high-risk oncology encounter."""
    anchor: Timestamp
    """A time within that encounter. It identifies the stay even if the stay's id changes."""
    assessment: str
    program: str
    risk: float
    enough_data: bool = True
    status: TaskStatus = "requested"
    business_status: str | None = None
    """The progress as the care team describes it, such as "No answer"."""
    outcome: str | None = None
    reason: str | None = None
    """The reason for closing it or, while it is open, for its inactive Flag or its return to planning."""
    closed_by: str | None = None
    """The person who closed it. None while it is open, and when a rule closed it."""
    owner: str | None = None
    owner_name: str | None = None
    team: str
    facility: str | None = None
    clinician: str | None = None
    clinician_name: str | None = None
    destination: str | None = None
    """The facility to call instead of the patient."""
    unmapped_disposition: str | None = None
    """The discharge disposition as sent, if no mapping explains it. The destination must then be verified."""
    name: str | None = None
    record_number: str | None = None
    phone: str | None = None
    simulated: bool = False
    authored: Timestamp
    step_started: Timestamp
    due: Timestamp
    expires: Timestamp | None = None
    snoozed_until: Timestamp | None = None
    first_contact: Timestamp | None = None
    attempts: int = 0
    earlier_steps: tuple[EarlierStep, ...] = ()
    closed: Timestamp | None = None
    flag_ended: Timestamp | None = None
    """None while its Flag is active."""
    modified: Timestamp
    version: int = 1

    @property
    def is_open(self) -> bool:
        return self.status in OPEN_STATUSES

    @property
    def has_user_activity(self) -> bool:
        return self.status != "requested" or bool(self.owner or self.attempts or self.snoozed_until)

    @property
    def flag_id(self) -> str:
        return "flag" + self.id.removeprefix("task")


def to_task_id(flag_id: str) -> str | None:
    """Return the id of the task that a Flag belongs to, or None if `flag_id` is not an Afterward Flag id."""
    return "task" + flag_id.removeprefix("flag") if flag_id.startswith("flag-") else None


class RecordSet(Struct, frozen=True):
    """A set of database records: those relevant to one snapshot, or those that a snapshot changes."""

    patients: list[PatientRecord] = []
    assessments: list[Assessment] = []
    tasks: list[Task] = []
