"""The events between services, as JSON keyed by patient id. Each is a complete state, never a delta."""

from datetime import date
from typing import Literal

from msgspec import Struct

from afterward.timestamps import Timestamp

EVENT_FORMAT = 1
PHONE_SEPARATOR = " | "

type FeatureRow = dict[str, float | str]
"""Feature values by name. A missing value has no entry."""

type PredictionPointKind = Literal["in-hospital", "discharge", "contact"]
type ModelStatus = Literal["serving", "shadow", "missing"]
type Pathway = Literal["transition", "conversation"]
type Disposition = Literal[
    "home", "home-health", "nursing-facility", "rehabilitation", "long-term-care", "psychiatric",
    "hospice", "against-advice", "acute-transfer", "died", "other", "still-a-patient",
]  # fmt: skip


class PatientIdentity(Struct, frozen=True, kw_only=True):
    """What a care team needs to find and reach a patient."""

    name: str | None = None
    record_number: str | None = None
    record_system: str | None = None
    phone: str | None = None
    """Every current number, preferred first, joined by `PHONE_SEPARATOR`."""
    birth_date: date | None = None
    sex: str | None = None
    former_record_numbers: tuple[str, ...] = ()
    """Those of merged records, and those marked `old`."""


class StayState(Struct, frozen=True, kw_only=True):
    encounter: str
    start: Timestamp
    end: Timestamp | None = None
    """None while the patient is in hospital."""
    discharged: bool = False
    """A stay can end without a discharge: by death, by acute transfer, or at an unknown time."""
    disposition: Disposition | None = None
    destination: str | None = None
    """The name of the facility that took the patient, where the feed gives one."""
    undone_discharges: tuple[Timestamp, ...] = ()
    """The times of earlier discharges from this stay that were undone."""
    unmapped_disposition: str | None = None
    """The disposition as sent, if it is unmapped. It may mean a death or a transfer."""


class OpenPredictionPoint(Struct, frozen=True, kw_only=True):
    """A prediction point whose horizon has not passed. Its program and encounter identify it."""

    program: str
    kind: PredictionPointKind
    encounter: str
    as_of: Timestamp
    horizon_end: Timestamp | None
    """The first instant past the horizon. None while the patient is in hospital."""
    row: FeatureRow
    facility: str | None = None
    """The id (or else the name) of the encounter's `serviceProvider`."""
    clinician: str | None = None
    """A reference to the treating clinician, such as `Practitioner/7`."""
    clinician_name: str | None = None
    history: bool = False
    """It arrived in a backfill, and so creates no task that is already past due."""
    is_coded: bool = True
    """False while the stay has no diagnosis of its own."""
    lace_amendments: FeatureRow | None = None
    """Values that replace those of `row` for LACE, from diagnoses known in the 7 days after discharge."""
    coding_lag_hours: float | None = None
    """From discharge to the live arrival of the stay's last Condition without `recordedDate`."""


class LabeledPredictionPoint(Struct, frozen=True, kw_only=True):
    """A prediction point whose horizon has passed, with its outcome label."""

    program: str
    encounter: str
    horizon_end: Timestamp
    label: int | None


class ReportedDischarge(Struct, frozen=True, kw_only=True):
    """The end of an inpatient, observation or unclassified Encounter, whether or not it ends a stay."""

    end: Timestamp
    facility: str | None = None


class Snapshot(Struct, kw_only=True):
    """One patient's state at `now`, on `feature.rows`."""

    format: int = EVENT_FORMAT
    patient: str
    now: Timestamp
    revision: int = 0
    """Of two snapshots that name one patient, here or in `merged`, the higher revision is the newer."""
    merged: tuple[str, ...] = ()
    """Ids of retired records that now belong to this patient."""
    identity: PatientIdentity | None = None
    """Present only while a prediction point or a stay is open, or after a merge."""
    simulated: bool = False
    """The patient carries the security label HTEST."""
    dead: bool = False
    stays: tuple[StayState, ...] = ()
    """Stays that had not ended before `covers_from`, oldest first."""
    moments: tuple[OpenPredictionPoint, ...] = ()
    closed: tuple[LabeledPredictionPoint, ...] = ()
    covers_from: Timestamp = 0.0
    """Each prediction point whose horizon ends at or after this is in `moments`, `closed`, or withdrawn."""
    last_discharge: ReportedDischarge | None = None
    """Only the feature service sets it, for the list of recent discharges."""


class Reason(Struct, frozen=True, kw_only=True):
    feature: str
    label: str
    value: float | str | None
    unit: str | None = None
    effect: float
    """Positive raises the risk. Comparable only within one risk."""


class Risk(Struct, frozen=True, kw_only=True):
    """One model's estimate for one open prediction point."""

    program: str
    encounter: str
    model: str
    """The model's version."""
    probability: float
    usual_rate: float | None = None
    may_alert: bool = True
    """False for a shadow model, and for a real patient scored by a model trained on simulated ones."""
    enough_data: bool = True
    validated_here: bool = False
    reasons: tuple[Reason, ...] = ()
    missing: tuple[str, ...] = ()
    """Display names of the model's most important inputs that are missing from the row."""
    notes: tuple[str, ...] = ()
    """Complete sentences for clinicians, such as the subgroup chosen or a known weakness."""


class RiskEvent(Struct, kw_only=True):
    """A snapshot with its risks, on `risk.events`.

    A prediction point has at most one risk that may alert, and may also have one from a shadow model. It has
    none if its program is disabled.
    """

    format: int = EVENT_FORMAT
    snapshot: Snapshot
    risks: tuple[Risk, ...] = ()
