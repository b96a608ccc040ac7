"""Parsing DG1, PR1 and IN1 segments into updates of a visit's or a patient's lists."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from afterward.chart.facts import CoverageFact, DiagnosisFact, Fact, ListEntry, ListUpdateFact, TreatmentFact
from afterward.errors import InvalidRecordError
from afterward.fhir.conditions import parse_condition
from afterward.fhir.encounters import is_reason
from afterward.fhir.limits import MAX_LIST_LENGTH, MAX_TEXT_LENGTH
from afterward.fhir.patients import parse_coverage
from afterward.fhir.resources import (
    Coding,
    Concept,
    Condition,
    Coverage,
    ListedDiagnosis,
    NamedConcept,
    Period,
    Procedure,
    Reference,
)
from afterward.fhir.treatments import parse_therapy
from afterward.hl7v2.data_types import get_text, has_value, parse_concept
from afterward.hl7v2.header import Header
from afterward.hl7v2.message import NULL, Segment, get_field
from afterward.terminology.systems import normalize_system

_SUBJECT = Reference("Patient/0")
"""Stands for the patient, whose key is set when the list is folded."""
_PCS_CODE_LENGTH = 7
_MAX_CODE_LENGTH = 64


def _make_entry(code: str, facts: list[Fact], is_reason: bool = False) -> ListEntry:
    (fact,) = facts
    assert isinstance(fact, DiagnosisFact | TreatmentFact | CoverageFact)
    fact.key = ""
    return ListEntry(code, code, fact, is_reason)


def _format_code(concept: Concept) -> str:
    """Return the first code of `concept` in a form that ignores case and periods, or ""."""
    return (
        (concept.coding[0].code or "").replace(".", "").upper()[:_MAX_CODE_LENGTH] if concept.coding else ""
    )


def _parse_diagnosis(dg1: Segment, header: Header) -> ListEntry:
    concept = parse_concept(get_field(dg1, 3), get_text(get_field(dg1, 2)))
    onset = header.convert_optional_time(get_field(dg1, 5), "DG1-5")
    facts = parse_condition(
        Condition(subject=_SUBJECT, code=concept, onset_date_time=onset), "", b"", header.context
    )
    listed = ListedDiagnosis(
        use=parse_concept(get_field(dg1, 6), "v2-0052"), rank=get_text(get_field(dg1, 15))
    )
    return _make_entry(_format_code(concept), facts, is_reason(listed, header.context))


def _parse_procedure(pr1: Segment, header: Header) -> ListEntry:
    codings = parse_concept(get_field(pr1, 3), get_text(get_field(pr1, 2))).coding
    # Senders also write ICD-10-PCS as I10.
    concept = Concept(
        tuple(
            Coding("icd-10-pcs", coding.code)
            if normalize_system(coding.system) == "icd-10" and len(coding.code or "") == _PCS_CODE_LENGTH
            else coding
            for coding in codings
        )
    )
    performed = header.convert_optional_time(get_field(pr1, 5), "PR1-5")
    procedure = Procedure(subject=_SUBJECT, code=concept, performed_date_time=performed)
    code = _format_code(concept)
    return _make_entry(code and f"{code}@{performed or ''}", parse_therapy(procedure, "", header.context))


def _parse_coverage(in1: Segment, header: Header) -> ListEntry:
    plan_type, company = get_field(in1, 15), get_text(get_field(in1, 4)) or get_text(get_field(in1, 3))
    payer = (get_text(plan_type, 2) or get_text(plan_type) or company or "")[:MAX_TEXT_LENGTH]
    coverage = Coverage(
        beneficiary=_SUBJECT,
        type=NamedConcept(text=payer if payer.isprintable() else None),
        period=Period(
            header.convert_optional_time(get_field(in1, 12), "IN1-12"),
            header.convert_optional_time(get_field(in1, 13), "IN1-13"),
        ),
    )
    return _make_entry(
        payer and f"{payer}@{coverage.period.start or ''}", parse_coverage(coverage, "", header.context)
    )


class _ListSegment(NamedTuple):
    """How the segments of one list are read. The numbers are of fields; 0 means that there is none."""

    resource_type: Literal["Condition", "Procedure", "Coverage"]
    parse: Callable[[Segment, Header], ListEntry]
    identifier_number: int = 0
    action_number: int = 0


LIST_SEGMENTS = {
    "DG1": _ListSegment("Condition", _parse_diagnosis, 20, 21),
    "PR1": _ListSegment("Procedure", _parse_procedure, 19, 20),
    "IN1": _ListSegment("Coverage", _parse_coverage),
}


def parse_list(segments: list[Segment], visit: str | None, patient_key: str, header: Header) -> list[Fact]:
    """Return the update that `segments`, which have one name, make to a list of `visit` or of the patient.

    Raises `InvalidRecordError` for too many segments.
    """
    name, context = segments[0][0], header.context
    resource_type, parse, identifier_number, action_number = LIST_SEGMENTS[name]
    if len(segments) > MAX_LIST_LENGTH:
        raise InvalidRecordError(f"the message has more than {MAX_LIST_LENGTH} {name} segments")
    entries, has_actions, is_cleared = [], False, False
    for segment in segments:
        action = (get_text(get_field(segment, action_number)) or "").upper() if action_number else ""
        identifier = get_text(get_field(segment, identifier_number)) if identifier_number else None
        has_actions = has_actions or bool(action)
        if not action and NULL in (get_field(segment, 1), get_field(segment, 3)):
            is_cleared = True
        elif has_value("".join(segment[2:])):
            context.stats.read[resource_type] += 1
            entry = parse(segment, header)
            if identifier:
                entry.identifier = f"#{identifier[:_MAX_CODE_LENGTH]}"
            if action == "D":
                entry.fact = None
            if entry.code or (identifier and action == "D"):
                entries.append(entry)
    if not (entries or is_cleared):
        return []
    if resource_type == "Coverage":
        resource, is_snapshot = patient_key, True
    else:
        is_complete = bool(visit) and not has_actions and context.site.hl7v2.list_mode == "snapshot"
        resource, is_snapshot = visit or patient_key, is_complete or is_cleared
    return [
        ListUpdateFact(
            resource, patient_key, header.sent, None, 0.0, header.compute_digest(),
            resource_type, tuple(entries), is_snapshot, header.message_type == "BAR",
        )
    ]  # fmt: skip
