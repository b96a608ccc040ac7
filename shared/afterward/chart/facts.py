"""Facts: the fields retained from each version of a FHIR resource, or from an HL7 v2 message.

Facts are stored as MessagePack arrays, so the order of fields is part of `FACT_FORMAT`. A new field goes last
in its class and has a default.
"""

from datetime import date
from typing import Literal

from msgspec import Struct

from afterward.domain_types import EncounterKind, Priority
from afterward.events import Disposition
from afterward.timestamps import Timestamp

FACT_FORMAT = 3
"""Earlier formats are read without migration. Format 2 lacks the partial updates of HL7 v2. Format 1 also
lacks the last arrival of a resent fact.
"""

type EncounterState = Literal["open", "finished", "unknown", "cancelled"]

UNGROUPED = "ungrouped"
"""In `EncounterFact.services`: the encounter also had a type that maps to no group."""


class BaseFact(Struct, array_like=True, gc=False):
    """The identity and version fields of every fact."""

    resource: str
    """`Type/id`, shared by all versions of one resource."""
    key: str
    """The storage key: see `afterward.chart.storage_keys`."""
    updated: Timestamp | None
    version: int | None
    arrival: float
    """The last tie-breaker between versions, negative for backfill: see `afterward.chart.versions`.

    The parser leaves it 0, so that a resent resource gives an equal fact.
    """


class Tombstone(BaseFact, tag=0):
    """A version without usable content: deleted, cancelled, entered in error, or irrelevant."""

    deleted: bool = False
    received: Timestamp | None = None
    """The record time of a live deletion. It is set on reading, and never stored."""
    has_no_start: bool = False
    """An Encounter without a start. It is stored under its patient, so that `explain` finds it."""


class Phone(Struct, frozen=True, array_like=True, gc=False):
    """A phone number with its FHIR `use` and period of validity."""

    number: str
    use: str | None = None
    start: Timestamp | None = None
    end: Timestamp | None = None


class PatientFact(BaseFact, tag=1):
    """A Patient."""

    digest: bytes = b""
    """A hash of the whole resource, which distinguishes an identical resend from a new version."""
    born: date | None = None
    sex: str | None = None
    dead: bool = False
    died: tuple[Timestamp, Timestamp] | None = None
    """The earliest and latest instants that the date of death allows."""
    name: str | None = None
    phone: str | None = None
    record_system: str | None = None
    record_number: str | None = None
    race: str | None = None
    has_doctor: bool | None = None
    simulated: bool = False
    identifiers: tuple[str, ...] = ()
    """Identifier keys by which other resources may reference this patient."""
    records: tuple[str, ...] = ()
    """Record-number keys, which only duplicates of this record share."""
    replaced_by: tuple[str, ...] = ()
    replaces: tuple[str, ...] = ()
    phones: tuple[Phone, ...] = ()
    """Preferred first. Facts of format 1 have only `phone`."""
    old_record_numbers: tuple[str, ...] = ()
    family_names: tuple[str, ...] | None = None
    """Normalized, the current one first. None in format 1."""
    changes: tuple[str, ...] | None = None
    """For a partial update: the fields that it sets. See `afterward.chart.patient_updates`."""


class MergeFact(BaseFact, tag=2):
    """A Linkage. It is stored once under each key that it references."""

    pairs: tuple[tuple[str, str], ...] = ()
    """Pairs of (retired key, surviving key)."""


type SentCodes = tuple[tuple[str | None, str | None], ...]
"""The system and code of each coding, as they were sent."""

type VisitEvent = Literal[
    "plan", "admit", "change_class", "update", "discharge", "cancel_discharge", "cancel"
]


class VisitUpdate(Struct, array_like=True, gc=False):
    """How an HL7 v2 message changes a visit: see `afterward.chart.visit_updates`."""

    event: VisitEvent
    event_time: Timestamp
    changes: tuple[str, ...]
    """The fields of its `EncounterFact` that it sets."""
    codes: dict[str, SentCodes]
    """For the site's encounter rules, by field: `class`, `priority`, `service` and `type`."""
    identifier_system: str | None = None
    previous_resource: str | None = None
    """The visit's resource before the message changed its number."""
    earliest_end: Timestamp | None = None
    """The start of the day of an end that has only a date."""


