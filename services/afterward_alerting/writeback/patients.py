"""Matches a patient to the FHIR server's Patient.

A risk in the wrong chart is worse than none, so nothing is written if the match is uncertain.
"""

from afterward.fhir.output.elements import AFTERWARD_SYSTEM_PREFIX, Json, build_element
from afterward.policy.entities import PatientRecord
from afterward.site_config.writeback import WritebackSettings
from afterward_alerting.writeback.fhir_repository import (
    FhirRepository,
    RecordNotReadyError,
    WriteRejectedError,
    format_search_token,
)
from afterward_alerting.writeback.supporting_resources import build_patient_resource

_MAX_SEARCH_PAGES = 10
"""A short or empty page may still link to a next page, which may contain a second match."""


def find_remote_patient_id(
    remote: FhirRepository, settings: WritebackSettings, patient: PatientRecord
) -> str:
    """Return the id of the server's Patient for `patient`, by the strategy in `settings.patients`.

    Raises `RecordNotReadyError` if there is no match yet, and `WriteRejectedError` if the match is ambiguous
    or has another record number.
    """
    system, number = settings.record_number_system or patient.record_system, patient.record_number
    if settings.patients == "create":
        resource = build_patient_resource(patient.id, system, number)
        remote.create_if_absent(resource)
        return str(resource["id"])
    if settings.patients == "identifier":
        return _search_by_record_number(remote, system, number)

    remote_patient = remote.read("Patient", patient.id).resource
    if remote_patient is None:
        raise RecordNotReadyError(
            "the server has no Patient with the feed's id: see the setting `writeback.patients`"
        )
    numbers = _get_record_numbers(remote_patient, system)
    if number and numbers and number not in numbers:
        raise WriteRejectedError("the server's Patient with the feed's id has another record number")
    return patient.id


def _search_by_record_number(remote: FhirRepository, system: str | None, number: str | None) -> str:
    """Return the id of the only Patient on the server that has the record number and is not replaced.

    Raises `RecordNotReadyError` if there is none, and `WriteRejectedError` if there are several.
    """
    if not (system and number):
        raise RecordNotReadyError("the feed gave no record number with a system by which to find the patient")
    matching_ids = {
        str(candidate["id"])
        for candidate in remote.search(
            "Patient", _MAX_SEARCH_PAGES, identifier=format_search_token(system, number)
        )
        if number in _get_record_numbers(candidate, system)
        and not any(link.get("type") == "replaced-by" for link in candidate.get("link", []))
    }
    if len(matching_ids) > 1:
        raise WriteRejectedError("several Patients on the server have the record number")
    if not matching_ids:
        raise RecordNotReadyError("no Patient on the server has the record number")
    return matching_ids.pop()


def _get_record_numbers(patient: Json, system: str | None) -> set[str]:
    """Return the values of the identifiers of the Patient resource `patient` in `system`."""
    identifiers = patient.get("identifier", [])
    return {
        identifier["value"].strip()
        for identifier in identifiers
        if identifier.get("system") == system and "value" in identifier
    }


def set_patient_reference(resource: Json, patient_id: str) -> Json:
    """Return a copy of `resource` whose `subject`, or `for` in a Task, refers to `Patient/patient_id`."""
    field_name = "for" if resource["resourceType"] == "Task" else "subject"
    return resource | {field_name: resource[field_name] | {"reference": f"Patient/{patient_id}"}}


def replace_feed_references(resource: Json) -> Json:
    """Return `resource` with logical references for its encounter, owner and basis, which the server may
    lack.
    """
    changed: Json = {
        name: _to_logical_reference(resource[name]) for name in ("encounter", "owner") if name in resource
    }
    if "basis" in resource:
        changed["basis"] = [_to_logical_reference(reference) for reference in resource["basis"]]
    return resource | changed


def _to_logical_reference(reference: Json) -> Json:
    """Convert a literal `reference` to a logical one, whose identifier is the feed's reference string."""
    if "reference" not in reference:
        return reference
    identifier = {"system": AFTERWARD_SYSTEM_PREFIX + "feed", "value": reference["reference"]}
    return build_element(identifier=identifier, display=reference.get("display"))
