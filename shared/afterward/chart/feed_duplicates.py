"""Merging the ED visits and procedures that an HL7 v2 feed and a FHIR source both report.

Matching is one-to-one, so two records of the same feed are never merged.
"""

from collections import defaultdict, deque
from collections.abc import Container
from datetime import date, tzinfo

from msgspec.structs import replace

from afterward.chart.facts import EncounterFact, TreatmentFact
from afterward.chart.interval_index import IntervalIndex
from afterward.chart.storage_keys import HL7V2_PROCEDURE_PREFIXES
from afterward.timestamps import DAY, Timestamp, to_local_date


def merge_ed_visits(visits: list[EncounterFact], hl7v2_visits: Container[str]) -> list[EncounterFact]:
    """Return the ED `visits`, with each overlapping pair of a v2 and a FHIR visit replaced by its union.

    `hl7v2_visits` has the resources of the v2 visits. The pairs with the nearest starts are merged first.
    """
    from_hl7v2 = {visit.resource: visit for visit in visits if visit.resource in hl7v2_visits}
    if not from_hl7v2:
        return visits
    merged = {visit.resource: visit for visit in visits if visit.resource not in from_hl7v2}
    fhir_times = IntervalIndex(list(merged.values()), lambda visit: (visit.start, _get_assumed_end(visit)))
    pairs = sorted(
        (abs(visit.start - candidate.start), visit.resource, candidate.resource)
        for visit in from_hl7v2.values()
        for candidate in fhir_times.find_candidates(visit.start, _get_assumed_end(visit))
        if _has_overlap(visit, candidate)
    )
    matched: set[str] = set()
    for _, hl7v2_resource, fhir_resource in pairs:
        if hl7v2_resource in from_hl7v2 and fhir_resource not in matched:
            matched.add(fhir_resource)
            pair = merged[fhir_resource], from_hl7v2.pop(hl7v2_resource)
            merged[fhir_resource] = replace(
                pair[0],
                start=min(visit.start for visit in pair),
                available_at=min(visit.available_at for visit in pair),
                end=max((visit.end for visit in pair if visit.end is not None), default=None),
            )
    return sorted((merged | from_hl7v2).values(), key=lambda visit: (visit.start, visit.resource))


def _get_assumed_end(visit: EncounterFact) -> Timestamp:
    """Return the end of the ED `visit`, or 24 hours after its start if it has none."""
    return visit.start + DAY if visit.end is None else visit.end


def _has_overlap(first: EncounterFact, second: EncounterFact) -> bool:
    return first.start == second.start or (
        first.start < _get_assumed_end(second) and second.start < _get_assumed_end(first)
    )


def is_hl7v2_procedure(treatment: TreatmentFact) -> bool:
    return treatment.resource.startswith(HL7V2_PROCEDURE_PREFIXES)


def merge_procedures(treatments: list[TreatmentFact], zone: tzinfo) -> list[TreatmentFact]:
    """Return the sorted `treatments`, with each v2 procedure merged into its FHIR duplicate, if any.

    A duplicate has the same code groups and the same day in `zone`, since the feeds' code systems may differ.
    """
    unmatched: dict[tuple[date, tuple[str, ...]], deque[TreatmentFact]] = defaultdict(deque)
    for procedure in filter(is_hl7v2_procedure, treatments):
        unmatched[to_local_date(procedure.start or 0.0, zone), procedure.groups].append(procedure)
    if not unmatched:
        return treatments
    merged = []
    for treatment in treatments:
        if is_hl7v2_procedure(treatment):
            continue
        if treatment.kind == "procedure" and (
            duplicates := unmatched.get((to_local_date(treatment.start or 0.0, zone), treatment.groups))
        ):
            available_at = min(treatment.available_at or 0.0, duplicates.popleft().available_at or 0.0)
            treatment = replace(treatment, available_at=max(available_at, treatment.start or 0.0))
        merged.append(treatment)
    merged += (procedure for procedures in unmatched.values() for procedure in procedures)
    return sorted(merged, key=lambda treatment: treatment.start or 0.0)
