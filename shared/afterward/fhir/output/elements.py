"""Builders for the FHIR elements that the output resources share."""

from typing import Any

from fhir.resources.R4B.resource import Resource

from afterward.ids import derive_id
from afterward.policy.entities import Assessment, Task
from afterward.timestamps import Timestamp, to_iso

type Json = dict[str, Any]

HL7_SYSTEM_PREFIX = "http://terminology.hl7.org/CodeSystem/"
AFTERWARD_SYSTEM_PREFIX = "urn:afterward:"
"""The prefix of Afterward's own code and identifier systems."""


def build_resource(model: type[Resource], check: bool = True, /, **elements: Any) -> Json:
    """Return a resource of the type of `model`, with the non-empty `elements`.

    If `check` is true, `model` validates it. The classes are R4B's, but only elements that R4 also has are
    used.
    """
    resource = {"resourceType": model.get_resource_type(), **build_element(**elements)}
    if check:
        model.model_validate(resource)
    return resource


def build_element(**elements: Any) -> Json:
    """Return `elements` without the null and empty values, which FHIR forbids.

    Write a Python keyword such as `for` with a trailing `_`.
    """
    return {name.rstrip("_"): value for name, value in elements.items() if value or value == 0}


def sanitize_text(text: str | None) -> str | None:
    """Return `text` stripped, with spaces in place of the control characters that FHIR forbids."""
    if text and not text.isprintable():
        text = "".join(character if character.isprintable() else " " for character in text)
    return text and text.strip()


def build_concept(system: str, code: str, text: str | None = None) -> Json:
    """Return a CodeableConcept with one coding and an optional `text`."""
    return build_element(coding=[{"system": system, "code": code}], text=text)


def build_text_concept(text: str | None) -> Json:
    """Return a CodeableConcept with only `text`, or an empty dict if `text` is blank."""
    return build_element(text=sanitize_text(text))


def build_reference(kind: str, id_: str, display: str | None = None) -> Json:
    """Return a Reference to the resource `kind/id_`."""
    return build_element(reference=f"{kind}/{id_}", display=sanitize_text(display))


def build_identifiers(id_: str) -> list[Json]:
    """Return a resource's `identifier` list, with `id_` in Afterward's identifier system."""
    return [{"system": AFTERWARD_SYSTEM_PREFIX + "id", "value": id_}]


def build_period(start: Timestamp, end: Timestamp | None) -> Json:
    """Return a Period. An `end` before `start` is replaced by `start`."""
    return build_element(start=to_iso(start), end=None if end is None else to_iso(max(start, end)))


def derive_device_id(program: str, model: str) -> str:
    """Return the id of the FHIR Device that represents version `model` of `program`."""
    return derive_id("model", program, model)


def build_meta(record: Assessment | Task) -> Json:
    """Return `Resource.meta` with the version, modification time and security labels of `record`."""
    return build_element(
        versionId=str(record.version),
        lastUpdated=to_iso(record.modified),
        security=build_security_labels(record),
    )


def build_security_labels(record: Assessment | Task) -> list[Json]:
    """Return the labels of `record`: NOPAT for the conversation pathway, HTEST for a simulated patient."""
    labels = []
    if record.pathway == "conversation":
        labels.append({"system": HL7_SYSTEM_PREFIX + "v3-ActCode", "code": "NOPAT"})
    if record.simulated:
        labels.append({"system": HL7_SYSTEM_PREFIX + "v3-ActReason", "code": "HTEST"})
    return labels
