"""Resolving free-text spellings of units to UCUM codes."""

import re
import unicodedata

from afterward.terminology.csv_loader import read_bundled_table

_ANNOTATION = re.compile(r"\{[^{}]*\}")
_SUPERSCRIPTS = re.compile(r"(?<=10)[³⁶⁹]")
_POWER = re.compile(r"^[x×*]?10(?:\*\*|[*^e~])?\(?([369])\)?(?=[/a-z])")
_MICROLITRE = re.compile(r"/(mcl|microl(iter|itre)?|mm[*^]?3|cu?\.?mm)$")
_LITRE = re.compile(r"/lit(er|re)$")
_NEGATIVE_EXPONENT = re.compile(r"\.([a-z]+)-1$")


def _normalize_spelling(unit: str) -> str:
    """Return `unit` in lower case, without spaces or annotations, and with powers and volumes in one form."""
    # NFKC would turn 10³ into 103, so the power is marked first.
    unit = unicodedata.normalize("NFKC", _SUPERSCRIPTS.sub(r"*\g<0>", unit))
    unit = "".join(_ANNOTATION.sub("", unit).split()).lower().replace("μ", "u")
    unit = _LITRE.sub("/l", _MICROLITRE.sub("/ul", unit))
    return _POWER.sub(r"10*\1", _NEGATIVE_EXPONENT.sub(r"/\1", unit)).rstrip("/.") or "1"


_ROWS = read_bundled_table("unit_spellings")
_UCUM_BY_SPELLING = {
    _normalize_spelling(spelling): row["unit"]
    for row in _ROWS
    for spelling in (row["unit"], *row["spellings"].split())
}
_CASE_SENSITIVE_SPELLINGS = {"G/l": ("10*9/L",), "G/L": ("10*9/L", "g/L")}
"""A capital G is giga, but a feed that writes only capitals also means grams by it."""

UNITS = [row["unit"] for row in _ROWS]


def resolve_unit_spelling(unit: str) -> tuple[str, ...]:
    """Return the UCUM units that the spelling `unit` can mean. No analyte uses more than one of them."""
    if candidates := _CASE_SENSITIVE_SPELLINGS.get("".join(unit.split())):
        return candidates
    ucum = _UCUM_BY_SPELLING.get(_normalize_spelling(unit))
    return (ucum,) if ucum else ()
