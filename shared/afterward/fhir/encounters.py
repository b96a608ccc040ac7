"""Parsing Encounters: their kind, period, priority and discharge disposition."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from afterward.chart.facts import UNGROUPED, EncounterFact, EncounterState, Fact, SentCodes, Tombstone
from afterward.chart.storage_keys import make_identifier_key
from afterward.chart.visit_updates import EARLY_END, NO_START, is_early_end
from afterward.domain_types import EncounterKind, Priority
from afterward.errors import InvalidRecordError
from afterward.events import Disposition
from afterward.fhir import references
from afterward.fhir.context import ParseContext, format_first_code, resolve_codings
from afterward.fhir.datetimes import is_imprecise
from afterward.fhir.decoding import make_r5_error
from afterward.fhir.extensions import find_concepts
from afterward.fhir.resources import (
    Coding,
    Concept,
    Encounter,
    Extension,
    ListedDiagnosis,
    NamedCoding,
    NamedConcept,
    Reference,
)

_STATES_BY_STATUS: dict[str | None, EncounterState] = {
    "arrived": "open",
    "triaged": "open",
    "in-progress": "open",
    "onleave": "open",
    "finished": "finished",
    "unknown": "unknown",
    None: "unknown",
}
_NOT_STARTED_STATUSES = ("planned", "cancelled", "entered-in-error")
_R5_STATUSES = ("discharged", "completed", "discontinued", "on-hold")
_PRIORITIES_BY_URGENCY: tuple[Priority, ...] = ("urgent", "elective", "routine")
_DISPOSITION_PRECEDENCE: dict[Disposition, int] = {"died": 0, "hospice": 1, "acute-transfer": 2, "other": 4}
_MAX_DISPOSITION_LENGTH = 64


def parse_encounter(
    encounter: Encounter, resource: str, digest: bytes, is_backfill: bool, context: ParseContext
) -> list[Fact]:
    """Return an `EncounterFact`, or a tombstone if `encounter` has not begun or is not a patient's.

    `resource` is its `Type/id` and `digest` the hash of its JSON. Raises `InvalidRecordError` for R5, an
    invalid status or a period without a day.
    """
    class_, service = encounter.class_, encounter.service_type
    if not isinstance(class_, Coding) or not isinstance(service, Concept):
        raise make_r5_error("Encounter.class or serviceType is a list")
    if encounter.actual_period or encounter.admission:
        raise make_r5_error("Encounter.actualPeriod or admission")
    if encounter.status in _R5_STATUSES:
        raise make_r5_error(f"Encounter.status {encounter.status}")
    # An account number spans several visits.
    identifier_keys = tuple(
        make_identifier_key(identifier.system, identifier.value)
        for identifier in encounter.identifier
        if identifier.value and not identifier.is_of_type("AN")
    )
    if encounter.status == "cancelled" and identifier_keys and encounter.subject:
        # It may cancel a visit that was sent under another id.
        patient_key = context.resolve_subject(encounter.subject, encounter.contained) or resource
        version_info = context.parse_version_info(encounter.meta)
        return [
            EncounterFact(
                resource,
                patient_key,
                *version_info,
                digest=digest,
                state="cancelled",
                identifiers=identifier_keys,
            )
        ]
    if encounter.status in _NOT_STARTED_STATUSES:
        return [context.build_tombstone(resource, encounter.meta)]
    if encounter.status not in _STATES_BY_STATUS:
        raise InvalidRecordError("Encounter.status is not one of R4's codes")

    key = context.resolve_subject(encounter.subject, encounter.contained)
    start = context.times.parse_range(encounter.period.start, "Encounter.period.start")
    end = context.times.parse_range(encounter.period.end, "Encounter.period.end")
    if not start:
        context.stats.dropped[NO_START] += 1
        if key:
            return [Tombstone(resource, key, *context.parse_version_info(encounter.meta), has_no_start=True)]
    if not (start and key):
        return [context.build_tombstone(resource, encounter.meta)]
    if is_imprecise(start) or (end and is_imprecise(end)):
        raise InvalidRecordError("Encounter.period gives only a month or a year, where the day is needed")

    types = [coding for concept in encounter.type for coding in concept.coding]
    rules = [
        rule
        for rule in context.site.encounters
        if rule.when.matches(
            [identifier.system for identifier in encounter.identifier],
            to_sent_codes([class_]),
            to_sent_codes(encounter.priority.coding),
            to_sent_codes([*types, *service.coding]),
        )
    ]
    hospitalization = encounter.hospitalization
    elements = (
        encounter,
        hospitalization,
        encounter.priority,
        hospitalization.admit_source,
        hospitalization.discharge_disposition,
    )
    extensions = [extension for element in elements for extension in element.extension]
    kind = next((rule.kind for rule in rules if rule.kind), None) or resolve_kind(
        class_, types, extensions, context
    )
    roles = resolve_codings([class_, *types], context.code_resolver.resolve_role)
    priority = next((rule.priority for rule in rules if rule.priority), None)
    early_end = None
    if end and is_early_end(start[0], end[1], kind):
        context.stats.dropped[EARLY_END] += 1
        early_end, end = end[1], None

    disposition, unmapped_disposition = resolve_disposition(
        [hospitalization.discharge_disposition, *find_concepts(extensions, "dispositions", context)],
        kind,
        context,
    )
    admit_sources = (hospitalization.admit_source, *find_concepts(extensions, "admit_sources", context))
    facility = references.get_reference_label(encounter.service_provider)
    clinician = _find_attending_clinician(encounter)
    clinician_url = references.split_url(clinician.reference or "") if clinician else None
    encounter_fact = EncounterFact(
        resource,
        key,
        *context.parse_version_info(encounter.meta),
        digest=digest,
        kind=kind,
        start=start[0],
        available_at=min(start[1], end[1]) if end else start[1],
        end=end[1] if end else None,
        state=_STATES_BY_STATUS[encounter.status],
        priority=priority or resolve_priority(encounter, types, extensions, kind, context),
        disposition=disposition,
        emergency_from=_find_emergency_start(encounter, start[0], context),
        from_emergency=any(
            context.code_resolver.is_from_emergency(coding.system, coding.code)
            for source in admit_sources
            for coding in source.coding
        ),
        services=resolve_service_groups(encounter, service, kind, context),
        reasons=resolve_reason_groups(encounter, context),
        reason_resources=(
            *(
                reason
                for reference in encounter.reason_reference
                if (reason := context.resolve_reference(reference, "Condition"))
            ),
            *_iter_condition_keys(
                (entry for entry in encounter.diagnosis if is_reason(entry, context)), context
            ),
        ),
        part_of=context.resolve_reference(encounter.part_of, "Encounter"),
        # A department's record has the number of the whole stay.
        identifiers=() if "department" in roles else identifier_keys,
        facility=facility if facility and references.is_storable(facility) else None,
        destination=hospitalization.destination.display if hospitalization.destination else None,
        clinician="/".join(clinician_url[1:]) if clinician_url else None,
        clinician_name=clinician.display if clinician else None,
        is_backfill=is_backfill,
        early_end=early_end,
        listed=tuple(_iter_condition_keys(encounter.diagnosis, context)),
        unmapped_disposition=unmapped_disposition,
        non_residential="non-residential" in roles,
        unmapped_class=format_first_code([class_, *types]) if kind == "unknown" else None,
    )
    return [encounter_fact]


def to_sent_codes(codings: Iterable[Coding | NamedCoding]) -> SentCodes:
    return tuple((coding.system, coding.code) for coding in codings)


def resolve_kind(
    class_: Coding, types: list[Coding], extensions: list[Extension], context: ParseContext
) -> EncounterKind:
    """Return the kind of the first recognized code in `extensions`, `class_` and `types`, or `unknown`."""
    # Epic keeps the patient class in `type`.
    extension_codings = (
        coding for concept in find_concepts(extensions, "classes", context) for coding in concept.coding
    )
    kinds = resolve_codings(
        [*extension_codings, class_, *types], context.code_resolver.resolve_encounter_kind
    )
    if not kinds:
        context.count_unmapped("class", (class_,) if class_.code else tuple(types))
        return "unknown"
    return "inpatient" if kinds[0] == "observation" and context.site.observation_is_stay else kinds[0]


def resolve_priority(
    encounter: Encounter,
    types: list[Coding],
    extensions: list[Extension],
    kind: EncounterKind,
    context: ParseContext,
) -> Priority | None:
    """Return the most urgent priority in the encounter's priority, `extensions` and `types`, or None."""
    concepts = (encounter.priority, *find_concepts(extensions, "priorities", context))
    codings = tuple(coding for concept in concepts for coding in concept.coding)
    priorities = resolve_codings([*codings, *types], context.code_resolver.resolve_priority)
    if not priorities and codings and kind == "inpatient":
        context.count_unmapped("priority", codings)
    return next((priority for priority in _PRIORITIES_BY_URGENCY if priority in priorities), None)


