"""Looking up the groups of a code in the bundled code lists."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Literal

from afterward.terminology.csv_loader import read_bundled_table
from afterward.terminology.groups import GROUPS, expand_implied_groups
from afterward.terminology.systems import Code, normalize_code

type CodeListKind = Literal["diagnoses", "procedures", "drugs"]

_CODE_FORMATS: dict[tuple[CodeListKind, str], str] = {
    ("diagnoses", "icd-10"): r"[A-Z]\d[0-9A-Z]{1,5}",
    ("diagnoses", "icd-9"): r"\d{3,5}|V\d{2,4}|E\d{3,4}",
    ("diagnoses", "icd-o-3"): r"M?-?\d{4}/?\d\d?|C\d{2,3}",
    ("diagnoses", "ajcc"): r"[YR]?[CP]?M[01X].*",
    ("procedures", "icd-10"): r"[A-Z]\d[0-9A-Z]{1,5}",
    ("procedures", "icd-10-pcs"): r"[0-9A-Z]{7}",
    ("procedures", "icd-9"): r"\d{2,4}|V\d{2,4}",
    ("procedures", "cpt"): r"[0-9A-Z]\d{3}[0-9A-Z]",
    ("drugs", "cpt"): r"[A-Z]\d{4}",
    ("drugs", "atc"): r"[A-Z]\d\d[A-Z]{0,2}\d{0,2}",
}
"""Code formats of hierarchical classifications. A matching code is recognized even if it is in no group."""


def _expand_prefixes(entry: str) -> Iterator[str]:
    """Yield regular expressions for a prefix, in which `?` is any character, or a range such as C00-C14."""
    first, _, last = entry.partition("-")
    if not last:
        yield first.replace("?", ".")
        return
    alphabetic_prefix = first.rstrip("0123456789")
    for number in range(
        int(first.removeprefix(alphabetic_prefix)), int(last.removeprefix(alphabetic_prefix)) + 1
    ):
        yield f"{alphabetic_prefix}{number:0{len(first) - len(alphabetic_prefix)}}"


def _join_prefixes(system: str, entries: list[str]) -> str:
    """Return a regular expression for any of the prefixes in `entries`. With none, it never matches."""
    patterns = (
        pattern for entry in entries for pattern in _expand_prefixes(normalize_code(system, entry)[1])
    )
    return "|".join(patterns) or "(?!)"


def _compile_group_pattern(system: str, entries: list[str]) -> re.Pattern[str]:
    """Compile a pattern for the codes of `system` in `entries`. An entry that begins with `!` excludes."""
    excluded = _join_prefixes(system, [entry[1:] for entry in entries if entry.startswith("!")])
    included = _join_prefixes(system, [entry for entry in entries if not entry.startswith("!")])
    return re.compile(f"(?!{excluded})(?:{included})")


@cache
def _load_group_patterns(kind: CodeListKind, system: str) -> list[tuple[str, re.Pattern[str]]]:
    """Return each group of the code list `kind` with the pattern of its codes in `system`."""
    return [
        (row["group"], _compile_group_pattern(system, row[system].split()))
        for row in read_bundled_table(kind)
        if row.get(system)
    ]


@cache
def _load_concept_groups(kind: CodeListKind) -> dict[Code, frozenset[str]]:
    """Return the groups of each SNOMED and RxNorm code, which have no prefixes and are listed singly.

    In the table, `!group` excludes a group of the concept's ICD-10 equivalent.
    """
    concepts = {}
    for row in read_bundled_table(f"concepts_{kind}"):
        names = row["groups"].split()
        groups = expand_implied_groups(name for name in names if not name.startswith("!"))
        for equivalent in row.get("icd-10", "").split():
            groups |= lookup_groups(kind, normalize_code("icd-10", equivalent)) or set()
        concepts[row["system"], row["code"]] = frozenset(
            group for group in groups if f"!{group}" not in names
        )
    return concepts


def lookup_groups(kind: CodeListKind, code: Code) -> frozenset[str] | None:
    """Return the groups of the normalized `code` in the code list `kind`, or None if it is not recognized."""
    system, text = code
    code_format = _CODE_FORMATS.get((kind, system))
    if code_format is None:
        groups = _load_concept_groups(kind).get(code)
        return _lookup_procedure_as_reason(code) if groups is None and kind == "diagnoses" else groups
    if not re.fullmatch(code_format, text):
        return None
    if system == "icd-o-3":
        if text.startswith("C"):
            return frozenset()  # A topography code gives the site, not whether it is malignant.
        text = re.sub(r"\D", "", text)
    elif system == "ajcc":
        text = text.lstrip("YRCP")
    elif (kind, system) == ("procedures", "icd-10") or (kind, text[0]) == ("procedures", "V"):
        return _lookup_diagnosis_as_treatment(code)
    return frozenset(group for group, pattern in _load_group_patterns(kind, system) if pattern.match(text))


def _lookup_procedure_as_reason(code: Code) -> frozenset[str] | None:
    """Return the groups of a procedure `code` used as an encounter's reason or type, such as chemotherapy."""
    groups = lookup_groups("procedures", code)
    return None if groups is None else groups - {"non_procedure"}


def _lookup_diagnosis_as_treatment(code: Code) -> frozenset[str]:
    """Return the treatment groups of a diagnosis `code` on a Procedure, such as Z51.11."""
    groups = lookup_groups("diagnoses", code) or ()
    return frozenset(group for group in groups if GROUPS[group].domain == "treatment")
