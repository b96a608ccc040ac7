"""Format FHIR R4 resources as JSON text.

Every value comes from the simulator's own tables, so none needs escaping.
"""

from functools import cache, lru_cache
from time import gmtime, strftime
from typing import NamedTuple

from afterward.timestamps import Timestamp
from afterward_simulator import codes
from afterward_simulator.analytes import DIASTOLIC, SYSTOLIC, SimulatedAnalyte
from afterward_simulator.codes import LOINC, THO, Term
from afterward_simulator.trajectories import SimulatedEncounter, Trajectory

TYPES = (
    "Organization",
    "Practitioner",
    "Patient",
    "Coverage",
    "Encounter",
    "Condition",
    "Observation",
    "Procedure",
    "MedicationRequest",
)
SOURCE = "urn:afterward:simulator"
_META_LABELS = f'"source":"{SOURCE}","security":[{{"system":"{THO}v3-ActReason","code":"HTEST"}}]'
_US_CORE_RACE = "http://hl7.org/fhir/us/core/StructureDefinition/us-core-race"
_INTENT = "http://hl7.org/fhir/us/mcode/StructureDefinition/mcode-procedure-intent"


class ResourceMessage(NamedTuple):
    """One version of a resource as JSON `text`, and the time at which it is sent."""

    sent: Timestamp
    type: str
    id: str
    text: str


@lru_cache(maxsize=256)
def _format_time(timestamp: Timestamp) -> str:
    return strftime("%Y-%m-%dT%H:%M:%SZ", gmtime(timestamp))


def _format_coding(system: str, code: str) -> str:
    return f'{{"system":"{system}","code":"{code}"}}'


def _format_hl7_concept(system: str, code: str) -> str:
    """Format a CodeableConcept for `code` in the HL7 terminology code system named `system`."""
    return f'{{"coding":[{_format_coding(THO + system, code)}]}}'


@cache
def _format_concept(term: Term) -> str:
    return f'{{"coding":[{_format_coding(term.system, term.code)}],"text":"{term.text}"}}'


def _build_message(type_: str, id_: str, sent_at: Timestamp, body: str, version: int = 1) -> ResourceMessage:
    """Wrap the JSON members `body` in a resource with its id and metadata."""
    meta = f'"meta":{{"versionId":"{version}","lastUpdated":"{_format_time(sent_at)}",{_META_LABELS}}}'
    return ResourceMessage(sent_at, type_, id_, f'{{"resourceType":"{type_}","id":"{id_}",{meta},{body}}}')


def format_references(trajectory: Trajectory, visit: SimulatedEncounter | None) -> str:
    """Format the `subject` member and, if `visit` is provided, the `encounter` member."""
    subject = f'"subject":{{"reference":"Patient/{trajectory.id}"}}'
    return f'{subject},"encounter":{{"reference":"Encounter/{visit.id}"}}' if visit else subject


def build_directory_resources(sent_at: Timestamp) -> list[ResourceMessage]:
    """Build the Organization and Practitioner resources that encounters refer to."""
    return [
        _build_message("Organization", f"sim-facility-{number}", sent_at, f'"name":"{name}"')
        for number, name in enumerate(codes.FACILITIES)
    ] + [
        _build_message("Practitioner", f"sim-clinician-{number}", sent_at, f'"name":[{{"text":"{name}"}}]')
        for number, name in enumerate(codes.CLINICIANS)
    ]


def build_patient(trajectory: Trajectory, *, dead: bool) -> ResourceMessage:
    """Build the Patient as first registered or, if `dead`, its second version with the time of death."""
    person = trajectory.person
    body = (
        f'"extension":[{{"url":"{_US_CORE_RACE}","extension":['
        f'{{"url":"ombCategory","valueCoding":{{"system":"{person.race.system}","code":"{person.race.code}",'
        f'"display":"{person.race.text}"}}}},{{"url":"text","valueString":"{person.race.text}"}}]}}],'
        f'"identifier":[{{"type":{_format_hl7_concept("v2-0203", "MR")},"system":"{SOURCE}:mrn",'
        f'"value":"{trajectory.id.upper()}"}}],'
        f'"name":[{{"use":"official","family":"{person.name[1]}","given":["{person.name[0]}"]}}],'
        f'"telecom":[{{"system":"phone","value":"{trajectory.phone}","use":"home"}}],'
        f'"gender":"{person.sex}","birthDate":"{trajectory.birth_date}"'
    )
    if not dead:
        return _build_message("Patient", trajectory.id, trajectory.first_seen, body)
    death = trajectory.course.death
    return _build_message(
        "Patient", trajectory.id, death, f'{body},"deceasedDateTime":"{_format_time(death)}"', version=2
    )


def build_coverage(trajectory: Trajectory) -> ResourceMessage:
    payer = trajectory.person.payer
    body = (
        f'"status":"active","type":{_format_concept(payer)},"beneficiary":{{"reference":"Patient/{trajectory.id}"}},'
        f'"payor":[{{"display":"{payer.text}"}}]'
    )
    return _build_message("Coverage", f"{trajectory.id}-v", trajectory.first_seen, body)


