"""Parsing one HL7 v2 message into facts."""

import re
from functools import lru_cache

from msgspec.structs import replace

from afterward.chart.facts import Fact, PatientFact
from afterward.errors import InvalidRecordError
from afterward.fhir.context import ParseContext
from afterward.fhir.observations import ObservationParser
from afterward.hl7v2.header import Header
from afterward.hl7v2.lists import LIST_SEGMENTS, parse_list
from afterward.hl7v2.message import Hl7v2Message, Segment, decode_message, get_component, get_field
from afterward.hl7v2.patients import parse_merge, parse_pid
from afterward.hl7v2.results import parse_results
from afterward.hl7v2.visits import VISIT_EVENTS, VisitParser

MESSAGES = "HL7 v2 messages"
"""In `ParseStats.skipped`, the start of every name that counts messages."""

_MERGE_EVENTS = frozenset(("A18", "A30", "A34", "A36", "A39", "A40", "A47"))
_PERSON_EVENTS = frozenset(("A28", "A31"))
_USED_EVENTS = {
    "ADT": frozenset(event for event in VISIT_EVENTS if event[0] == "A") | _MERGE_EVENTS | _PERSON_EVENTS,
    "BAR": frozenset(("P01", "P05", "P12")),
    "ORU": frozenset(("R01", "R30", "R31", "R32", "")),
    "SIU": frozenset(("S12", "S13", "S14", "S15", "S16", "S17", "S26")),
}
_STAY_EVENTS = frozenset(("A01", "A03", "A06", "A07", "A11", "A13"))
"""Without a visit number these are rejected, since ignoring one could lose a task or leave a wrong one."""
_MESSAGE_CODE = re.compile(r"[A-Z0-9]{3}")
_MAX_CACHED_PATIENTS = 20_000
_MAX_CACHED_PID_LENGTH = 2000


