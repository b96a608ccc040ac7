"""The Device, Provenance, Patient and Observation resources that write-back sends with, or instead of,
results.
"""

from fhir.resources.R4B.device import Device
from fhir.resources.R4B.observation import Observation
from fhir.resources.R4B.patient import Patient
from fhir.resources.R4B.provenance import Provenance

from afterward.fhir.output.assessments import build_notes, format_rationale
from afterward.fhir.output.elements import (
    AFTERWARD_SYSTEM_PREFIX,
    HL7_SYSTEM_PREFIX,
    Json,
    build_concept,
    build_element,
    build_identifiers,
    build_reference,
    build_resource,
    build_security_labels,
    derive_device_id,
    sanitize_text,
)
from afterward.ids import derive_id
from afterward.policy.entities import Assessment, Task
from afterward.policy.formatting import TOO_LITTLE_DATA, format_outcome, get_program_title
from afterward.site_config.schema import Site
from afterward.site_config.writeback import ObservationCode
from afterward.timestamps import to_iso


def build_device_resource(assessment: Assessment) -> Json:
    """Return the Device that represents the model version that made `assessment`."""
    device_id = derive_device_id(assessment.program, assessment.model)
    return build_resource(
        Device,
        id=device_id,
        identifier=build_identifiers(device_id),
        deviceName=[{"name": f"Afterward: {get_program_title(assessment.program)}", "type": "model-name"}],
        type={"text": "Risk model"},
        version=[{"value": assessment.model}],
    )


def build_provenance_resource(record: Assessment | Task, source: Assessment) -> Json:
    """Return the Provenance of the current version of `record`.

    `source` is the assessment itself, or the one on which the task is based.
    """
    assessment = build_reference("RiskAssessment", source.id)
    is_task = isinstance(record, Task)
    return build_resource(
        Provenance,
        id=derive_id("provenance", record.id, str(record.version)),
        meta=build_element(security=build_security_labels(record)),
        target=(
            [build_reference("Task", record.id), build_reference("Flag", record.flag_id)]
            if isinstance(record, Task)
            else [assessment]
        ),
        recorded=to_iso(record.modified),
        activity=build_concept(
            HL7_SYSTEM_PREFIX + "v3-DataOperation", "CREATE" if record.version == 1 else "UPDATE"
        ),
        agent=[
            {
                "type": build_concept(
                    HL7_SYSTEM_PREFIX + "provenance-participant-type", "assembler" if is_task else "author"
                ),
                "who": build_reference("Device", derive_device_id(source.program, source.model)),
            }
        ],
        entity=[{"role": "source", "what": assessment}] if is_task else None,
    )


def build_patient_resource(patient: str, system: str | None, record_number: str | None) -> Json:
    """Return a minimal Patient, with identifiers only, for a dedicated server's resources to refer to."""
    identifiers = [{"system": AFTERWARD_SYSTEM_PREFIX + "patient", "value": patient}]
    if number := sanitize_text(record_number):
        identifiers.append(
            build_element(
                type=build_concept(HL7_SYSTEM_PREFIX + "v2-0203", "MR"),
                system=sanitize_text(system),
                value=number,
            )
        )
    return build_resource(Patient, id=derive_id("patient", patient), identifier=identifiers)


def build_observation_resource(assessment: Assessment, code: ObservationCode, site: Site) -> Json:
    """Return an Observation for the current version of `assessment`. It has no id, since the server
    assigns one.
    """
    value = absent_reason = text_value = None
    status: str = assessment.status
    if code.value_required and assessment.is_withdrawn:
        status, text_value = "corrected", "Withdrawn: disregard the earlier risk"
    elif code.value_required and not assessment.enough_data:
        text_value = TOO_LITTLE_DATA
    elif not assessment.enough_data:
        absent_reason = build_concept(HL7_SYSTEM_PREFIX + "data-absent-reason", "unknown", TOO_LITTLE_DATA)
    elif not assessment.is_withdrawn:
        percent = round(assessment.probability * 100, 1)
        value = {"value": percent, "unit": "%", "system": "http://unitsofmeasure.org", "code": "%"}
    return build_resource(
        Observation,
        meta=build_element(security=build_security_labels(assessment)),
        identifier=build_identifiers(f"{assessment.id}.{assessment.version}"),
        status=status,
        category=[build_concept(HL7_SYSTEM_PREFIX + "observation-category", code.category)],
        code=build_concept(code.system, code.code, f"Risk of {format_outcome(assessment.program)}"),
        subject=build_reference("Patient", assessment.patient),
        encounter=build_reference("Encounter", assessment.encounter),
        effectiveDateTime=to_iso(assessment.as_of),
        issued=to_iso(assessment.modified),
        valueQuantity=value,
        valueString=text_value,
        dataAbsentReason=absent_reason,
        note=None
        if assessment.is_withdrawn
        else [{"text": format_rationale(assessment)}, *build_notes(assessment, site)],
    )
