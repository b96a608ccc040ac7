"""Structs for the FHIR R4 elements that the parser uses. No other element is decoded or stored."""

from typing import Any

from msgspec import Raw, Struct, field

_ABSENT = Raw()


class Element(Struct, frozen=True, gc=False, rename="camel"):
    """Base of all the structs. They are frozen, so that they can be cache keys."""


class Coding(Element, frozen=True):
    system: str | None = None
    code: str | None = None


class Concept(Element, frozen=True):
    coding: tuple[Coding, ...] = ()


class NamedCoding(Element, frozen=True):
    system: str | None = None
    code: str | None = None
    display: str | None = None


class NamedConcept(Element, frozen=True):
    coding: tuple[NamedCoding, ...] = ()
    text: str | None = None


NO_CONCEPT = Concept()


class Period(Element, frozen=True):
    start: str | None = None
    end: str | None = None


NO_PERIOD = Period()


class Identifier(Element, frozen=True):
    system: str | None = None
    value: str | None = None
    use: str | None = None
    type: Concept = NO_CONCEPT

    def is_of_type(self, code: str) -> bool:
        """Return whether any coding of `Identifier.type` has `code`, such as `MR`."""
        return any(coding.code == code for coding in self.type.coding)


class Reference(Element, frozen=True):
    reference: str | None = None
    type: str | None = None
    identifier: Identifier | None = None
    display: str | None = None


class Quantity(Element, frozen=True):
    value: float | str | None = None
    comparator: str | None = None
    unit: str | None = None
    system: str | None = None
    code: str | None = None


class Range(Element, frozen=True):
    low: Quantity | None = None
    high: Quantity | None = None


class Extension(Element, frozen=True):
    url: str = ""
    value_string: str | None = None
    value_code: str | None = None
    value_date_time: str | None = None
    value_coding: NamedCoding | None = None
    value_codeable_concept: Concept = NO_CONCEPT
    extension: tuple[Extension, ...] = ()


class Meta(Element, frozen=True):
    version_id: str | int | None = None
    last_updated: str | None = None


class LabeledMeta(Meta, frozen=True):
    security: tuple[Coding, ...] = ()


class Contained(Element, frozen=True):
    """The elements that identify a contained resource, before it is fully decoded."""

    resource_type: str = ""
    id: str | None = None
    code: Raw = _ABSENT
    identifier: Raw = _ABSENT


class Resource(Element, frozen=True, tag_field="resourceType"):
    id: str | None = None
    meta: Meta | None = None


class SubjectResource(Resource, frozen=True):
    subject: Reference | None = None
    contained: tuple[Contained, ...] = ()


class HumanName(Element, frozen=True):
    use: str | None = None
    text: str | None = None
    family: str | None = None
    given: tuple[str, ...] = ()


class ContactPoint(Element, frozen=True):
    system: str | None = None
    value: str | None = None
    use: str | None = None
    rank: int | str = 99
    period: Period = NO_PERIOD


class PatientLink(Element, frozen=True):
    other: Reference | None = None
    type: str | None = None


class Patient(Resource, frozen=True):
    contained: tuple[Contained, ...] = ()
    meta: LabeledMeta | None = None
    identifier: tuple[Identifier, ...] = ()
    name: tuple[HumanName, ...] = ()
    telecom: tuple[ContactPoint, ...] = ()
    gender: str | None = None
    birth_date: str | None = None
    deceased_boolean: bool = False
    deceased_date_time: str | None = None
    general_practitioner: tuple[Reference, ...] = ()
    link: tuple[PatientLink, ...] = ()
    extension: tuple[Extension, ...] = ()


class LinkageItem(Element, frozen=True):
    type: str | None = None
    resource: Reference | None = None


class Linkage(Resource, frozen=True):
    active: bool = True
    item: tuple[LinkageItem, ...] = ()


class ClassHistory(Element, frozen=True):
    class_: Coding = field(default=Coding(), name="class")
    period: Period = NO_PERIOD


class ExtendedConcept(NamedConcept, frozen=True):
    extension: tuple[Extension, ...] = ()


class Hospitalization(Element, frozen=True):
    extension: tuple[Extension, ...] = ()
    admit_source: ExtendedConcept = ExtendedConcept()
    discharge_disposition: ExtendedConcept = ExtendedConcept()
    destination: Reference | None = None


class Participant(Element, frozen=True):
    type: tuple[Concept, ...] = ()
    individual: Reference | None = None


class ListedDiagnosis(Element, frozen=True):
    condition: Reference | tuple[Any, ...] = ()
    use: Concept | tuple[Any, ...] = NO_CONCEPT
    rank: int | str | None = None