class Hl7v2Parser:
    """Parses messages with the configuration, counters and caches of one `FhirParser`."""

    def __init__(self, context: ParseContext, observations: ObservationParser) -> None:
        self._context, self._observations = context, observations
        self._settings = context.site.hl7v2
        self._visits = VisitParser(context)
        self._patients: dict[tuple[str, str, str, bool], PatientFact] = {}

    def parse(self, data: bytes, is_backfill: bool) -> list[Fact]:
        """Return the facts of the message `data`. An unused one has none, and is counted as skipped.

        Raises `InvalidRecordError`, naming the segment and field, if it is invalid.
        """
        message = decode_message(data, self._settings)
        msh, stats = message.segments[0], self._context.stats
        message_type, event = _parse_message_type(get_field(msh, 9)[:64])
        if not event and message_type in ("ADT", "BAR"):
            message_type, event = _parse_message_type(f"{message_type}^{message.get_field('EVN', 1)[:64]}")
            if not event:
                raise InvalidRecordError("MSH-9 has no trigger event, such as A01")
        if event not in _USED_EVENTS.get(message_type, ()):
            stats.skipped[f"{MESSAGES} {message_type}^{event}".removesuffix("^")] += 1
            return []
        is_test = get_field(msh, 11).lstrip()[:1].upper() in ("T", "D")
        if is_test and self._settings.test_messages == "drop":
            stats.skipped[f"{MESSAGES} for training or debugging"] += 1
            return []
        header = Header(message, message_type, event, is_test, self._context)
        facts: list[Fact] = []
        for segments in _split_by_patient(message):
            facts += self._parse_patient_group(segments, header, is_backfill)
        return facts

    def _parse_patient_group(self, segments: list[Segment], header: Header, is_backfill: bool) -> list[Fact]:
        """Return the facts of `segments`: a PID, and those that follow it."""
        if header.message_type in ("ORU", "SIU"):
            patient = self._parse_patient(segments[0], "", header)
            if header.message_type == "SIU":  # An appointment is no visit until an ADT message registers it.
                return [patient]
            return [patient, *parse_results(segments, patient.key, header, self._observations)]

        segments_by_name: dict[str, list[Segment]] = {}
        for segment in segments:
            segments_by_name.setdefault(segment[0], []).append(segment)
        doctor_field = get_field(segments_by_name["PD1"][0], 4) if "PD1" in segments_by_name else ""
        patient = self._parse_patient(segments[0], doctor_field, header)
        facts: list[Fact] = [patient]
        if header.event in _MERGE_EVENTS:
            for mrg in segments_by_name.get("MRG", [["MRG"]]):
                facts += parse_merge(mrg, patient.key, header)
            return facts
        visit = self._parse_visit(segments_by_name, patient.key, header, is_backfill, facts)
        for name in LIST_SEGMENTS:
            if name in segments_by_name:
                facts += parse_list(segments_by_name[name], visit, patient.key, header)
        if "OBX" in segments_by_name:
            try:
                facts += parse_results(segments, patient.key, header, self._observations)
            except InvalidRecordError as error:  # Keep the event, which may be a discharge.
                self._context.stats.dropped[f"OBX segments in ADT or BAR that are unusable: {error}"] += 1
        return facts

    def _parse_visit(
        self,
        segments: dict[str, list[Segment]],
        patient_key: str,
        header: Header,
        is_backfill: bool,
        facts: list[Fact],
    ) -> str | None:
        """Append any visit update in `segments` to `facts`. Return the visit's resource, or None."""
        if header.event in _PERSON_EVENTS:
            return None
        if header.event not in VISIT_EVENTS:
            visit_field = get_field(segments["PV1"][0], 19) if "PV1" in segments else ""
            found = self._visits.find_number(visit_field, get_field(segments["PID"][0], 18), header.prefix)
            return found and f"Encounter/{found[0].id}"
        if visit := self._visits.parse(segments, patient_key, header, is_backfill):
            facts.append(visit)
            return visit.resource
        if header.event in _STAY_EVENTS:
            raise InvalidRecordError("PV1-19 has no visit number, and PID-18 no account number")
        self._context.stats.dropped["PV1 segments without a visit number (PV1-19 or PID-18)"] += 1
        return None

    def _parse_patient(self, pid: Segment, doctor_field: str, header: Header) -> PatientFact:
        """Return the update in `pid`.

        Outside ADT it is undated, unless it reports a death. It then only fills what ADT leaves empty, since
        a laboratory's copy may be stale, and a store keeps one copy however many messages repeat it.
        """
        cache_key = "|".join(pid), doctor_field, header.prefix, header.is_simulated
        if (patient := self._patients.get(cache_key)) is None:
            patient = parse_pid(pid, doctor_field, header)
            if len(self._patients) >= _MAX_CACHED_PATIENTS:
                self._patients.clear()
            # A time of death depends on the offset of MSH-7.
            if not patient.died and len(cache_key[0]) + len(doctor_field) <= _MAX_CACHED_PID_LENGTH:
                self._patients[cache_key] = patient
        self._context.stats.read["Patient"] += 1
        if header.message_type == "ADT" or patient.dead:
            return replace(patient, updated=header.sent, digest=header.compute_digest())
        return replace(patient)


@lru_cache(maxsize=1000)
def _parse_message_type(field: str) -> tuple[str, str]:
    """Return the message code and trigger event of MSH-9. Raises `InvalidRecordError` if it is malformed."""
    message_type, event = (get_component(field.replace("_", "^"), number).upper() for number in (1, 2))
    if not _MESSAGE_CODE.fullmatch(message_type) or (event and not _MESSAGE_CODE.fullmatch(event)):
        raise InvalidRecordError("MSH-9 is not a message type, such as ADT^A01")
    return message_type, event


def _split_by_patient(message: Hl7v2Message) -> list[list[Segment]]:
    """Return each PID of `message` with the segments after it. Raises `InvalidRecordError` without one."""
    groups: list[list[Segment]] = []
    for segment in message.segments:
        if segment[0] == "PID":
            groups.append([segment])
        elif groups:
            groups[-1].append(segment)
    if not groups:
        raise InvalidRecordError("PID-3 is missing: the message has no PID segment")
    return groups