class EncounterFact(BaseFact, tag=3):
    """An Encounter that has started, or the cancellation of one that is identified by its visit number."""

    digest: bytes = b""
    kind: EncounterKind = "unknown"
    start: Timestamp = 0.0
    available_at: Timestamp = 0.0
    """When its start was known: later than `start` if that has only a date."""
    end: Timestamp | None = None
    """None if missing or implausible."""
    state: EncounterState = "open"
    priority: Priority | None = None
    disposition: Disposition | None = None
    emergency_from: Timestamp | None = None
    """The start of its time as an ED visit, if its class has changed since."""
    from_emergency: bool = False
    """Its admit source is the ED."""
    services: tuple[str, ...] = ()
    """Groups of its `serviceType` and `type`."""
    reasons: tuple[str, ...] = ()
    """Groups of its `reasonCode`."""
    reason_resources: tuple[str, ...] = ()
    part_of: str | None = None
    identifiers: tuple[str, ...] = ()
    facility: str | None = None
    destination: str | None = None
    clinician: str | None = None
    clinician_name: str | None = None
    is_backfill: bool = False
    early_end: Timestamp | None = None
    """An end that is not after `start`. It may still end a copy that began earlier."""
    listed: tuple[str, ...] = ()
    """The Conditions in its `diagnosis`."""
    unmapped_disposition: str | None = None
    """The disposition as sent, if no mapping explains it."""
    non_residential: bool = False
    """Of kind `other`, but not a residential stay: a pre-admission or care at home."""
    unmapped_class: str | None = None
    """For kind `unknown`: the class as sent (`system|code`), or None if it had no code."""
    update: VisitUpdate | None = None
    """Set for a partial update, which has a `start` of 0 if it gives none."""


class DiagnosisFact(BaseFact, tag=4):
    """A Condition, or a coded finding such as a histology."""

    digest: bytes = b""
    groups: tuple[str, ...] = ()
    recorded: Timestamp | None = None
    onset: Timestamp | None = None
    abated: Timestamp | None = None
    encounter: str | None = None
    onset_age_months: float | None = None
    abatement_age_months: float | None = None
    """These two are upper bounds, where the time is given as an age or a range."""
    received: Timestamp | None = None
    """The record time of a live version. It is set on reading, and never stored."""
    unmapped_code: str | None = None
    """The code as sent (`system|code`), if no coding is recognized."""


class ObservationFact(BaseFact, tag=5):
    """An Observation, in canonical units. A version with nothing usable has no values."""

    values: tuple[tuple[str, float], ...] = ()
    effective: Timestamp = 0.0
    available_at: Timestamp = 0.0
    issued: Timestamp | None = None
    progress: int = 0
    """The rank of its status, from registered to withdrawn."""
    identifier: str | None = None


class TreatmentFact(BaseFact, tag=6):
    """A Procedure, or a drug that was ordered or given."""

    kind: Literal["procedure", "order", "dose"] = "procedure"
    groups: tuple[str, ...] = ()
    start: Timestamp | None = None
    available_at: Timestamp | None = None
    encounter: str | None = None
    palliative: bool = False
    drug: str | None = None
    """The drug's identity, for counting distinct drugs."""
    medication: str | None = None
    """The key of a separate Medication, which may arrive later."""
    end: Timestamp | None = None
    """The end of a dialysis that has a period. Infinity while it is in progress."""


class MedicationFact(BaseFact, tag=7):
    """A Medication. It belongs to no patient."""

    groups: tuple[str, ...] = ()
    drug: str | None = None


class CoverageFact(BaseFact, tag=8):
    """A Coverage. The payer is for audits, and is not a feature."""

    payer: str | None = None
    start: Timestamp | None = None
    end: Timestamp | None = None


class ListEntry(Struct, array_like=True, gc=False):
    """One DG1, PR1 or IN1 segment."""

    identifier: str
    """What an action code refers to it by, or else `code`."""
    code: str
    fact: DiagnosisFact | TreatmentFact | CoverageFact | None
    """Without identity and version fields, which folding sets. None deletes the entry."""
    is_reason: bool = False
    """A principal or admitting diagnosis."""


class ListUpdateFact(BaseFact, tag=9):
    """What an HL7 v2 message says of one list of `resource`, which is a visit or a patient."""

    digest: bytes = b""
    resource_type: Literal["Condition", "Procedure", "Coverage"] = "Condition"
    entries: tuple[ListEntry, ...] = ()
    is_snapshot: bool = False
    """It replaces the list. Otherwise it changes only its own entries."""
    is_billing: bool = False


type Fact = (
    Tombstone
    | PatientFact
    | MergeFact
    | EncounterFact
    | DiagnosisFact
    | ObservationFact
    | TreatmentFact
    | MedicationFact
    | CoverageFact
    | ListUpdateFact
)
