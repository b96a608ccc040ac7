"""Normalizing code systems and codes, and validating check digits."""

import re
import unicodedata

from afterward.terminology.csv_loader import read_bundled_table

type Code = tuple[str, str]
"""A normalized system and code. The system is empty if there was none."""

_URI_AFFIXES = re.compile(r"^(https?://(www\.)?|urn:oid:)|/*(\|.*)?$")
_DANISH_DIAGNOSIS = re.compile(r"D[A-Z]\d\d")
"""SKS prefixes the ICD-10 code with D. ICD-10's own codes have a digit in second position."""
_DUAL_CODE_SEPARATOR = re.compile(r"[\s†*+!/,;]+")
_GERMAN_AFFIRMATIVE_MARKERS = frozenset("GRLB")
"""ICD-10-GM's suffixes for confirmed, right, left and bilateral. Its others negate or weaken the code."""
_SHORT_ICD9_CATEGORY = re.compile(r"\d{1,2}(?=\.|$)")


def _strip_system_uri(system: str) -> str:
    """Return `system` in lower case, without its URI scheme, trailing slashes or version."""
    return _URI_AFFIXES.sub("", system.strip().lower())


_STANDARD_SYSTEMS = {
    _strip_system_uri(spelling): row["name"]
    for row in read_bundled_table("systems")
    for spelling in (row["name"], *row["spellings"].split())
}
SYSTEMS = sorted(set(_STANDARD_SYSTEMS.values()))


def normalize_system(system: str | None) -> str:
    """Return the short name of a standard `system`, or the stripped URI of any other."""
    stripped = _strip_system_uri(system or "")
    return "snomed" if stripped.startswith("snomed.info/sct/") else _STANDARD_SYSTEMS.get(stripped, stripped)


def normalize_code(system: str, code: str) -> Code:
    """Return `system` with `code` spelled as in the bundled tables. `system` must be normalized."""
    code = unicodedata.normalize("NFC", code.strip()).upper()
    if system == "icd-10":
        code = code.rstrip("†*+!-")  # dagger and asterisk marks
        if _DANISH_DIAGNOSIS.match(code):
            code = code[1:]
    if system.startswith("icd-"):
        code = code.replace(".", "")
    elif system.startswith("ub04-") or system in ("v2-0007", "v2-0023"):
        code = code.lstrip("0")
    return system, code


def split_diagnosis_code(system: str, code: str) -> list[Code]:
    """Return the standard codes in `code`: both of an ICD-10 dual code, or ICD-9 with its leading zeros."""
    code = code.strip()
    if system == "icd-10":
        parts = _DUAL_CODE_SEPARATOR.split(code.upper())
        return [
            normalize_code(system, part) for part in parts if part and part not in _GERMAN_AFFIRMATIVE_MARKERS
        ]
    if system == "icd-9" and (category := _SHORT_ICD9_CATEGORY.match(code)):
        code = "0" * (3 - category.end()) + code
    return [normalize_code(system, code)]


def is_loinc(code: str) -> bool:
    """Return whether `code` has the format and the check digit of a LOINC code."""
    if not re.fullmatch(r"[0-9]{1,7}-[0-9]", code):
        return False
    digits = [int(digit) for digit in reversed(code.replace("-", ""))]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def is_snomed(code: str) -> bool:
    """Return whether `code` has the format and the Verhoeff check digit of a SNOMED concept id."""
    if not re.fullmatch(r"[1-9][0-9]{2,14}[01]0[0-9]", code):
        return False
    checksum = 0
    for index, digit in enumerate(map(int, reversed(code))):
        for _ in range(index % 8):
            digit = int("1576283094"[digit])
        # Multiply in the dihedral group D5: 0 to 4 are rotations, and 5 to 9 are reflections.
        rotation = (checksum - digit if checksum > 4 else checksum + digit) % 5
        checksum = rotation + 5 * ((checksum > 4) != (digit > 4))
    return checksum == 0
