"""Parsing PV1 and PV2 segments into visit updates."""

from typing import Any, NamedTuple

from afterward.chart.facts import EncounterFact, SentCodes, VisitEvent, VisitUpdate
from afterward.chart.storage_keys import make_identifier_key
from afterward.domain_types import EncounterKind
from afterward.fhir import encounters
from afterward.fhir.context import ParseContext, format_first_code, resolve_codings
from afterward.fhir.limits import MAX_TEXT_LENGTH
from afterward.fhir.resources import Coding, Encounter, ExtendedConcept, NamedCoding, NamedConcept
from afterward.hl7v2.data_types import get_text, has_value, parse_concept
from afterward.hl7v2.header import Header
from afterward.hl7v2.identifiers import Number, parse_numbers
from afterward.hl7v2.message import Segment, get_field

_NUMBER_CHANGE_EVENTS = ("A35", "A41", "A42", "A49", "A50")
"""Merges and changes of an account number or a visit number."""

VISIT_EVENTS: dict[str, VisitEvent] = {
    **dict.fromkeys(("A01", "A04"), "admit"),
    **dict.fromkeys(("A05", "A14"), "plan"),
    **dict.fromkeys(("A06", "A07"), "change_class"),
    **dict.fromkeys(("A11", "A23"), "cancel"),
    **dict.fromkeys(("A02", "A08", "A12", "A16", "A25", "A44", "A45", "P01", "P05"), "update"),
    **dict.fromkeys(_NUMBER_CHANGE_EVENTS, "update"),
    "A03": "discharge",
    "A13": "cancel_discharge",
}

_EVENTS_WITHOUT_DISCHARGE = frozenset(("A02", "A05", "A06", "A07", "A12", "A14", "A16", "A25"))
"""Their PV1-36, PV1-37 and PV1-45 are plans, or left from an earlier class."""
_RENUMBERING_EVENTS = frozenset(("A06", "A07", *_NUMBER_CHANGE_EVENTS))
_IMPLIED_CLASSES = {"A01": "I", "A06": "I", "A07": "O"}
_PV1_LENGTH = 46
_MAX_CACHED_COUNT = 5000


class _CodedFields(NamedTuple):
    """The text of the fields whose values repeat across visits."""

    class_: str
    admission_type: str
    priority: str
    service: str
    patient_type: str
    admit_source: str
    disposition: str
    reason: str


class VisitParser:
    """Parses visits, caching the meaning of their coded fields and numbers."""

    def __init__(self, context: ParseContext) -> None:
        self._context = context
        self._resolved: dict[_CodedFields, tuple[dict[str, Any], dict[str, SentCodes]]] = {}
        self._numbers: dict[tuple[str, str, str], tuple[Number, tuple[str, ...]] | None] = {}

    def find_number(
        self, visit_field: str, account_field: str, prefix: str
    ) -> tuple[Number, tuple[str, ...]] | None:
        """Return the visit number, else the account number, with the visit's identifier keys, or None."""
        cache_key = visit_field, account_field, prefix
        if cache_key not in self._numbers:
            if len(self._numbers) > _MAX_CACHED_COUNT:
                self._numbers.clear()
            site, found = self._context.site, None
            if (numbers := parse_numbers(visit_field, "PV1-19", "VN", prefix, site)) or (
                numbers := parse_numbers(account_field, "PID-18", "AN", prefix, site)
            ):
                found = numbers[0], (make_identifier_key(numbers[0].system, numbers[0].value),)
            self._numbers[cache_key] = found
        return self._numbers[cache_key]

    def parse(
        self, segments: dict[str, list[Segment]], patient_key: str, header: Header, is_backfill: bool
    ) -> EncounterFact | None:
        """Return the update in the `segments` of one patient, by name, or None without a visit number."""
        pv1, pv2, mrg = (segments[name][0] if name in segments else [name] for name in ("PV1", "PV2", "MRG"))
        pv1 = pv1 + [""] * (_PV1_LENGTH - len(pv1))
        event, account = header.event, get_field(segments["PID"][0], 18)
        if not (found := self.find_number(pv1[19], account, header.prefix)):
            return None
        number, identifiers = found
        if event in _EVENTS_WITHOUT_DISCHARGE:
            pv1[36] = pv1[37] = pv1[45] = ""
        coded_values, codes = self._resolve_coded_fields(
            _CodedFields(
                pv1[2] or _IMPLIED_CLASSES.get(event, ""),
                pv1[4], get_field(pv2, 25), pv1[10], pv1[18], pv1[14], pv1[36], get_field(pv2, 3),
            )
        )  # fmt: skip
        times, earliest_end = _parse_times(pv1, header)
        values = coded_values | times | _parse_labels(pv1)
        values["identifiers"] = identifiers
        resource = f"Encounter/{number.id}"
        update = VisitUpdate(
            VISIT_EVENTS[event], _parse_event_time(header), tuple(values), codes, number.system
        )
        update.earliest_end = earliest_end
        if event in _RENUMBERING_EVENTS:
            prior_account = "" if has_value(pv1[19]) else get_field(mrg, 3)
            prior = self.find_number(get_field(mrg, 5), prior_account, header.prefix)
            if prior and prior[0].id != number.id:
                update.previous_resource = f"Encounter/{prior[0].id}"
        self._context.stats.read["Encounter"] += 1
        return EncounterFact(
            resource, patient_key, header.sent, None, 0.0, header.compute_digest(),
            is_backfill=is_backfill, update=update, **values,
        )  # fmt: skip

    def _resolve_coded_fields(self, fields: _CodedFields) -> tuple[dict[str, Any], dict[str, SentCodes]]:
        """Return `_resolve_codes(fields)`. A result is cached unless it counted an unmapped code."""
        if resolved := self._resolved.get(fields):
            return resolved
        count_before = self._context.unmapped_count
        resolved = _resolve_codes(fields, self._context)
        if self._context.unmapped_count == count_before and len(self._resolved) < _MAX_CACHED_COUNT:
            self._resolved[fields] = resolved
        return resolved