def build_encounter(trajectory: Trajectory, visit: SimulatedEncounter, *, finished: bool) -> ResourceMessage:
    """Build the in-progress version of the Encounter for `visit` or, if `finished`, its final version."""
    person = trajectory.person
    clinician = person.get_clinician_index(visit.facility)
    end = f',"end":"{_format_time(visit.end)}"' if finished else ""
    fields = [
        f'"status":"{"finished" if finished else "in-progress"}"',
        f'"class":{_format_coding(THO + "v3-ActCode", visit.kind)}',
        format_references(trajectory, None),
        f'"participant":[{{"type":[{_format_hl7_concept("v3-ParticipationType", "ATND")}],'
        '"individual":{"reference":'
        f'"Practitioner/sim-clinician-{clinician}","display":"{codes.CLINICIANS[clinician]}"}}}}]',
        f'"period":{{"start":"{_format_time(visit.start)}"{end}}}',
        f'"serviceProvider":{{"reference":"Organization/sim-facility-{visit.facility}",'
        f'"display":"{codes.FACILITIES[visit.facility]}"}}',
    ]
    if visit.part_of:
        fields.append(f'"partOf":{{"reference":"Encounter/{visit.part_of}"}}')
        fields.append('"location":[{"location":{"display":"Intensive care"}}]')
    elif visit.kind != "EMER":
        fields.append(f'"serviceType":{_format_concept(person.service)}')
    if visit.priority:
        fields.append(f'"priority":{_format_hl7_concept("v3-ActPriority", visit.priority)}')
    if visit.reason:
        fields.append(f'"reasonCode":[{_format_concept(visit.reason)}]')
    details = [f'"admitSource":{_format_hl7_concept("admit-source", visit.source)}'] if visit.source else []
    if finished and visit.disposition:
        details.append(
            f'"dischargeDisposition":{_format_hl7_concept("discharge-disposition", visit.disposition)}'
        )
    if details:
        fields.append(f'"hospitalization":{{{",".join(details)}}}')
    return _build_message(
        "Encounter", visit.id, visit.end if finished else visit.start, ",".join(fields), 1 + finished
    )


def build_condition(
    id_: str, references: str, term: Term, recorded_at: Timestamp, *, is_chronic: bool
) -> ResourceMessage:
    """Build a Condition: a problem-list item if chronic, otherwise an encounter diagnosis."""
    category = "problem-list-item" if is_chronic else "encounter-diagnosis"
    body = (
        f'"clinicalStatus":{_format_hl7_concept("condition-clinical", "active")},'
        f'"verificationStatus":{_format_hl7_concept("condition-ver-status", "confirmed")},'
        f'"category":[{_format_hl7_concept("condition-category", category)}],'
        f'"code":{_format_concept(term)},{references},'
        f'"recordedDate":"{_format_time(recorded_at)}"'
    )
    return _build_message("Condition", id_, recorded_at, body)


def build_procedure(
    id_: str, references: str, term: Term, performed_at: Timestamp, intent: Term | None = None
) -> ResourceMessage:
    body = f'"status":"completed","code":{_format_concept(term)},{references},'
    body += f'"performedDateTime":"{_format_time(performed_at)}"'
    if intent:
        body = f'"extension":[{{"url":"{_INTENT}","valueCodeableConcept":{_format_concept(intent)}}}],{body}'
    return _build_message("Procedure", id_, performed_at, body)


def build_medication_request(
    id_: str, references: str, drug: Term, authored_at: Timestamp
) -> ResourceMessage:
    body = (
        f'"status":"active","intent":"order","medicationCodeableConcept":{_format_concept(drug)},{references},'
        f'"authoredOn":"{_format_time(authored_at)}"'
    )
    return _build_message("MedicationRequest", id_, authored_at, body)


@cache
def _build_measurement_template(analyte: SimulatedAnalyte) -> str:
    """Return the `code` and `valueQuantity` members for `analyte`, with a %-placeholder for the value."""
    unit = analyte.unit.replace("%", "%%")
    return (
        f'"code":{_format_concept(Term(LOINC, analyte.loinc, analyte.name))},"valueQuantity":'
        f'{{"value":%.{analyte.digits}f,"unit":"{unit}","system":"http://unitsofmeasure.org","code":"{unit}"}}'
    )


def format_measurement(analyte: SimulatedAnalyte, value: float) -> str:
    """Format the `code` and `valueQuantity` members of an Observation."""
    return _build_measurement_template(analyte) % value


def format_blood_pressure(systolic: float, diastolic: float) -> str:
    """Format the `code` and `component` members of a blood pressure Observation."""
    code = _format_concept(Term(LOINC, "85354-9", "Blood pressure"))
    systolic_members = format_measurement(SYSTOLIC, systolic)
    diastolic_members = format_measurement(DIASTOLIC, diastolic)
    return f'"code":{code},"component":[{{{systolic_members}}},{{{diastolic_members}}}]'


def format_coded_result(question: Term, answer: Term) -> str:
    """Format the `code` and `valueCodeableConcept` members of an Observation."""
    return f'"code":{_format_concept(question)},"valueCodeableConcept":{_format_concept(answer)}'


def format_panel_fields(references: str, category: str, taken_at: Timestamp, issued_at: Timestamp) -> str:
    """Format the Observation members that all results of one panel share."""
    return (
        f'"category":[{_format_hl7_concept("observation-category", category)}],{references},'
        f'"effectiveDateTime":"{_format_time(taken_at)}","issued":"{_format_time(issued_at)}"'
    )


def build_observation(
    id_: str, panel_fields: str, content: str, sent_at: Timestamp, *, corrected: bool = False
) -> ResourceMessage:
    """Build an Observation from the JSON members `panel_fields` and `content`. A correction is version 2."""
    status = "corrected" if corrected else "final"
    return _build_message(
        "Observation", id_, sent_at, f'"status":"{status}",{panel_fields},{content}', 1 + corrected
    )
