"""What the simulated hospital records about a patient, independent of the output format.

`sent` is the time at which a record is sent.
"""

from typing import Literal, NamedTuple

from afterward.timestamps import Timestamp
from afterward_simulator.analytes import SimulatedAnalyte
from afterward_simulator.codes import Term
from afterward_simulator.trajectories import SimulatedEncounter


class SimulatedRecord(NamedTuple):
    """The patient's registration with their coverage or, if `is_dead`, their death."""

    sent: Timestamp
    is_dead: bool


class EncounterRecord(NamedTuple):
    """The start of `visit` or, if `is_finished`, its end."""

    sent: Timestamp
    visit: SimulatedEncounter
    is_finished: bool


class DiagnosesRecord(NamedTuple):
    """The coded diagnoses of `visit` by id or, without a visit, the patient's problem list."""

    sent: Timestamp
    visit: SimulatedEncounter | None
    terms: dict[str, Term]


class ProcedureRecord(NamedTuple):
    sent: Timestamp
    id: str
    visit: SimulatedEncounter
    term: Term
    intent: Term | None = None


class PrescriptionRecord(NamedTuple):
    sent: Timestamp
    id: str
    visit: SimulatedEncounter
    drug: Term


class SimulatedMeasurement(NamedTuple):
    analyte: SimulatedAnalyte
    value: float


class BloodPressure(NamedTuple):
    systolic: float
    diastolic: float


class CodedResult(NamedTuple):
    question: Term
    answer: Term


type Result = SimulatedMeasurement | BloodPressure | CodedResult


class PanelRecord(NamedTuple):
    """The `results` of one panel by id or, if `is_correction`, corrected values for some of them."""

    sent: Timestamp
    id: str
    visit: SimulatedEncounter | None
    category: Literal["laboratory", "vital-signs", "survey"]
    taken_at: Timestamp
    issued_at: Timestamp
    """When the panel was first issued."""
    results: dict[str, Result]
    is_correction: bool = False


type Record = (
    SimulatedRecord | EncounterRecord | DiagnosesRecord | ProcedureRecord | PrescriptionRecord | PanelRecord
)
