"""Detects local code systems that match a standard one, so that one site-file line can map them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from afterward.fhir.parse_stats import CodeRole, ParseStats
from afterward.terminology.code_lists import CodeListKind, lookup_groups
from afterward.terminology.systems import SYSTEMS, is_loinc, is_snomed, normalize_code, normalize_system

_CODE_LIST_KINDS: frozendict[CodeRole, CodeListKind] = frozendict(
    {
        "diagnosis": "diagnoses",
        "procedure": "procedures",
        "drug": "drugs",
    }
)
_CANDIDATE_STANDARDS: frozendict[CodeRole, tuple[str, ...]] = frozendict(
    {
        "result": ("loinc", "snomed"),
        "diagnosis": ("icd-10", "icd-9", "snomed"),
        "procedure": ("icd-10-pcs", "icd-9", "cpt", "snomed"),
        "drug": ("atc", "rxnorm"),
    }
)
# Any numeric code matches the format of these standards, so the system's name must match too.
_NAME_PATTERNS = frozendict(
    {"icd-9": r"icd\W?9", "icd-10-pcs": r"icd\W?10|pcs", "cpt": r"cpt|hcpcs", "rxnorm": r"rx"}
)
_CHECK_DIGIT_VALIDATORS = frozendict({"loinc": is_loinc, "snomed": is_snomed})
# The built-in tables list only the most common RxNorm codes.
_MIN_MATCH_FRACTIONS = frozendict({"rxnorm": 0.1})


class InferredCodeSystem(NamedTuple):
    """A local `system` that appears to be `standard`, with the number of codings that use it."""

    system: str
    standard: str
    coding_count: int


def infer_code_systems(stats: ParseStats) -> Iterator[InferredCodeSystem]:
    """Yield each unknown code system in `stats.unmapped` whose codes match a standard system."""
    codes_by_system: dict[str, Counter[tuple[CodeRole, str]]] = defaultdict(Counter)
    for (role, system, code), count in stats.unmapped.items():
        if system and code and role in _CANDIDATE_STANDARDS and normalize_system(system) not in SYSTEMS:
            codes_by_system[system][role, code] += count
    for system, codes in codes_by_system.items():
        for standard in dict.fromkeys(
            candidate for role, _ in codes for candidate in _CANDIDATE_STANDARDS[role]
        ):
            match_count = sum(_matches_standard(role, standard, code) for role, code in codes)
            name_matches = re.search(_NAME_PATTERNS.get(standard, ""), system, re.IGNORECASE)
            if name_matches and match_count >= _MIN_MATCH_FRACTIONS.get(standard, 0.9) * len(codes):
                yield InferredCodeSystem(system, standard, codes.total())
                break


def _matches_standard(role: CodeRole, standard: str, code: str) -> bool:
    """Return whether `code` has a valid check digit in `standard`, or is in its code lists for `role`."""
    if standard not in _CANDIDATE_STANDARDS[role]:
        return False
    if standard in _CHECK_DIGIT_VALIDATORS:
        return _CHECK_DIGIT_VALIDATORS[standard](code)
    return lookup_groups(_CODE_LIST_KINDS[role], normalize_code(standard, code)) is not None
