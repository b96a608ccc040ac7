"""Parsing Patient, Linkage and Coverage resources."""

from math import inf

from afterward.chart.facts import CoverageFact, Fact, MergeFact, PatientFact, Phone
from afterward.chart.record_numbers import (
    PLACEHOLDERS,
    guess_family_names,
    is_placeholder,
    list_spellings,
    normalize_text,
)
from afterward.chart.storage_keys import is_identifier_key, make_identifier_key, make_record_number_key
from afterward.errors import InvalidRecordError
from afterward.fhir.context import ParseContext
from afterward.fhir.datetimes import parse_date_range
from afterward.fhir.decoding import make_r5_error
from afterward.fhir.limits import MAX_LINKAGE_ITEMS, MAX_LIST_LENGTH, MAX_TEXT_LENGTH
from afterward.fhir.references import is_storable
from afterward.fhir.resources import Coverage, HumanName, Identifier, Linkage, Patient
from afterward.timestamps import Timestamp

_MAX_PHONES = 10


def parse_patient(patient: Patient, resource: str, digest: bytes, context: ParseContext) -> list[Fact]:
    """Return a `PatientFact`, and a `MergeFact` for each patient that it links to by identifier.

    `resource` is its `Type/id` and `digest` the hash of its JSON.
    """
    if len(patient.link) > MAX_LIST_LENGTH:
        raise InvalidRecordError(f"Patient.link has more than {MAX_LIST_LENGTH} items")
    # Some senders give a time of birth.
    birth = parse_date_range(patient.birth_date[:10], "Patient.birthDate") if patient.birth_date else None
    died = context.times.parse_range(patient.deceased_date_time, "Patient.deceasedDateTime")

    identifiers = _select_identifiers(patient, context)
    record_systems = context.site.record_number_systems
    current = [identifier for identifier in identifiers if identifier.use != "old"]
    record_numbers = [
        *(identifier for identifier in current if identifier.system in record_systems),
        *(identifier for identifier in current if identifier.is_of_type("MR")),
    ]
    old_record_numbers = tuple(
        identifier.value or ""
        for identifier in identifiers
        if identifier.use == "old"
        and (identifier.system in record_systems or identifier.is_of_type("MR") or not identifier.type.coding)
    )
    record_keys = {
        make_record_number_key(identifier.system, identifier.value or "", str(birth))
        for identifier in record_numbers
        if birth
    }
    # Any other typed identifier may be a national number, which must not be displayed.
    displayable = record_numbers or [identifier for identifier in current if not identifier.type.coding]
    displayed_identifier = displayable[0] if displayable else None
    keys = {make_identifier_key(identifier.system, identifier.value or "") for identifier in identifiers}
    if displayed_identifier:
        keys.add(make_identifier_key(None, displayed_identifier.value or ""))

    def resolve_links(link_type: str) -> tuple[str, ...]:
        """Return the keys of the other patients that links of `link_type` point to."""
        linked_keys = (
            context.resolve_reference(link.other, "Patient")
            for link in patient.link
            if link.type == link_type
        )
        return tuple(linked_key for linked_key in linked_keys if linked_key and linked_key != resource)

    sex = (patient.gender or "").lower()
    patient_fact = PatientFact(
        resource,
        resource,
        *context.parse_version_info(patient.meta),
        digest=digest,
        # With only a year or month, the last day gives the age that is certain.
        born=birth[1] if birth else None,
        sex=sex if sex in ("female", "male", "other") else None,
        dead=patient.deceased_boolean or died is not None,
        died=died,
        name=_format_name(patient),
        family_names=_parse_family_names(patient),
        phones=_parse_phones(patient, context),
        old_record_numbers=old_record_numbers,
        record_system=displayed_identifier.system if displayed_identifier else None,
        record_number=displayed_identifier.value if displayed_identifier else None,
        race=_parse_race(patient),
        has_doctor=bool(patient.general_practitioner),
        simulated=patient.meta is not None and any(label.code == "HTEST" for label in patient.meta.security),
        identifiers=tuple(sorted(keys)),
        records=tuple(sorted(record_keys)),
        replaced_by=resolve_links("replaced-by"),
        replaces=resolve_links("replaces"),
    )
    # An identifier's key is linked to its patients only once a fact is stored under it.
    linked_keys = filter(is_identifier_key, patient_fact.replaced_by + patient_fact.replaces)
    return [
        patient_fact,
        *(MergeFact(f"{resource}/{linked_key}", linked_key, None, None, 0.0) for linked_key in linked_keys),
    ]


def _select_identifiers(patient: Patient, context: ParseContext) -> list[Identifier]:
    """Return the patient's identifiers, dropping and counting placeholders and unstorable values."""
    selected = []
    for identifier in patient.identifier:
        if not identifier.value:
            continue
        if not is_storable(identifier.value):
            context.stats.dropped["patient identifiers that are too long, or have control characters"] += 1
        elif is_placeholder(identifier.value, context.site.placeholder_record_numbers):
            context.stats.dropped[PLACEHOLDERS] += 1
        else:
            selected.append(identifier)
    return selected


def _rank_name(name: HumanName) -> int:
    """Return the sort key of `name`: official first, then usual, then unspecified, then the rest."""
    return {"official": 0, "usual": 1, None: 2}.get(name.use, 3)


