"""Building the FHIR Task and Flag of a task."""

import re

from fhir.resources.R4B.flag import Flag as FhirFlag
from fhir.resources.R4B.task import Task as FhirTask

from afterward.fhir.output.elements import (
    AFTERWARD_SYSTEM_PREFIX,
    HL7_SYSTEM_PREFIX,
    Json,
    build_concept,
    build_element,
    build_identifiers,
    build_meta,
    build_period,
    build_reference,
    build_resource,
    build_text_concept,
    sanitize_text,
)
from afterward.policy.entities import Task
from afterward.policy.formatting import (
    TOO_LITTLE_DATA,
    format_next_step,
    format_outcome,
    format_percent,
    get_step_title,
)
from afterward.timestamps import to_iso

USER_SYSTEM = AFTERWARD_SYSTEM_PREFIX + "user"

_OWNER_REFERENCE = re.compile(r"(Practitioner(Role)?|Organization|CareTeam|HealthcareService)/[\w.-]+")

_FLAG_TEXTS = {
    "transition": "Raised risk of readmission",
    "conversation": "Goals-of-care conversation suggested",
}


def build_task_resource(task: Task, *, check: bool = True) -> Json:
    """Return `task` as a FHIR Task. If `check` is true, it is validated against the FHIR schema."""
    outcome = format_outcome(task.program)
    reason_text = (
        f"Risk of {outcome}: {format_percent(task.risk)}."
        if task.enough_data
        else f"{TOO_LITTLE_DATA}, but what is known suggests a raised risk of {outcome}."
    )
    output = None
    if result := build_text_concept(task.outcome):
        output_type = build_concept(AFTERWARD_SYSTEM_PREFIX + "output", "outcome")
        output = [{"type": output_type, "valueCodeableConcept": result}]
    return build_resource(
        FhirTask,
        check,
        id=task.id,
        meta=build_meta(task),
        identifier=build_identifiers(task.id),
        status=task.status,
        statusReason=build_text_concept(task.reason),
        businessStatus=build_text_concept(task.business_status),
        intent="proposal",
        priority="routine",
        code=build_concept(AFTERWARD_SYSTEM_PREFIX + "step", task.step, get_step_title(task)),
        description=sanitize_text(format_next_step(task)),
        focus=build_reference("RiskAssessment", task.assessment),
        for_=build_reference("Patient", task.patient, task.name),
        encounter=build_reference("Encounter", task.encounter),
        authoredOn=to_iso(task.authored),
        lastModified=to_iso(task.modified),
        executionPeriod=None if task.closed is None else {"end": to_iso(task.closed)},
        requester={"display": "Afterward"},
        performerType=[
            build_concept(AFTERWARD_SYSTEM_PREFIX + "pathway", task.pathway, sanitize_text(task.team))
        ],
        owner=_build_owner_reference(task),
        reasonCode=build_concept(AFTERWARD_SYSTEM_PREFIX + "program", task.program, reason_text),
        restriction={"period": {"end": to_iso(task.due)}},
        output=output,
    )


def build_flag_resource(task: Task, *, check: bool = True) -> Json:
    """Return the FHIR Flag of `task`. If `check` is true, it is validated against the FHIR schema."""
    return build_resource(
        FhirFlag,
        check,
        id=task.flag_id,
        meta=build_meta(task),
        identifier=build_identifiers(task.flag_id),
        extension=[
            {
                "url": "http://hl7.org/fhir/StructureDefinition/flag-detail",
                "valueReference": build_reference("RiskAssessment", task.assessment),
            }
        ],
        status="active" if task.flag_ended is None else "inactive",
        category=[build_concept(HL7_SYSTEM_PREFIX + "flag-category", "clinical")],
        code=build_concept(AFTERWARD_SYSTEM_PREFIX + "pathway", task.pathway, _FLAG_TEXTS[task.pathway]),
        subject=build_reference("Patient", task.patient, task.name),
        period=build_period(task.authored, task.flag_ended),
        author={"display": "Afterward"},
    )


def _build_owner_reference(task: Task) -> Json | None:
    """Return `Task.owner`: the user who claimed `task`, else the treating clinician for a conversation."""
    if task.owner:
        return _build_person_reference(task.owner, task.owner_name)
    return (
        _build_person_reference(task.clinician, task.clinician_name)
        if task.pathway == "conversation"
        else None
    )


def _build_person_reference(person_id: str | None, name: str | None) -> Json:
    """Return a Reference to `person_id`: literal if it is a FHIR reference, else by user identifier."""
    if person_id and _OWNER_REFERENCE.fullmatch(person_id):
        return build_element(reference=person_id, display=sanitize_text(name))
    user = sanitize_text(person_id)
    return build_element(
        identifier=user and {"system": USER_SYSTEM, "value": user}, display=sanitize_text(name)
    )
