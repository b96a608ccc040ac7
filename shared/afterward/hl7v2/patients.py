"""Parsing PID and MRG segments into patient updates and merges."""

from afterward.chart.facts import Fact, PatientFact
from afterward.chart.patient_updates import HOME_PHONES, WORK_PHONES
from afterward.chart.storage_keys import PATIENT_KEY_PREFIX
from afterward.fhir.bounds import truncate_fact
from afterward.fhir.patients import parse_linkage, parse_patient
from afterward.fhir.resources import (
    NO_CONCEPT,
    Coding,
    Concept,
    ContactPoint,
    Extension,
    HumanName,
    Identifier,
    LabeledMeta,
    Linkage,
    LinkageItem,
    Meta,
    Patient,
    Reference,
)
from afterward.hl7v2.data_types import get_text, has_value, split_time
from afterward.hl7v2.header import Header
from afterward.hl7v2.identifiers import Number, parse_numbers, select_record_number
from afterward.hl7v2.message import Segment, get_field

_CHANGES_BY_FIELD = {
    5: ("name", "family_names"),
    7: ("born", "records"),
    8: ("sex",),
    10: ("race",),
    13: (HOME_PHONES,),
    14: (WORK_PHONES,),
    29: ("died",),
    30: ("dead",),
}
_IDENTIFIER_CHANGES = ("identifiers", "record_system", "record_number")
_GENDERS = {"F": "female", "M": "male", "O": "other", "A": "other", "X": "other"}
_NAME_USES = {"L": "official", "D": "usual", "": None}
_NON_PHONE_CODES = frozenset(("FX", "MD", "BP", "BPN", "NET", "INTERNET", "X.400"))
_RECORD_NUMBER_TYPE = Concept((Coding(code="MR"),))
_OTHER_IDENTIFIER_TYPE = Concept((Coding(code="U"),))
_SIMULATED = LabeledMeta(security=(Coding(code="HTEST"),))
_MAX_REPETITIONS = 50


def parse_patient_numbers(pid: Segment, header: Header) -> tuple[Number, list[Number]]:
    """Return the record number in `pid`, and all its numbers. Raises `InvalidRecordError` if it has none."""
    site = header.context.site
    field = get_field(pid, 3) if has_value(get_field(pid, 3)) else get_field(pid, 2)
    numbers = parse_numbers(field, "PID-3", "MR", header.prefix, site)
    return select_record_number(numbers, "PID-3", site), numbers


def parse_pid(pid: Segment, doctor_field: str, header: Header) -> PatientFact:
    """Return the undated update that `pid` and the primary care doctor in `doctor_field` (PD1-4) give."""
    record_number, numbers = parse_patient_numbers(pid, header)
    birth = split_time(get_field(pid, 7), "PID-7")
    death_flag = (get_text(get_field(pid, 30)) or "").upper()[:1]
    races = (get_text(race, 2) or get_text(race) for race in _split_repetitions(get_field(pid, 10)))
    race_parts = tuple(Extension(value_string=race) for race in races)
    patient = Patient(
        meta=_SIMULATED if header.is_simulated else None,
        identifier=(
            Identifier(record_number.system, record_number.value, type=_RECORD_NUMBER_TYPE),
            *(_convert_identifier(number) for number in numbers if number is not record_number),
        ),
        name=tuple(_convert_name(name) for name in _split_repetitions(get_field(pid, 5))),
        telecom=(*_convert_phones(get_field(pid, 13), "home"), *_convert_phones(get_field(pid, 14), "work")),
        gender=_GENDERS.get((get_text(get_field(pid, 8)) or "").upper()[:1]),
        birth_date=birth[0] if birth else None,
        deceased_boolean=death_flag == "Y",
        deceased_date_time=header.convert_time(get_field(pid, 29), "PID-29"),
        general_practitioner=(Reference(),) if get_text(doctor_field) or get_text(doctor_field, 2) else (),
        extension=(Extension("/us-core-race", extension=race_parts),) if race_parts else (),
    )
    fact = parse_patient(patient, PATIENT_KEY_PREFIX + record_number.id, b"", header.context)[0]
    assert isinstance(fact, PatientFact)
    changes = [
        name
        for number, names in _CHANGES_BY_FIELD.items()
        if has_value(get_field(pid, number))
        for name in names
    ]
    if death_flag == "N" and "died" not in changes:
        changes.append("died")
    if has_value(doctor_field):
        changes.append("has_doctor")
    if header.is_simulated:
        changes.append("simulated")
    fact.changes = (*_IDENTIFIER_CHANGES, *changes)
    truncate_fact(
        fact, b"" if "".join(pid).isprintable() and "\\" not in "".join(pid) else b"\\", header.context.stats
    )
    return fact


def _split_repetitions(field: str) -> list[str]:
    return [repetition for repetition in field.split("~")[:_MAX_REPETITIONS] if has_value(repetition)]


def _convert_identifier(number: Number) -> Identifier:
    """Return a further `number` of the patient. Only a record number with an authority can join records."""
    is_record_number = number.type in ("MR", "MRN") and number.system
    number_type = (
        _RECORD_NUMBER_TYPE if is_record_number else _OTHER_IDENTIFIER_TYPE if number.type else NO_CONCEPT
    )
    return Identifier(number.system, number.value, type=number_type)


def _convert_name(name: str) -> HumanName:
    """Return the extended person name (XPN) `name`."""
    return HumanName(
        use=_NAME_USES.get(get_text(name, 7) or "", "old"),
        family=get_text(name),
        given=tuple(filter(None, (get_text(name, 2), get_text(name, 3)))),
    )


def _convert_phones(field: str, use: str) -> list[ContactPoint]:
    """Return the voice numbers in the telecommunication `field` (XTN), whose FHIR use is `use`."""
    phones = []
    for phone in _split_repetitions(field):
        codes = {(get_text(phone, component) or "").upper() for component in (2, 3)}
        number = get_text(phone) or get_text(phone, 12)
        if not number and (local_number := get_text(phone, 7)):
            country, area, extension = get_text(phone, 5), get_text(phone, 6), get_text(phone, 8)
            parts = (country and f"+{country.lstrip('+')}", area, local_number, extension and f"x{extension}")
            number = " ".join(filter(None, parts))
        if number and "@" not in number and codes.isdisjoint(_NON_PHONE_CODES):
            phones.append(ContactPoint("phone", number, "mobile" if use == "home" and "CP" in codes else use))
    return phones


def parse_merge(mrg: Segment, survivor_key: str, header: Header) -> list[Fact]:
    """Return the facts that merge the record in `mrg` into `survivor_key`, or none if it is that record."""
    site = header.context.site
    field = get_field(mrg, 1) if has_value(get_field(mrg, 1)) else get_field(mrg, 4)
    retired = select_record_number(parse_numbers(field, "MRG-1", "MR", header.prefix, site), "MRG-1", site)
    if PATIENT_KEY_PREFIX + retired.id == survivor_key:
        return []
    references = [Reference(PATIENT_KEY_PREFIX + retired.id)]
    if retired.system in site.hl7v2.identifier_systems.values():  # Only a FHIR source may have sent it.
        references.append(Reference(identifier=Identifier(retired.system, retired.value)))
    linkage = Linkage(
        meta=Meta(last_updated=header.sent_text),
        item=(
            LinkageItem("source", Reference(survivor_key)),
            *(LinkageItem("historical", reference) for reference in references),
        ),
    )
    header.context.stats.read["Linkage"] += 1
    return parse_linkage(linkage, f"Linkage/mrg:{retired.id}", header.context)
