"""Parsing Procedures and medication resources into treatments."""

from math import inf
from typing import Literal

from msgspec import json

from afterward.chart.facts import Fact, MedicationFact, TreatmentFact
from afterward.fhir import references
from afterward.fhir.context import ParseContext, resolve_codings
from afterward.fhir.decoding import decode_document, make_r5_error
from afterward.fhir.extensions import find_concepts
from afterward.fhir.resources import (
    Concept,
    DrugTherapy,
    Medication,
    MedicationAdministration,
    MedicationRequest,
    NamedConcept,
    Procedure,
    Therapy,
)
from afterward.timestamps import Timestamp

_NOT_PERFORMED_STATUSES = ("entered-in-error", "not-done", "preparation", "cancelled", "draft")
_NON_ORDER_INTENTS = ("proposal", "plan", "option")
_CONCEPT_DECODER = json.Decoder(NamedConcept)


def parse_therapy(
    therapy: Procedure | MedicationRequest | MedicationAdministration, resource: str, context: ParseContext
) -> list[Fact]:
    """Return a `TreatmentFact`, or a tombstone if `therapy` did not occur or is not a patient's.

    `resource` is its `Type/id`. Raises `InvalidRecordError` for R5.
    """
    kind: Literal["procedure", "order", "dose"]
    has_occurred = therapy.status not in _NOT_PERFORMED_STATUSES
    if isinstance(therapy, Procedure):
        if therapy.occurrence_date_time or therapy.occurrence_period:
            raise make_r5_error("Procedure.occurrence")
        kind, encounter, element = "procedure", therapy.encounter, "Procedure.performed"
        time_text = (
            therapy.performed_date_time or therapy.performed_period.start or therapy.performed_period.end
        )
    elif therapy.medication:
        raise make_r5_error("medication as a CodeableReference")
    elif isinstance(therapy, MedicationRequest):
        kind, encounter, element = "order", therapy.encounter, "MedicationRequest.authoredOn"
        time_text = therapy.authored_on
        has_occurred = (
            has_occurred and not therapy.do_not_perform and therapy.intent not in _NON_ORDER_INTENTS
        )
    else:
        kind, encounter, element = "dose", therapy.context, "MedicationAdministration.effective"
        time_text = therapy.effective_date_time or therapy.effective_period.start

    if not (has_occurred and (key := context.resolve_subject(therapy.subject, therapy.contained))):
        return [context.build_tombstone(resource, therapy.meta)]
    time_range = context.times.parse_range(time_text, element)
    treatment = TreatmentFact(
        resource,
        key,
        *context.parse_version_info(therapy.meta),
        kind=kind,
        start=time_range[0] if time_range else None,
        available_at=time_range[1] if time_range else None,
        encounter=context.resolve_reference(encounter, "Encounter"),
    )
    if isinstance(therapy, Procedure):
        groups = context.resolve_groups(
            therapy.code.coding, context.code_resolver.resolve_procedure_groups, "procedure"
        )
        treatment.groups = tuple(sorted(groups))
        if "dialysis" in groups:
            treatment.end = _parse_end_time(therapy, context)
    else:
        _set_drug_fields(therapy, treatment, context)
    treatment.palliative = "palliative_intent" in treatment.groups or _has_palliative_intent(therapy, context)
    return [treatment]


def _parse_end_time(procedure: Procedure, context: ParseContext) -> Timestamp | None:
    """Return the end time of `procedure`. Without one, return infinity if it is in progress, else None."""
    if time_range := context.times.parse_range(procedure.performed_period.end, "Procedure.performed"):
        return time_range[0]
    return inf if procedure.status == "in-progress" else None


def _has_palliative_intent(therapy: Therapy, context: ParseContext) -> bool:
    """Return whether an intent extension or a reason code of `therapy` denotes palliative intent."""
    intents = find_concepts(therapy.extension, "intents", context)
    concepts: list[Concept | NamedConcept] = [*intents, *therapy.reason_code]
    return any(
        "palliative_intent"
        in context.resolve_groups(concept.coding, context.code_resolver.resolve_procedure_groups, None)
        or "palliative-intent" in resolve_codings(concept.coding, context.code_resolver.resolve_role)
        for concept in concepts
    )


def _set_drug_fields(therapy: DrugTherapy, treatment: TreatmentFact, context: ParseContext) -> None:
    """Set the drug fields of `treatment` from the inline, contained or referenced medication of `therapy`."""
    concept, reference = therapy.medication_codeable_concept, therapy.medication_reference
    if not concept and reference:
        contained = references.find_contained(reference, therapy.contained)
        if contained and contained.code:
            concept = decode_document(_CONCEPT_DECODER, contained.code)
        elif (key := context.resolve_reference(reference, "Medication")) and key.startswith("Medication/"):
            treatment.medication = treatment.drug = key
        else:
            treatment.drug = reference.display
    if concept:
        treatment.groups, treatment.drug = _resolve_drug([concept], context)


def _resolve_drug(concepts: list[NamedConcept], context: ParseContext) -> tuple[tuple[str, ...], str | None]:
    """Return the sorted code groups of a drug's `concepts`, and its first code or else its text."""
    codings = tuple(coding for concept in concepts for coding in concept.coding)
    groups = context.resolve_groups(codings, context.code_resolver.resolve_drug_groups, "drug")
    return tuple(sorted(groups)), (codings[0].code if codings else concepts[0].text)


def parse_medication(medication: Medication, resource: str, context: ParseContext) -> list[Fact]:
    """Return a `MedicationFact`, or a tombstone if `medication` was entered in error."""
    if medication.status == "entered-in-error":
        return [context.build_tombstone(resource, medication.meta)]
    concepts = [medication.code, *(ingredient.item_codeable_concept for ingredient in medication.ingredient)]
    return [
        MedicationFact(
            resource,
            resource,
            *context.parse_version_info(medication.meta),
            *_resolve_drug(concepts, context),
        )
    ]
