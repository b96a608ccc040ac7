"""Format HL7 v2.5.1 segments.

Every value comes from the simulator's own tables, so none needs escaping.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from time import gmtime, strftime

from afterward.timestamps import Timestamp
from afterward_simulator import codes
from afterward_simulator.analytes import DIASTOLIC, SYSTOLIC
from afterward_simulator.codes import Term
from afterward_simulator.records import BloodPressure, CodedResult, PanelRecord, Result, SimulatedMeasurement
from afterward_simulator.trajectories import SimulatedEncounter, Trajectory

AUTHORITY = "SIM"
MESSAGE_PREFIX = f"MSH|^~\\&|AFTERWARD-SIMULATOR|{AUTHORITY}|"
NO_VISIT = "PV1|1|N"

_CODING_SYSTEMS = frozendict(
    {
        codes.ICD10: "I10",
        codes.LOINC: "LN",
        codes.SNOMED: "SCT",
        codes.CDC_RACE: "CDCREC",
        codes.PAYER_TYPOLOGY: "SOPT",
    }
)
_PATIENT_CLASSES = frozendict(IMP="I", EMER="E", AMB="O")
_UNITS = frozendict(IMP="WARD", EMER="ED", AMB="CLINIC")
_ADMISSION_TYPES = frozendict(EM="E", UR="U", EL="C")
_ADMIT_SOURCES = frozendict({"gp": "1", "outp": "2", "hosp-trans": "4", "emd": "7"})
_DISPOSITIONS = frozendict(
    {"home": "01", "other-hcf": "02", "snf": "03", "aadvice": "07", "exp": "20", "hosp": "50"}
)
_PANEL_CODES = frozendict(
    {
        "laboratory": "LAB^Laboratory panel^L",
        "vital-signs": "VITALS^Vital signs^L",
        "survey": "SURVEY^Assessment^L",
    }
)


def to_hl7v2_id(fhir_id: str) -> str:
    """Return the id that Afterward derives from the v2 identifier of the patient or visit `fhir_id`."""
    return f"{AUTHORITY}-{fhir_id.upper()}"


def _format_segment(name: str, fields: Mapping[int, str | None]) -> str:
    """Format the segment `name` from `fields`, which are keyed by field number."""
    values = [name, *[""] * max(fields)]
    for number, value in fields.items():
        values[number] = value or ""
    return "|".join(values).rstrip("|")


@lru_cache(maxsize=256)
def _format_time(timestamp: Timestamp) -> str:
    return strftime("%Y%m%d%H%M%S+0000", gmtime(timestamp))


def _format_term(term: Term) -> str:
    return f"{term.code}^{term.text}^{_CODING_SYSTEMS[term.system]}"


def _format_clinician(trajectory: Trajectory, visit: SimulatedEncounter) -> str:
    index = trajectory.person.get_clinician_index(visit.facility)
    prefix, given_name, family_name = codes.CLINICIANS[index].split()
    return f"sim-clinician-{index}^{family_name}^{given_name}^^^{prefix}"


def format_msh(message_type: str, control_id: str, sent: Timestamp) -> str:
    """Format an MSH. `HTEST` in MSH-8 (security) marks the patient as simulated."""
    sent_time = _format_time(sent)
    return f"{MESSAGE_PREFIX}AFTERWARD|{AUTHORITY}|{sent_time}|HTEST|{message_type}|{control_id}|P|2.5.1"


def format_evn(message_type: str, sent: Timestamp) -> str:
    return f"EVN|{message_type.split('^')[1]}|{_format_time(sent)}"


def format_pid(trajectory: Trajectory, *, is_dead: bool) -> str:
    person = trajectory.person
    fields = {
        1: "1",
        3: f"{trajectory.id.upper()}^^^{AUTHORITY}^MR",
        5: f"{person.name[1]}^{person.name[0]}^^^^^L",
        7: f"{trajectory.birth_date:%Y%m%d}",
        8: person.sex[0].upper(),
        10: _format_term(person.race),
        13: f"{trajectory.phone}^PRN^PH",
    }
    if is_dead:
        fields |= {29: _format_time(trajectory.course.death), 30: "Y"}
    return _format_segment("PID", fields)


def format_in1(payer: Term) -> str:
    return _format_segment(
        "IN1", {1: "1", 2: _format_term(payer), 3: payer.code, 4: payer.text, 15: _format_term(payer)}
    )


def format_pv1(
    trajectory: Trajectory, visit: SimulatedEncounter, *, is_finished: bool, in_intensive_care: bool = False
) -> str:
    """Format a PV1, with the end and disposition of `visit` if `is_finished`."""
    unit = "ICU" if in_intensive_care else _UNITS[visit.kind]
    fields = {
        1: "1",
        2: _PATIENT_CLASSES[visit.kind],
        3: f"{unit}^^^sim-facility-{visit.facility}",
        4: visit.priority and _ADMISSION_TYPES[visit.priority],
        7: _format_clinician(trajectory, visit),
        10: None if visit.kind == "EMER" else _format_term(trajectory.person.service),
        14: visit.source and _ADMIT_SOURCES[visit.source],
        19: f"{visit.id.upper()}^^^{AUTHORITY}^VN",
        44: _format_time(visit.start),
    }
    if is_finished:
        fields |= {36: visit.disposition and _DISPOSITIONS[visit.disposition], 45: _format_time(visit.end)}
    return _format_segment("PV1", fields)


def format_pv2(reason: Term) -> str:
    return f"PV2|||{_format_term(reason)}"


def format_diagnoses(terms: Iterable[Term], recorded_at: Timestamp) -> list[str]:
    """Format a DG1 for each of `terms`, as a final diagnosis."""
    return [
        _format_segment("DG1", {1: str(set_id), 3: _format_term(term), 6: "F", 19: _format_time(recorded_at)})
        for set_id, term in enumerate(terms, 1)
    ]


def format_pr1(set_id: int, id_: str, term: Term, performed_at: Timestamp) -> str:
    return _format_segment(
        "PR1",
        {
            1: str(set_id),
            3: _format_term(term),
            5: _format_time(performed_at),
            19: f"{id_.upper()}^{AUTHORITY}",
        },
    )


def format_booking(trajectory: Trajectory, visit: SimulatedEncounter) -> list[str]:
    """Format the SCH, RGS, AIS and AIP of the appointment for `visit`."""
    start, end = _format_time(visit.start), _format_time(visit.end)
    return [
        _format_segment(
            "SCH",
            {2: f"{visit.id.upper()}-A^{AUTHORITY}", 6: "FOLLOWUP", 11: f"^^^{start}^{end}", 25: "Booked"},
        ),
        "RGS|1",
        f"AIS|1||{_format_term(trajectory.person.service)}|{start}",
        f"AIP|1||{_format_clinician(trajectory, visit)}",
    ]


def format_panel(panel: PanelRecord) -> list[str]:
    """Format the OBR and the OBX segments of `panel`."""
    status, taken_at = "C" if panel.is_correction else "F", _format_time(panel.taken_at)
    request_fields = {
        1: "1",
        3: f"{panel.id.upper()}^{AUTHORITY}",
        4: _PANEL_CODES[panel.category],
        7: taken_at,
        22: _format_time(panel.sent),
        25: status,
    }
    values = (value for result in panel.results.values() for value in _format_result(result))
    return [
        _format_segment("OBR", request_fields),
        *(f"OBX|{set_id}|{value}|||||{status}|||{taken_at}" for set_id, value in enumerate(values, 1)),
    ]


def _format_result(result: Result) -> Iterator[str]:
    """Yield OBX-2 to OBX-6 for each value of `result`."""
    match result:
        case SimulatedMeasurement(analyte, value):
            yield f"NM|{analyte.loinc}^{analyte.name}^LN||{value:.{analyte.digits}f}|{analyte.unit}^^UCUM"
        case BloodPressure(systolic, diastolic):
            yield from _format_result(SimulatedMeasurement(SYSTOLIC, systolic))
            yield from _format_result(SimulatedMeasurement(DIASTOLIC, diastolic))
        case CodedResult(question, answer):
            yield f"CWE|{_format_term(question)}||{_format_term(answer)}|"