class Encounter(SubjectResource, frozen=True):
    identifier: tuple[Identifier, ...] = ()
    status: str | None = None
    class_: Coding | tuple[Any, ...] = field(default=Coding(), name="class")
    """A list means that the resource is FHIR R5."""
    class_history: tuple[ClassHistory, ...] = ()
    type: tuple[Concept, ...] = ()
    service_type: Concept | tuple[Any, ...] = NO_CONCEPT
    priority: ExtendedConcept = ExtendedConcept()
    extension: tuple[Extension, ...] = ()
    period: Period = NO_PERIOD
    reason_code: tuple[Concept, ...] = ()
    reason_reference: tuple[Reference, ...] = ()
    diagnosis: tuple[ListedDiagnosis, ...] = ()
    hospitalization: Hospitalization = Hospitalization()
    participant: tuple[Participant, ...] = ()
    service_provider: Reference | None = None
    part_of: Reference | None = None
    actual_period: Raw = _ABSENT
    admission: Raw = _ABSENT


class Condition(SubjectResource, frozen=True):
    verification_status: Concept = NO_CONCEPT
    code: Concept = NO_CONCEPT
    encounter: Reference | None = None
    recorded_date: str | None = None
    onset_date_time: str | None = None
    onset_period: Period = NO_PERIOD
    abatement_date_time: str | None = None
    abatement_period: Period = NO_PERIOD
    onset_age: Quantity | None = None
    onset_range: Range | None = None
    abatement_age: Quantity | None = None
    abatement_range: Range | None = None
    extension: tuple[Extension, ...] = ()


class ObservationComponent(Element, frozen=True):
    """The code and value elements, which an Observation shares with its components."""

    code: Concept = NO_CONCEPT
    value_quantity: Quantity | None = None
    value_string: str | None = None
    value_integer: int | None = None
    value_boolean: bool | None = None
    value_range: Raw = _ABSENT
    value_codeable_concept: NamedConcept | None = None
    reference_range: Raw = _ABSENT


class ResultIdentifier(Element, frozen=True):
    value: str | None = None


class Observation(ObservationComponent, frozen=True, tag_field="resourceType"):
    id: str | None = None
    meta: Meta | None = None
    subject: Reference | None = None
    contained: tuple[Contained, ...] = ()
    identifier: tuple[ResultIdentifier, ...] = ()
    status: str | None = None
    effective_date_time: str | None = None
    effective_instant: str | None = None
    effective_period: Period = NO_PERIOD
    issued: str | None = None
    component: tuple[ObservationComponent, ...] = ()
    focus: tuple[Reference, ...] = ()
    body_site: Raw = _ABSENT


class DiagnosticReport(SubjectResource, frozen=True):
    """A report, which is parsed only for the Observations that it contains."""

    status: str | None = None


class Therapy(SubjectResource, frozen=True):
    """The elements that Procedure, MedicationRequest and MedicationAdministration share."""

    status: str | None = None
    reason_code: tuple[Concept, ...] = ()
    extension: tuple[Extension, ...] = ()


class Procedure(Therapy, frozen=True):
    code: Concept = NO_CONCEPT
    encounter: Reference | None = None
    performed_date_time: str | None = None
    performed_period: Period = NO_PERIOD
    occurrence_date_time: Raw = _ABSENT
    occurrence_period: Raw = _ABSENT


class DrugTherapy(Therapy, frozen=True):
    medication_codeable_concept: NamedConcept | None = None
    medication_reference: Reference | None = None
    medication: Raw = _ABSENT


class MedicationRequest(DrugTherapy, frozen=True):
    intent: str | None = None
    do_not_perform: bool = False
    encounter: Reference | None = None
    authored_on: str | None = None


class MedicationAdministration(DrugTherapy, frozen=True):
    context: Reference | None = None
    effective_date_time: str | None = None
    effective_period: Period = NO_PERIOD


class Ingredient(Element, frozen=True):
    item_codeable_concept: NamedConcept = NamedConcept()


class Medication(Resource, frozen=True):
    status: str | None = None
    code: NamedConcept = NamedConcept()
    ingredient: tuple[Ingredient, ...] = ()


class Coverage(Resource, frozen=True):
    status: str | None = None
    beneficiary: Reference | None = None
    type: NamedConcept = NamedConcept()
    payor: tuple[Reference, ...] = ()
    period: Period = NO_PERIOD
    insurer: Raw = _ABSENT


SupportedResource = (
    Observation | Encounter | Condition | Patient | Linkage | Procedure
    | MedicationRequest | MedicationAdministration | Medication | Coverage | DiagnosticReport
)  # fmt: skip