def _parse_family_names(patient: Patient) -> tuple[str, ...]:
    """Return the distinct normalized family names. Former ones count, since a marriage may change them."""
    family_names: list[str] = []
    for name in sorted(patient.name, key=_rank_name):
        if name.family:
            family_names += map(normalize_text, list_spellings(name.family[:MAX_TEXT_LENGTH]))
        elif name.text:
            for spelling in list_spellings(name.text[:MAX_TEXT_LENGTH]):
                family_names += guess_family_names(spelling)
    return tuple(dict.fromkeys(filter(None, family_names)))


def _format_name(patient: Patient) -> str | None:
    """Return the patient's preferred name for display, or None."""
    if not patient.name:
        return None
    name = min(patient.name, key=_rank_name)
    return " ".join([*name.given, name.family or ""]).strip() or name.text


def _parse_phones(patient: Patient, context: ParseContext) -> tuple[Phone, ...]:
    """Return the phone numbers that are not marked `old`, in order of `rank`.

    Beyond `_MAX_PHONES`, those whose period ends first are dropped and counted.
    """
    phones = []
    for contact_point in sorted(patient.telecom, key=lambda contact_point: str(contact_point.rank).zfill(9)):
        if contact_point.system == "phone" and contact_point.value and contact_point.use != "old":
            start, end = (
                _parse_phone_period_bound(text, context)
                for text in (contact_point.period.start, contact_point.period.end)
            )
            phones.append(
                Phone(
                    contact_point.value,
                    contact_point.use,
                    start[0] if start else None,
                    end[1] if end else None,
                )
            )
    if len(phones) > _MAX_PHONES:
        context.stats.dropped[f"phone numbers past the first {_MAX_PHONES}"] += len(phones) - _MAX_PHONES
        indices_by_end = sorted(range(len(phones)), key=lambda index: -(phones[index].end or inf))
        phones = [phones[index] for index in sorted(indices_by_end[:_MAX_PHONES])]
    return tuple(phones)


def _parse_phone_period_bound(text: str | None, context: ParseContext) -> tuple[Timestamp, Timestamp] | None:
    """Parse the start or end of `telecom.period`. An invalid one gives None, and does not reject the
    Patient.
    """
    try:
        return context.times.parse_range(text, "Patient.telecom.period")
    except InvalidRecordError:
        context.stats.dropped["unreadable periods of phone numbers"] += 1
        return None


def _parse_race(patient: Patient) -> str | None:
    """Return the OMB categories of the US Core race extension, or else its text, joined by commas."""
    for extension in patient.extension:
        if extension.url.endswith("/us-core-race"):
            categories = (part.value_coding for part in extension.extension if part.url == "ombCategory")
            names = sorted({coding.display or coding.code or "" for coding in categories if coding})
            texts = [part.value_string for part in extension.extension if part.value_string]
            return ", ".join(names or texts) or None
    return None


def parse_linkage(linkage: Linkage, resource: str, context: ParseContext) -> list[Fact]:
    """Return a `MergeFact` for each merged patient, or a tombstone if `linkage` merges none.

    Each `historical` item is merged into the `source` before it, or else the first one after it.
    """
    if len(linkage.item) > MAX_LINKAGE_ITEMS:
        raise InvalidRecordError(f"Linkage.item has more than {MAX_LINKAGE_ITEMS} items")
    items = [
        (item.type, key)
        for item in linkage.item
        if (key := context.resolve_reference(item.resource, "Patient"))
    ]
    survivor = next((key for item_type, key in items if item_type == "source"), None)
    pairs = []
    for item_type, key in items:
        if item_type == "source":
            survivor = key
        elif item_type == "historical" and survivor and key != survivor:
            pairs.append((key, survivor))
    if not (linkage.active and pairs):
        return [context.build_tombstone(resource, linkage.meta)]
    merged_keys = sorted({key for pair in pairs for key in pair})
    return [
        MergeFact(resource, key, *context.parse_version_info(linkage.meta), pairs=tuple(pairs))
        for key in merged_keys
    ]


def parse_coverage(coverage: Coverage, resource: str, context: ParseContext) -> list[Fact]:
    """Return a `CoverageFact`, or a tombstone if `coverage` is a draft, in error or not a patient's."""
    if coverage.insurer:
        raise make_r5_error("Coverage.insurer")
    if coverage.status in ("draft", "entered-in-error") or not (
        key := context.resolve_subject(coverage.beneficiary)
    ):
        return [context.build_tombstone(resource, coverage.meta)]
    coverage_type = coverage.type
    payer_names = [
        *(coding.display for coding in coverage_type.coding),
        coverage_type.text,
        *(coding.code for coding in coverage_type.coding),
        *(payor.display for payor in coverage.payor),
    ]
    start = context.times.parse_range(coverage.period.start, "Coverage.period.start")
    coverage_fact = CoverageFact(
        resource,
        key,
        *context.parse_version_info(coverage.meta),
        payer=next(filter(None, payer_names), None),
        start=start[0] if start else None,
        end=context.times.parse_latest(coverage.period.end, "Coverage.period.end"),
    )
    return [coverage_fact]
