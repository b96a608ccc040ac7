"""Resolving codes for one site: its own mappings first, then the bundled tables."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import cast

from afterward.domain_types import EncounterKind, Priority
from afterward.events import Disposition
from afterward.site_config.codes import CodeSettings
from afterward.site_config.mappings import MappingName
from afterward.terminology.assays import ANSWERS, ASSAY_CODES, MEASURANDS, Assay
from afterward.terminology.code_lists import CodeListKind, lookup_groups
from afterward.terminology.csv_loader import read_bundled_table
from afterward.terminology.groups import GROUPS, expand_implied_groups
from afterward.terminology.systems import Code, normalize_code, normalize_system, split_diagnosis_code

type Lookup[T] = Callable[[str | None, str | None], T]
"""Takes a coding's system and code, as they were sent."""

_CACHE_SIZE = 1 << 15
_BUNDLED_TARGETS: dict[tuple[str, Code], str] = {
    (row["mapping"], normalize_code(row["system"], code)): row["meaning"]
    for table in ("encounters", "observations")
    for row in read_bundled_table(table)
    for code in row["codes"].split()
}
_BUNDLED_EXTENSIONS = {row["url"]: row["maps"].split() for row in read_bundled_table("extensions")}


class CodeResolver:
    """Cached lookups by system and code. Each returns None, or False, for an unrecognized code."""

    def __init__(self, codes: CodeSettings) -> None:
        self._mappings = codes.mappings
        self.resolve_assay: Lookup[Assay | None] = self._make_cached_lookup(self._build_assay, None)
        self.is_finding: Lookup[bool] = self._make_cached_lookup(self._is_finding, False)
        """Whether the code is that of an Observation whose coded value is a diagnosis."""
        self.is_ignored: Lookup[bool] = self._make_cached_lookup(self._is_ignored, False)
        """Whether the code is known to be irrelevant, and so is not counted as unmapped."""
        self.is_central_pressure: Lookup[bool] = self._make_cached_lookup(
            lambda code: self._find_bundled_test(code) == "central_pressure", False
        )
        """Whether the code or body site denotes a pressure in the heart or lungs, not blood pressure."""
        self.resolve_groups: Lookup[tuple[str, ...] | None] = lru_cache(_CACHE_SIZE)(
            self._find_diagnosis_groups
        )
        """The groups of a Condition's code, or an Encounter's reason, type or service. May be empty."""
        self.resolve_procedure_groups = self._make_cached_lookup(
            partial(self._find_groups, "procedures"), None
        )
        self.resolve_drug_groups = self._make_cached_lookup(partial(self._find_groups, "drugs"), None)
        self.resolve_encounter_kind = cast(Lookup[EncounterKind | None], self._make_target_lookup("classes"))
        self.resolve_priority = cast(Lookup[Priority | None], self._make_target_lookup("priorities"))
        self.resolve_disposition = cast(Lookup[Disposition | None], self._make_target_lookup("dispositions"))
        self.is_from_emergency: Lookup[bool] = self._make_cached_lookup(
            lambda code: self._find_target("admit_sources", code) == "emergency", False
        )
        self.resolve_role: Lookup[str | None] = self._make_cached_lookup(
            lambda code: _BUNDLED_TARGETS.get(("roles", code)), None
        )
        """The additional role of a class, type, diagnosis use or intent, such as `department`."""
        self.resolve_extension_targets = lru_cache(maxsize=1024)(self._find_extension_targets)

    def _find_extension_targets(self, url: str) -> frozenset[str]:
        """Return the names of the mappings that apply to the value of the extension at `url`."""
        rows = (_BUNDLED_EXTENSIONS | self._mappings.extensions).items()
        return frozenset(target for suffix, targets in rows if url.endswith(suffix) for target in targets)

    def _make_cached_lookup[T](self, find: Callable[[Code], T], default: T) -> Lookup[T]:
        """Return a cached lookup that normalizes a code and calls `find`. A blank code gives `default`."""

        @lru_cache(maxsize=_CACHE_SIZE)
        def lookup(system: str | None, code: str | None) -> T:
            return find(self._mappings.normalize_code(system, code)) if code and code.strip() else default

        return lookup

    def _make_target_lookup(self, mapping: MappingName) -> Lookup[str | None]:
        """Return a cached lookup of a code's target in `mapping`."""
        return self._make_cached_lookup(partial(self._find_target, mapping), None)

    def _find_target(self, mapping: MappingName, code: Code) -> str | None:
        """Return the site's target for `code` in `mapping`, else the bundled one unless `code` is ignored."""
        target = self._mappings.find(mapping, code)
        if target:
            return target.values[0]
        return None if self._mappings.is_ignored(code) else _BUNDLED_TARGETS.get((mapping, code))

    def _find_bundled_test(self, code: Code) -> str | None:
        """Return the measurand or other category of the Observation `code` in the bundled tables."""
        return ASSAY_CODES.get(code) or _BUNDLED_TARGETS.get(("labs", code))

    def _find_test(self, code: Code) -> str | None:
        """Return the site's measurand name for the Observation `code`, or a category such as `ignore`."""
        target = self._mappings.find("labs", code)
        if target is None:
            return "ignore" if self._mappings.is_ignored(code) else self._find_bundled_test(code)
        value = target.values[0]
        return (self._find_bundled_test(("loinc", value)) or "ignore") if value[0].isdigit() else value

    def _build_assay(self, code: Code) -> Assay | None:
        """Return the assay for the Observation `code`, or None if it is not a known measurand."""
        measurand = MEASURANDS.get(self._find_test(code) or "")
        if measurand is None:
            return None
        target = self._mappings.find("labs", code)
        answer = self._make_cached_lookup(partial(self._find_answer_value, measurand.analyte), None)
        return Assay(code, measurand, target.unit if target else None, self._mappings.units, answer)

    def _find_answer_value(self, analyte: str, code: Code) -> float | None:
        """Return the numeric value of the coded answer `code` for `analyte`, or None if it is unmapped."""
        target = self._mappings.find("answers", code)
        if target and target.values[0] == analyte:
            return float(target.values[1])
        return ANSWERS.get((analyte, code))

    def _is_finding(self, code: Code) -> bool:
        return self._find_test(code) == "finding"

    def _is_ignored(self, code: Code) -> bool:
        return self._find_test(code) in ("ignore", "central_pressure")

    def _find_diagnosis_groups(self, system: str | None, code: str | None) -> tuple[str, ...] | None:
        """Return the sorted groups of a diagnosis code, or None unless every part of it is recognized."""
        if not (code and code.strip()):
            return None
        normalized = self._mappings.normalize_code(system, code)
        is_mapped = self._mappings.find("diagnoses", normalized) or self._mappings.is_ignored(normalized)
        parts = [normalized] if is_mapped else split_diagnosis_code(normalized[0], code)
        group_sets = [
            groups for part in parts if (groups := self._find_groups("diagnoses", part)) is not None
        ]
        # An unrecognized part may negate the rest, as in Germany's "C34.9 A" (excluded).
        return (
            tuple(sorted(frozenset().union(*group_sets)))
            if group_sets and len(group_sets) == len(parts)
            else None
        )

    def _find_groups(self, kind: CodeListKind, code: Code) -> tuple[str, ...] | None:
        """Return the sorted groups of `code` in the code list `kind`, or None if it is not recognized.

        The site's mappings take precedence over the bundled lists, its SNOMED map and its value sets.
        """
        mappings: tuple[MappingName, ...] = (kind, "services") if kind == "diagnoses" else (kind,)
        targets = [target for mapping in mappings if (target := self._mappings.find(mapping, code))]
        if targets:
            group_sets = [
                self._find_target_groups(kind, value) for target in targets for value in target.values
            ]
        elif self._mappings.is_ignored(code):
            return ()
        else:
            group_sets = [lookup_groups(kind, code)]
            # A map would turn "malignant disease" into C80, which Charlson takes for a metastasis.
            if kind == "diagnoses" and code[0] == "snomed" and group_sets == [None]:
                equivalents = self._mappings.snomed_map.get(code[1], ())
                group_sets += [lookup_groups(kind, normalize_code("icd-10", icd)) for icd in equivalents]
            if members := self._mappings.value_sets.get(code):
                group_sets.append(frozenset(expand_implied_groups(members)))
        recognized = [groups for groups in group_sets if groups is not None]
        return tuple(sorted(frozenset().union(*recognized))) if recognized else None

    def _find_target_groups(self, kind: CodeListKind, value: str) -> frozenset[str] | None:
        """Return the groups of a mapping's target `value`: a group's name, a standard code, or `none`."""
        if value in GROUPS:
            return frozenset(expand_implied_groups([value]))
        system, _, code = value.rpartition("|")
        return lookup_groups(kind, normalize_code(normalize_system(system), code)) or frozenset()
