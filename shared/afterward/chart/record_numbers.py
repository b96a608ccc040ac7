"""Rules for deciding whether Patients with the same record number and birth date are duplicates."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date

from msgspec.structs import replace

from afterward.chart.facts import PatientFact
from afterward.chart.storage_keys import make_identifier_key, make_record_number_key
from afterward.terminology.csv_loader import read_bundled_table

PLACEHOLDERS = "patient identifiers that are placeholders, such as TEMP or all zeros"
JOINED = "Patients joined to another with the same record number and birth date"
CONFLICTING = "Patients kept apart, since one with their record number has another family name or sex"

_PLACEHOLDER_SPELLINGS = "|".join(row["spelling"] for row in read_bundled_table("placeholders"))
_PLACEHOLDER = re.compile(rf"(?:{_PLACEHOLDER_SPELLINGS})?0*|9{{6,}}|x{{2,}}")
_SEPARATORS = re.compile(r"[\W_]+")
_MAX_FAMILY_NAME_WORDS = 4
_BASE_LETTERS = {
    "ø": "o",
    "ł": "l",
    "đ": "d",
    "ð": "d",
    "\N{LATIN SMALL LETTER DOTLESS I}": "i",
    "æ": "ae",
    "œ": "oe",
}
"""Letters that Unicode normalization does not decompose."""
_DIGRAPHS = {"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa"}
_TRANSLITERATIONS = str.maketrans(_BASE_LETTERS), str.maketrans(_BASE_LETTERS | _DIGRAPHS)


def normalize_text(text: str) -> str:
    """Remove case, accents, spaces and punctuation."""
    return _SEPARATORS.sub("", unicodedata.normalize("NFKD", text).casefold())


def list_spellings(name: str) -> list[str]:
    """Return `name`, then its ASCII transliterations: a sender may write Müller as MULLER or MUELLER."""
    if name.isascii():
        return [name]
    composed = unicodedata.normalize("NFC", name).casefold()
    return [name, *(composed.translate(table) for table in _TRANSLITERATIONS)]


def is_placeholder(number: str, site_placeholders: Iterable[str]) -> bool:
    """Return whether the record `number` is a built-in placeholder or one of `site_placeholders`."""
    spelling = normalize_text(number)
    return bool(_PLACEHOLDER.fullmatch(spelling)) or spelling in map(normalize_text, site_placeholders)


def guess_family_names(full_name: str) -> tuple[str, ...]:
    """Return normalized family name candidates: the text before a comma, else each suffix of the words."""
    if "," in full_name:
        candidates = [full_name.partition(",")[0]]
    else:
        words = full_name.split()
        max_word_count = min(max(len(words) - 1, 1), _MAX_FAMILY_NAME_WORDS)
        candidates = ["".join(words[-count:]) for count in range(1, max_word_count + 1)]
    return tuple(filter(None, map(normalize_text, candidates)))


def sanitize_person(person: PatientFact, site_placeholders: Iterable[str]) -> PatientFact:
    """Return `person` without a placeholder record number, and with family names if it lacks them.

    This upgrades a fact of format 1, or one stored before the site configured its placeholder.
    """
    system, number = person.record_system, person.record_number
    is_unusable = number is not None and is_placeholder(number, site_placeholders)
    if person.family_names is not None and not is_unusable:
        return person
    number_keys = _list_record_keys(system, number, person.born) if number and person.born else set()
    if person.family_names is None:
        # Its other record numbers are stored only as hashes, so they cannot be checked.
        records = tuple(key for key in person.records if key in number_keys)
        person = replace(person, family_names=guess_family_names(person.name or ""), records=records)
    if number and is_unusable:
        number_keys |= {make_identifier_key(system, number), make_identifier_key(None, number)}
        person = replace(
            person,
            record_system=None,
            record_number=None,
            identifiers=tuple(key for key in person.identifiers if key not in number_keys),
            records=tuple(key for key in person.records if key not in number_keys),
        )
    return person


def _list_record_keys(system: str | None, number: str, born: date) -> set[str]:
    """Return the record-number key for each precision that the birth date may have had.

    `born` is the last day of a birth date that was sent as a day, a month or a year.
    """
    first_days = born, born.replace(day=1), born.replace(month=1, day=1)
    return {make_record_number_key(system, number, str((first_day, born))) for first_day in first_days}


class DemographicTraits:
    """The family names and sex that all duplicates of one record agree on. Empty means unknown."""

    def __init__(self) -> None:
        self._family_names: set[str] = set()
        self._sex: str | None = None

    def try_add(self, person: PatientFact) -> bool:
        """Narrow the traits by `person`, or return False if they conflict."""
        names = set(person.family_names or ())
        shared = self._family_names & names if self._family_names and names else self._family_names | names
        if (names and not shared) or (self._sex and person.sex and self._sex != person.sex):
            return False
        self._family_names, self._sex = shared, self._sex or person.sex
        return True


def partition_holders(holders: Sequence[PatientFact]) -> list[list[PatientFact]]:
    """Partition `holders`, the Patients that share a record key, into one group per person.

    If their family names or sexes conflict, they are grouped by first family name and then by sex. A Patient
    that lacks the field that distinguishes the groups forms its own group.
    """
    traits = DemographicTraits()
    if all(map(traits.try_add, holders)):
        return [list(holders)]
    by_name: dict[str, list[PatientFact]] = defaultdict(list)
    for person in holders:
        by_name[person.family_names[0] if person.family_names else ""].append(person)
    groups = [[person] for person in by_name.pop("", ())] if len(by_name) > 1 else []
    for same_name_patients in by_name.values():
        sexes = {person.sex for person in same_name_patients} - {None}
        if len(sexes) <= 1:
            groups.append(same_name_patients)
        else:
            groups += ([person for person in same_name_patients if person.sex == sex] for sex in sexes)
            groups += ([person] for person in same_name_patients if person.sex is None)
    return groups
