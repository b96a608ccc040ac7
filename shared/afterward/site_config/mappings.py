"""A site's code mappings from TOML and CSV, validated and indexed."""

import math
import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from afterward.domain_types import EncounterKind, Priority
from afterward.events import Disposition
from afterward.site_config.base import format_suggestion
from afterward.terminology.assays import ANSWERS, ASSAY_CODES, MEASURANDS
from afterward.terminology.code_lists import CodeListKind, lookup_groups
from afterward.terminology.groups import GROUPS
from afterward.terminology.systems import SYSTEMS, Code, is_loinc, normalize_code, normalize_system
from afterward.terminology.units import UNITS, resolve_unit_spelling

type MappingName = Literal[
    "labs", "answers", "diagnoses", "procedures", "drugs", "services",
    "classes", "priorities", "dispositions", "admit_sources",
]  # fmt: skip

type ExtensionTarget = Literal["classes", "priorities", "dispositions", "admit_sources", "intents"]

_ANY_SYSTEM = "*"
_TREATMENT_GROUPS = [group.name for group in GROUPS.values() if group.domain == "treatment"]
CHOICES: dict[MappingName, list[str]] = {
    "labs": [*MEASURANDS, "finding", "ignore"],
    "answers": sorted({analyte for analyte, _ in ANSWERS}),
    "diagnoses": [*GROUPS, "none"],
    "procedures": [*_TREATMENT_GROUPS, "none"],
    "drugs": [*_TREATMENT_GROUPS, "none"],
    "services": [*(group.name for group in GROUPS.values() if group.domain != "diagnosis"), "none"],
    "classes": [kind for kind in get_args(EncounterKind.__value__) if kind != "unknown"],
    "priorities": list(get_args(Priority.__value__)),
    "dispositions": list(get_args(Disposition.__value__)),
    "admit_sources": ["emergency", "other"],
}
"""The valid targets of each mapping."""
_CODE_LIST_KINDS: dict[MappingName, CodeListKind] = {
    "diagnoses": "diagnoses", "services": "diagnoses", "procedures": "procedures", "drugs": "drugs",
}  # fmt: skip


class MappingTarget(NamedTuple):
    """What a local code is mapped to, with the default unit if it is a laboratory test."""

    values: tuple[str, ...]
    unit: str | None = None


