"""Parsing OBR and OBX segments into results. This is the hot path of HL7 v2."""

from functools import lru_cache

from afterward.chart.facts import Fact
from afterward.chart.storage_keys import HL7V2_RESULT_PREFIX, PATIENT_KEY_PREFIX
from afterward.errors import InvalidRecordError
from afterward.fhir.observations import ObservationParser
from afterward.fhir.resources import (
    NamedCoding,
    NamedConcept,
    Observation,
    Quantity,
    Reference,
    ResultIdentifier,
)
from afterward.hl7v2.data_types import get_text, parse_concept
from afterward.hl7v2.header import Header
from afterward.hl7v2.message import NULL, Segment, get_field
from afterward.ids import derive_id

_STATUSES = {
    **dict.fromkeys(("F", "U", "V"), "final"),
    **dict.fromkeys(("P", "R", "S"), "preliminary"),
    **dict.fromkeys(("C", "A", "B"), "corrected"),
    **dict.fromkeys(("D", "W"), "entered-in-error"),
    **dict.fromkeys(("I", "O", "N"), "registered"),
    "X": "cancelled",
    "": "unknown",
}
_WITHDRAWN_STATUSES = ("entered-in-error", "cancelled")
_CODED_TYPES = frozenset(("CE", "CWE", "CNE", "CF", "ID", "IS"))
_TEXT_TYPES = frozenset(("ST", "TX", "FT"))
_OBX_PADDING = [""] * 15
_MAX_NAME_LENGTH = 200


class _Order:
    """What an OBR segment, or its absence, says of the OBX segments that follow it."""

    __slots__ = ("collected", "identifiers", "issued", "number", "resource_prefix")

    def __init__(self, obr: Segment, patient_key: str, header: Header) -> None:
        self.number = get_text(get_field(obr, 3)) or get_text(get_field(obr, 2))
        self.collected = header.convert_time(get_field(obr, 7), "OBR-7")
        self.issued = header.convert_time(get_field(obr, 22), "OBR-22") or header.sent_text
        self.identifiers = (ResultIdentifier(self.number),) if self.number else ()
        patient_id = patient_key.removeprefix(PATIENT_KEY_PREFIX)
        self.resource_prefix = f"{HL7V2_RESULT_PREFIX}{patient_id}|{self.number or ''}|"


def parse_results(
    segments: list[Segment], patient_key: str, header: Header, parser: ObservationParser
) -> list[Fact]:
    """Return the facts of the OBX segments in `segments`, each under the OBR before it.

    A result is identified by its patient, OBR-3, OBX-3 and OBX-4. Its time is added if there is no order
    number, or if the message repeats the result. Raises `InvalidRecordError` for an invalid status or time.
    """
    facts: list[Fact] = []
    subject, order = Reference(patient_key), None
    time_field, observed = "", None
    times_by_resource: dict[str, str | None] = {}
    for segment in segments:
        if segment[0] == "OBR":
            order = _Order(segment, patient_key, header)
        if segment[0] != "OBX":
            continue
        order = order or _Order(["OBR"], patient_key, header)
        obx = segment + _OBX_PADDING
        status = _STATUSES.get(obx[11]) or _STATUSES.get((get_text(obx[11]) or "").upper())
        if status is None:
            raise InvalidRecordError("OBX-11 is not a result status of HL7 table 0085, such as F")
        if obx[5] == NULL:
            status = "entered-in-error"
        elif status == "registered" or not (obx[5] or status in _WITHDRAWN_STATUSES):
            header.context.stats.dropped["OBX segments without a result, which change nothing"] += 1
            continue
        if obx[14] != time_field:  # The results of one panel share their time.
            time_field, observed = obx[14], header.convert_time(obx[14], "OBX-14")
        effective = observed or order.collected
        if not effective and header.message_type != "ORU":  # Every update of the visit may repeat it.
            header.context.stats.dropped["results without an effective day or time"] += 1
            continue
        code, identifiers = parse_concept(obx[3]), order.identifiers
        resource = order.resource_prefix + ((code.coding[0].code or "") if code.coding else "")
        if obx[4] and obx[4] != "1":
            resource += f"|{obx[4]}"
            identifiers = identifiers and (ResultIdentifier(f"{order.number}|{obx[4]}"),)
        if not order.number or times_by_resource.setdefault(resource, effective) != effective:
            resource += f"@{effective or order.issued}"
        if len(resource) > _MAX_NAME_LENGTH or not resource.isprintable() or "#" in resource:
            resource = derive_id(HL7V2_RESULT_PREFIX, resource)
        quantity, text, answer = _convert_value(obx)
        observation = Observation(
            code, quantity, text, value_codeable_concept=answer, subject=subject, identifier=identifiers,
            status=status, effective_date_time=effective, issued=order.issued,
        )  # fmt: skip
        for fact in parser.parse(observation, resource):
            fact.updated = header.sent
            facts.append(fact)
    return facts


def _convert_value(obx: Segment) -> tuple[Quantity | None, str | None, NamedConcept | None]:
    """Return the value of `obx` as a quantity, a text or a coded answer. The other two are None."""
    value_type, value = obx[2], obx[5]
    if value_type in _CODED_TYPES:
        codings = tuple(NamedCoding(coding.system, coding.code) for coding in parse_concept(value).coding)
        return None, None, NamedConcept(codings, get_text(value, 2))
    unit_code, unit_text = _parse_unit(obx[6][:_MAX_NAME_LENGTH])
    if value_type in _TEXT_TYPES and not (unit_code or unit_text):
        return None, get_text(value), None
    number: float | str | None = value
    comparator = None
    if "^" in value or value_type == "SN":
        number, comparator = _parse_structured_number(value)
    elif value.replace(".", "", 1).isdecimal():
        number = float(value)
    return Quantity(number, comparator, unit_text, None, unit_code), None, None


@lru_cache(maxsize=2000)
def _parse_unit(field: str) -> tuple[str | None, str | None]:
    """Return the code and the text of the unit `field`."""
    # Some senders leave the caret in 10^9/L unescaped.
    if field.startswith(("10^", "x10^", "X10^", "*10^")) and field.count("^") == 1:
        return field, None
    return get_text(field), get_text(field, 2)


def _parse_structured_number(value: str) -> tuple[float | str | None, str | None]:
    """Return the number and comparator of a structured numeric `value`, such as `<^0.5`.

    A range gives its midpoint, as in FHIR. A ratio or a grade gives no number.
    """
    if "^" not in value:
        return value, None
    comparator, first, separator, second = (get_text(value, component) for component in range(1, 5))
    if not separator:
        return first, comparator
    try:
        return ((float(first or "") + float(second or "")) / 2 if separator == "-" else None), comparator
    except ValueError:
        return None, None