def _parse_codings(field: str, table: str) -> tuple[Coding, ...]:
    """Return the codes of `field`. A code that names no system, or a local one, is also read in `table`."""
    codings = parse_concept(field, table).coding
    return (*codings, Coding(table, codings[0].code)) if codings and codings[0].system != table else codings


def _name_codings(codings: tuple[Coding, ...]) -> tuple[NamedCoding, ...]:
    return tuple(NamedCoding(coding.system, coding.code) for coding in codings)


def _resolve_codes(
    fields: _CodedFields, context: ParseContext
) -> tuple[dict[str, Any], dict[str, SentCodes]]:
    """Return the `EncounterFact` values that `fields` set, and their codes for the site's encounter rules."""
    resolver = context.code_resolver
    classes = _parse_codings(fields.class_, "v2-0004")
    priorities = _parse_codings(fields.admission_type, "v2-0007") + _parse_codings(fields.priority, "v2-0217")
    service = parse_concept(fields.service, "v2-0069")
    codes = {
        name: encounters.to_sent_codes(codings)
        for name, field, codings in (
            ("class", fields.class_, classes),
            ("priority", fields.admission_type + fields.priority, priorities),
            ("service", fields.service, service.coding),
            ("type", fields.patient_type, parse_concept(fields.patient_type, "v2-0018").coding),
        )
        if has_value(field)
    }
    if classes and classes[0].code == "U":  # unknown
        del codes["class"]
    encounter = Encounter(
        priority=ExtendedConcept(_name_codings(priorities)),
        reason_code=tuple(parse_concept(reason) for reason in fields.reason.split("~")[:20]),
    )
    values: dict[str, Any] = {}
    kind: EncounterKind = "inpatient"
    if "class" in codes:
        kind = encounters.resolve_kind(classes[0], list(classes[1:]), [], context) if classes else "unknown"
        values["kind"] = kind
        values["unmapped_class"] = format_first_code(classes) if kind == "unknown" else None
        values["non_residential"] = "non-residential" in resolve_codings(classes, resolver.resolve_role)
    if "priority" in codes:
        values["priority"] = encounters.resolve_priority(encounter, [], [], kind, context)
    if "service" in codes:
        values["services"] = encounters.resolve_service_groups(encounter, service, kind, context)
    if has_value(fields.reason):
        values["reasons"] = encounters.resolve_reason_groups(encounter, context)
    if has_value(fields.admit_source):
        sources = _parse_codings(fields.admit_source, "v2-0023")
        values["from_emergency"] = any(resolve_codings(sources, resolver.is_from_emergency))
    if has_value(fields.disposition):
        dispositions = _name_codings(_parse_codings(fields.disposition, "ub04-disposition"))
        concept = NamedConcept(dispositions, get_text(fields.disposition, 2))
        values["disposition"], values["unmapped_disposition"] = encounters.resolve_disposition(
            [concept], "inpatient" if kind == "unknown" else kind, context
        )
    return values, codes


def _parse_times(pv1: Segment, header: Header) -> tuple[dict[str, Any], float | None]:
    """Return the `EncounterFact` values that PV1-44 and PV1-45 set, and `VisitUpdate.earliest_end`."""
    values: dict[str, Any] = {}
    end = None
    if has_value(pv1[44]):
        values["start"], values["available_at"] = header.parse_day_or_time(pv1[44], "PV1-44") or (0.0, 0.0)
    if has_value(pv1[45]):
        end = header.parse_day_or_time(pv1[45], "PV1-45")
        values["end"] = end[1] if end else None
    return values, end[0] if end and end[0] < end[1] else None


def _parse_event_time(header: Header) -> float:
    """Return when the event occurred (EVN-6), else when it was recorded (EVN-2), else MSH-7."""
    evn = header.message.find_segment("EVN")
    for number, location in ((6, "EVN-6"), (2, "EVN-2")):
        if time_range := header.parse_day_or_time(get_field(evn, number), location):
            return min(time_range[1], header.sent)
    return header.sent


def _get_label(field: str, component: int = 1) -> str | None:
    """Return the printable characters of one component of `field`, up to the limit for a text, or None."""
    text = get_text(field, component)
    return (
        text
        and (text if text.isprintable() else "".join(filter(str.isprintable, text)))[: MAX_TEXT_LENGTH // 2]
    )


def _parse_labels(pv1: Segment) -> dict[str, Any]:
    """Return the facility, the attending clinician and the destination, if `pv1` sets them."""
    values: dict[str, Any] = {}
    if (facility := _get_label(pv1[3], 4) or _get_label(pv1[39])) or pv1[3] == '""':
        values["facility"] = facility
    if has_value(pv1[7]):
        clinician_id = _get_label(pv1[7])
        values["clinician"] = clinician_id and f"Practitioner/{clinician_id}"
        values["clinician_name"] = (
            " ".join(filter(None, (_get_label(pv1[7], 3), _get_label(pv1[7], 2)))) or None
        )
    if has_value(pv1[37]):
        values["destination"] = _get_label(pv1[37])
    return values