@dataclass
class Mappings:
    """The index of a site's mappings. Each `add` method raises `ValueError` for an invalid one.

    Add systems and units before the mappings that use them.
    """

    systems: dict[str, str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    targets: dict[tuple[MappingName, Code], MappingTarget] = field(default_factory=dict)
    extensions: dict[str, list[ExtensionTarget]] = field(default_factory=dict)
    ignored: set[Code] = field(default_factory=set)
    snomed_map: dict[str, tuple[str, ...]] = field(default_factory=dict)
    value_sets: dict[Code, set[str]] = field(default_factory=dict)

    def normalize_code(self, system: str | None, code: str) -> Code:
        """Return the normalized system and code, applying the site's aliases of systems."""
        name = normalize_system(system)
        return normalize_code(self.systems.get(name, name), code)

    def find(self, mapping: MappingName, code: Code) -> MappingTarget | None:
        """Return the most specific target of `code` in `mapping`, or None if it is unmapped or ignored."""
        for key in _list_matching_keys(code):
            if target := self.targets.get((mapping, key)):
                return target
            if key in self.ignored:
                return None
        return None

    def is_ignored(self, code: Code) -> bool:
        """Return whether the site's `ignore` list covers `code`."""
        return not self.ignored.isdisjoint(_list_matching_keys(code))

    def add_system(self, local: str, standard: str) -> None:
        """Register `local` as an alias of the code system `standard`."""
        if normalize_system(standard) not in SYSTEMS:
            raise ValueError(
                f"'{standard}' is not a known code system: {format_suggestion(standard, SYSTEMS)}"
            )
        self.systems[normalize_system(local)] = normalize_system(standard)

    def add_unit(self, local: str, standard: str) -> None:
        """Register `local` as a spelling of the unit `standard`."""
        _reject_placeholder(standard)
        if not (standard.strip() and resolve_unit_spelling(standard)):
            raise ValueError(f"'{standard}' is not a known unit: {format_suggestion(standard, UNITS)}")
        if self.units.setdefault(local.strip(), standard) != standard:
            raise ValueError(f"'{local}' is already mapped to another unit")

    def add_ignored(self, token: str) -> None:
        """Ignore the codes that `token` matches. See `_parse_token` for its syntax."""
        self.ignored.add(self._parse_token(token))

    def add(self, mapping: MappingName, token: str, values: list[str], unit: str | None = None) -> None:
        """Map the codes that `token` matches to `values`, with `unit` as a laboratory test's default unit.

        Code groups accumulate over calls. In any other mapping, a conflicting target is an error.
        """
        _reject_placeholder(*values, unit)
        target = MappingTarget(_parse_target(mapping, [value.strip() for value in values]), unit)
        if unit is not None:
            self._check_unit(mapping, target.values[0], unit)
        key = mapping, self._parse_token(token)
        if existing := self.targets.get(key):
            if mapping in _CODE_LIST_KINDS:
                target = MappingTarget(tuple(dict.fromkeys(existing.values + target.values)))
            elif existing != target:
                raise ValueError(f"'{token}' is already mapped to '{' '.join(existing.values)}'")
        self.targets[key] = target

    def _check_unit(self, mapping: MappingName, value: str, unit: str) -> None:
        """Raise `ValueError` unless `mapping` is `labs` and the target test `value` can have `unit`."""
        if mapping != "labs":
            raise ValueError("only labs have a unit")
        measurand = MEASURANDS.get(ASSAY_CODES.get(("loinc", value), value))
        if measurand and measurand.conversions.keys().isdisjoint(
            resolve_unit_spelling(self.units.get(unit, unit))
        ):
            valid_units = ", ".join(ucum for ucum in measurand.conversions if ucum in UNITS)
            raise ValueError(f"{measurand.name} cannot be in '{unit}'. Its units are: {valid_units}")

    def _parse_token(self, token: str) -> Code:
        """Return the index key of `token`: as in a FHIR search, `system|code`, `code`, `|code` or
        `system|`.
        """
        system, separator, code = token.partition("|")
        if not (system.strip() or code.strip()):
            raise ValueError("the code is empty")
        if separator:
            return self.normalize_code(system, code)
        if "://" in token or token.startswith("urn:"):
            raise ValueError(f"'{token}' has no code. For every code of a system, write '{token}|'")
        return normalize_code(_ANY_SYSTEM, token)


def _reject_placeholder(*targets: str | None) -> None:
    """Raise `ValueError` if any of `targets` is the `?` placeholder of a mapping template."""
    if "?" in targets:
        raise ValueError("it is still a '?'. Fill it in, or put a # before the line")


def _list_matching_keys(code: Code) -> tuple[Code, ...]:
    """Return the index keys that match `code`: exact, then in any system, then its whole system."""
    system, text = code
    return code, (_ANY_SYSTEM, text), (system, "")


def _parse_target(mapping: MappingName, values: list[str]) -> tuple[str, ...]:
    """Return `values` as a normalized target of `mapping`. Raises `ValueError` if they are invalid."""
    if mapping in _CODE_LIST_KINDS:
        return tuple(_validate_group_or_code(mapping, value) for value in values or ["none"])
    if mapping == "answers":
        analyte, _, value = " ".join(values).partition("=")
        if not (re.fullmatch(r"\s*[0-9]+(\.[0-9]+)?", value) and math.isfinite(float(value))):
            raise ValueError("write an answer as analyte=number, such as 'consciousness=1'")
        return _validate_choice(mapping, analyte.strip()), value.strip()
    target = " ".join(values)
    if mapping == "labs" and re.search(r"^[0-9]|-[0-9]+$", target):
        if not is_loinc(target):
            raise ValueError(
                f"'{target}' is not a LOINC code. Is it mistyped, or did a spreadsheet make it a date?"
            )
        return (target,)
    return (_validate_choice(mapping, target),)


def _validate_group_or_code(mapping: MappingName, value: str) -> str:
    """Return `value` if it is a valid group name or a recognized `system|code`, else raise `ValueError`."""
    system, separator, code = value.partition("|")
    if not separator:
        return _validate_choice(mapping, value)
    if lookup_groups(_CODE_LIST_KINDS[mapping], normalize_code(normalize_system(system), code)) is None:
        raise ValueError(f"'{value}' is not a known code. Give a group, or a code like 'icd-10|C18.9'")
    return value


def _validate_choice(mapping: MappingName, value: str) -> str:
    """Return `value` in lower case if it is in `CHOICES[mapping]`, else raise `ValueError`."""
    if value.lower() not in CHOICES[mapping]:
        raise ValueError(f"unknown target '{value}': {format_suggestion(value.lower(), CHOICES[mapping])}")
    return value.lower()
