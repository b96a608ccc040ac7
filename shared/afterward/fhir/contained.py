"""Extracting contained Conditions and Observations as standalone resources."""

from collections.abc import Iterator

from msgspec import Raw, json

from afterward.chart.storage_keys import CONTAINED
from afterward.errors import InvalidRecordError
from afterward.fhir.decoding import RAW_FIELDS_DECODER, decode_document
from afterward.fhir.limits import MAX_LIST_LENGTH
from afterward.fhir.references import is_storable
from afterward.fhir.resources import Contained, Reference

_EFFECTIVE_ELEMENTS = ("effectiveDateTime", "effectiveInstant", "effectivePeriod")
_RAW_LIST_DECODER = json.Decoder(list[Raw])
_REFERENCE_DECODER: json.Decoder[Reference | None] = json.Decoder(Reference | None)
_NULL = Raw(b"null")


def has_clinical_content(contained: tuple[Contained, ...]) -> bool:
    """Return whether `contained` includes a Condition or an Observation."""
    return any(map(_is_clinical, contained))


def _is_clinical(resource: Contained) -> bool:
    return resource.resource_type in ("Condition", "Observation")


def split_contained(
    container: str, body: bytes, headers: tuple[Contained, ...]
) -> Iterator[tuple[str, bytes]]:
    """Yield the key and JSON of each Condition and Observation contained in `body`.

    `container` is the `Type/id` of `body`, and `headers` its decoded `contained` list. Each resource gets the
    container's `meta`, and inherits a missing subject, encounter or time.
    """
    if len(headers) > MAX_LIST_LENGTH:
        raise InvalidRecordError(
            f"it contains more than {MAX_LIST_LENGTH} resources: send them by themselves"
        )
    container_fields = _decode_fields(body)
    raw_resources = [
        raw_resource
        for raw_resource in decode_document(_RAW_LIST_DECODER, container_fields["contained"])
        if raw_resource != _NULL
    ]
    patients = [
        raw_resource
        for header, raw_resource in zip(headers, raw_resources, strict=True)
        if header.resource_type == "Patient"
    ]
    container_reference = {"reference": container}
    subject = container_reference if container.startswith("Patient/") else container_fields.get("subject")
    encounter = (
        container_reference if container.startswith("Encounter/") else container_fields.get("encounter")
    )
    for index, (header, raw_resource) in enumerate(zip(headers, raw_resources, strict=True)):
        if not _is_clinical(header):
            continue
        resource_fields = _decode_fields(raw_resource)
        fields: dict[str, object] = {
            **resource_fields,
            "meta": container_fields.get("meta"),
            "contained": patients[:1],
        }
        for name, default in (("subject", subject), ("encounter", encounter)):
            reference = decode_document(_REFERENCE_DECODER, resource_fields.get(name, _NULL))
            if reference is None or reference.reference == CONTAINED:
                fields[name] = default
        if header.resource_type == "Observation":
            inherited = (
                ("issued",)
                if any(name in resource_fields for name in _EFFECTIVE_ELEMENTS)
                else ("issued", *_EFFECTIVE_ELEMENTS)
            )
            fields = {name: container_fields[name] for name in inherited if name in container_fields} | fields
        local_id = header.id if header.id and is_storable(header.id) else index
        yield f"{container}{CONTAINED}{local_id}", json.encode(fields)


def _decode_fields(document: bytes | Raw) -> dict[str, Raw]:
    """Return the non-null top-level elements of `document` as raw JSON."""
    return {
        name: value for name, value in decode_document(RAW_FIELDS_DECODER, document).items() if value != _NULL
    }