def resolve_disposition(
    concepts: list[NamedConcept], kind: EncounterKind, context: ParseContext
) -> tuple[Disposition | None, str | None]:
    """Return `(disposition, None)`, or `(None, label)` for an unmapped inpatient disposition.

    `label` is the first unmapped concept as it was sent. Of several dispositions, `_DISPOSITION_PRECEDENCE`
    selects one.
    """
    dispositions: list[Disposition] = []
    unmapped_label = None
    for concept in concepts:
        codings = tuple(coding for coding in concept.coding if coding.code)
        text = concept.text or next((coding.display for coding in concept.coding if coding.display), None)
        effective_codings = codings or ((NamedCoding(code=text),) if text else ())
        mapped = resolve_codings(effective_codings, context.code_resolver.resolve_disposition)
        dispositions += mapped
        if (
            mapped
            or kind != "inpatient"
            or all(context.code_resolver.is_ignored(c.system, c.code) for c in effective_codings)
        ):
            continue
        if codings:
            context.count_unmapped("disposition", codings)
        else:
            context.stats.dropped["dispositions sent only as text, which may hide a death or a transfer"] += 1
        label = (
            f"{effective_codings[0].code} ({text})"
            if text and text != effective_codings[0].code
            else effective_codings[0].code or ""
        )
        unmapped_label = unmapped_label or label[:_MAX_DISPOSITION_LENGTH]
    disposition = min(
        dispositions, key=lambda candidate: _DISPOSITION_PRECEDENCE.get(candidate, 3), default=None
    )
    if unmapped_label and disposition in (None, "other"):
        return None, unmapped_label
    return disposition, None


