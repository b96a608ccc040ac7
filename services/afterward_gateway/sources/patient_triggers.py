"""Finding the admissions, discharges and appointments in `fhir.events` that make a patient's fetch due."""

from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote

from msgspec import Struct, json

from afterward.chart.facts import PatientFact
from afterward.errors import InvalidRecordError
from afterward.fhir.bundles import Rejection, extract_resources
from afterward.fhir.context import ParseContext
from afterward.fhir.decoding import decode_document
from afterward.fhir.references import resolve_reference
from afterward.fhir.resources import Reference
from afterward.hl7v2.data_types import get_text
from afterward.hl7v2.document_parser import DocumentParser
from afterward.hl7v2.header import Header
from afterward.hl7v2.message import Hl7v2Message, decode_message
from afterward.hl7v2.splitting import is_hl7v2, split_messages
from afterward.site_config.schema import Site
from afterward.timestamps import Timestamp

_VISIT_EVENTS = frozenset(("A01", "A03", "A04", "A06", "A07", "A13"))
_UPDATE_EVENTS = frozenset(("A02", "A08"))
_BOOKING_EVENTS = frozenset(("S12", "S13", "S14"))
_APPOINTMENT_START_FIELDS = (("AIS", 4, 1), ("SCH", 11, 4), ("TQ1", 7, 1))
_WITHDRAWN_STATUSES = ("cancelled", "entered-in-error", "noshow")


class Trigger(Struct, frozen=True):
    """An event that makes the fetch of the patient with the storage key `key` due."""

    key: str
    is_fhir: bool = False
    """The id in `key` is a FHIR id, which may be read from the server."""
    identifier: tuple[str, str] | None = None
    """The system and value, if the event references its patient by identifier."""
    appointment_at: Timestamp | None = None
    is_update: bool = False
    """It only updates an inpatient visit, and so matters only if the patient has no scheduled fetch."""


class _Participant(Struct):
    actor: Reference | None = None


class _Period(Struct):
    start: str | None = None


class _Visit(Struct):
    """The fields of an Encounter or Appointment that give its patient and start."""

    status: str | None = None
    subject: Reference | None = None
    participant: tuple[_Participant, ...] = ()
    start: str | None = None
    period: _Period | None = None


_VISIT_DECODER = json.Decoder(_Visit)


class TriggerParser:
    """Finds the triggers in FHIR documents and HL7 v2 messages."""

    def __init__(self, site: Site) -> None:
        self._site, self._parser, self._context = site, DocumentParser(site), ParseContext(site)

    def parse(self, document: bytes) -> list[Trigger]:
        """Return the triggers in `document`. An invalid part has none: the feature service rejects it."""
        triggers: list[Trigger] = []
        if is_hl7v2(document):
            for message in split_messages(document):
                with suppress(InvalidRecordError):
                    triggers += self._iter_hl7v2_triggers(message)
        elif b'"Encounter"' in document or b'"Appointment"' in document:
            with suppress(InvalidRecordError):
                for part in extract_resources(document, self._site.base_urls):
                    if isinstance(part, Rejection) or part.deleted:
                        continue
                    if part.resource.startswith(("Encounter/", "Appointment/")):
                        with suppress(InvalidRecordError):
                            triggers += self._iter_fhir_triggers(decode_document(_VISIT_DECODER, part.body))
        return triggers

    def _iter_hl7v2_triggers(self, data: bytes) -> Iterator[Trigger]:
        """Yield a trigger for each patient of the message `data`, except test and simulated ones."""
        message = decode_message(data, self._site.hl7v2)
        message_type, _, event = message.get_field("MSH", 9).upper().replace("_", "^").partition("^")
        event = event[:3] or message.get_value("EVN", 1).upper()
        is_update = event in _UPDATE_EVENTS and message.get_value("PV1", 2) not in ("O", "R", "P")
        if not (is_update or event in _VISIT_EVENTS or event in _BOOKING_EVENTS):
            return
        appointment_at = self._parse_appointment_start(message, event) if message_type == "SIU" else None
        for fact in self._parser.parse(data):
            if isinstance(fact, PatientFact) and not fact.simulated:
                yield Trigger(fact.key, appointment_at=appointment_at, is_update=is_update)

    def _parse_appointment_start(self, message: Hl7v2Message, event: str) -> Timestamp | None:
        """Return the start of the appointment in the SIU `message`, or None if it has no valid one."""
        header = Header(message, "SIU", event, False, self._context)
        for name, number, component in _APPOINTMENT_START_FIELDS:
            with suppress(InvalidRecordError):
                text = get_text(message.get_field(name, number), component)
                if start := header.parse_day_or_time(text or "", f"{name}-{number}"):
                    return start[0]
        return None

    def _iter_fhir_triggers(self, visit: _Visit) -> Iterator[Trigger]:
        """Yield a trigger for each patient of `visit`, unless it was cancelled."""
        if visit.status in _WITHDRAWN_STATUSES:
            return
        start = None
        with suppress(InvalidRecordError):
            text = visit.start or (visit.period.start if visit.period else None)
            start = self._context.times.parse_range(text, "start")
        # A participant that has only an identifier may be a clinician.
        actors = (participant.actor for participant in visit.participant if participant.actor)
        for reference in (visit.subject, *(actor for actor in actors if actor.reference or actor.type)):
            if reference and (key := resolve_reference(reference, "Patient", self._site.base_urls)):
                yield Trigger(key, True, _get_identifier(reference), start[0] if start else None)


def _get_identifier(reference: Reference) -> tuple[str, str] | None:
    """Return the system and value of a logical or conditional `reference`, or None."""
    if reference.reference:
        system, _, value = unquote(reference.reference.partition("?identifier=")[2]).partition("|")
    elif reference.identifier:
        system, value = reference.identifier.system or "", reference.identifier.value or ""
    else:
        return None
    return (system, value) if system and value else None