def _find_emergency_start(encounter: Encounter, start: float, context: ParseContext) -> float | None:
    """Return the earliest start of an emergency period in `classHistory`, or None. An undated one has
    `start`.
    """
    start_ranges = [
        context.times.parse_range(entry.period.start, "Encounter.classHistory.period.start")
        for entry in encounter.class_history
        if context.code_resolver.resolve_encounter_kind(entry.class_.system, entry.class_.code) == "emergency"
    ]
    return min((start_range[0] if start_range else start for start_range in start_ranges), default=None)


def resolve_service_groups(
    encounter: Encounter, service: Concept, kind: EncounterKind, context: ParseContext
) -> tuple[str, ...]:
    """Return the sorted code groups of the encounter's service type and types.

    A type that is in no group, and is neither a priority nor an encounter kind, adds `UNGROUPED`.
    """
    lookup = context.code_resolver.resolve_groups
    groups = context.resolve_groups(
        service.coding, lookup, "service" if service.coding and kind == "outpatient" else None
    )
    for concept in encounter.type:
        type_groups = context.resolve_groups(concept.coding, lookup, None)
        is_priority_or_kind = any(
            context.code_resolver.resolve_priority(coding.system, coding.code)
            or context.code_resolver.resolve_encounter_kind(coding.system, coding.code)
            for coding in concept.coding
        )
        groups |= type_groups or (set() if is_priority_or_kind else {UNGROUPED})
    return tuple(sorted(groups))


def resolve_reason_groups(encounter: Encounter, context: ParseContext) -> tuple[str, ...]:
    """Return the sorted code groups of `Encounter.reasonCode`."""
    codings = tuple(coding for concept in encounter.reason_code for coding in concept.coding)
    return tuple(sorted(context.resolve_groups(codings, context.code_resolver.resolve_groups, None)))


def is_reason(entry: ListedDiagnosis, context: ParseContext) -> bool:
    """Return whether `entry` is the principal diagnosis, the admission diagnosis or the chief complaint."""
    roles = (
        resolve_codings(entry.use.coding, context.code_resolver.resolve_role)
        if isinstance(entry.use, Concept)
        else []
    )
    return "reason" in roles or (entry.rank in (1, "1") and "secondary-diagnosis" not in roles)


def _iter_condition_keys(entries: Iterable[ListedDiagnosis], context: ParseContext) -> Iterator[str]:
    """Yield the keys of the Conditions that `entries` of `Encounter.diagnosis` point to."""
    for entry in entries:
        # An invalid reference must not reject the whole Encounter.
        with suppress(InvalidRecordError):
            if isinstance(entry.condition, Reference) and (
                condition_key := context.resolve_reference(entry.condition, "Condition")
            ):
                yield condition_key


def _find_attending_clinician(encounter: Encounter) -> Reference | None:
    """Return the attender, else the primary performer, else a participant without a role, else None."""
    for roles in ({"ATND"}, {"PPRF"}, {None}):
        for participant in encounter.participant:
            codes = {coding.code for concept in participant.type for coding in concept.coding} or {None}
            if participant.individual and codes & roles:
                return participant.individual
    return None
