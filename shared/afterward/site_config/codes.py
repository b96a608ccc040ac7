"""The `[codes]` section: mappings of the site's local codes and units."""

from typing import Annotated, Literal, Self, get_args

from pydantic import Field, PrivateAttr, field_validator, model_validator

from afterward.site_config.base import SitePath, SiteSection, format_suggestion
from afterward.site_config.mapping_files import (
    annotate_errors,
    iter_table_rows,
    read_snomed_map,
    read_value_set,
)
from afterward.site_config.mappings import ExtensionTarget, MappingName, Mappings
from afterward.terminology.groups import GROUPS

_TABLE_KINDS = [*get_args(MappingName.__value__), "units", "ignore"]


class LabMapping(SiteSection):
    to: str
    """An analyte, `urea`, a LOINC code, `finding` or `ignore`."""
    unit: str | None = None
    """The unit of results that come without one."""


class CodeTable(SiteSection):
    """A CSV file with the columns `code` and `to`, and optionally `system` and `unit`."""

    file: SitePath
    """Its path, relative to the site file's directory."""
    maps: MappingName | Literal["units", "ignore"]
    """Which key of `[codes]` its rows belong to."""
    system: str | None = None
    """The system of rows that state none. Without it, they match in any system."""
    code_column: str = "code"
    """The heading of the local codes."""
    to_column: str = "to"
    """The heading of the targets. A row with an empty target is skipped."""

    @field_validator("maps", mode="before")
    @classmethod
    def _validate_mapping_name(cls, name: object) -> object:
        if name not in _TABLE_KINDS:
            raise ValueError(f"unknown mapping '{name}': {format_suggestion(str(name), _TABLE_KINDS)}")
        return name

    def add_to(self, mappings: Mappings) -> None:
        """Read this table and add its rows to `mappings`. Raises `ValueError`, naming the invalid line."""
        required = {"code": [self.code_column]} | ({} if self.maps == "ignore" else {"to": [self.to_column]})
        for location, row in iter_table_rows(self.file, required, {"system": ["system"], "unit": ["unit"]}):
            system = row["system"] or self.system
            token = f"{system}|{row['code']}" if system else row["code"]
            with annotate_errors(location):
                if not row["code"]:
                    raise ValueError("the code is empty")
                if self.maps == "ignore":
                    mappings.add_ignored(token)
                elif not row["to"]:
                    continue
                elif self.maps == "units":
                    mappings.add_unit(row["code"], row["to"])
                else:
                    unit = row["unit"] if self.maps == "labs" else None
                    mappings.add(self.maps, token, row["to"].split(), unit or None)


class ValueSet(SiteSection):
    file: SitePath
    """An expanded FHIR ValueSet, in JSON."""
    group: str
    """The group that its codes join."""

    @field_validator("group")
    @classmethod
    def _validate_group_name(cls, name: str) -> str:
        if name not in GROUPS:
            raise ValueError(f"unknown group '{name}': {format_suggestion(name, list(GROUPS))}")
        return name


class CodeSettings(SiteSection):
    """A code is written `system|code`, `code` (in any system), `|code` (in none) or `system|` (all of it)."""

    systems: dict[str, str] = {}
    """Local names of standard code systems, each with the standard's name, such as `icd-10` or `loinc`."""
    units: dict[str, str] = {}
    """Local spellings of units, each with its UCUM code."""
    labs: dict[str, LabMapping] = {}
    """Observation codes, each with an analyte or a LOINC code, or with `{ to = ..., unit = ... }`."""
    answers: dict[str, str] = {}
    """Coded values of Observations, each with `analyte=number`, such as `consciousness=1`."""
    diagnoses: dict[str, list[str]] = {}
    """Codes of Conditions and of reasons for a visit, each with groups, `icd-10|CODE` or `none`."""
    procedures: dict[str, list[str]] = {}
    """Procedure codes, each with treatment groups, a standard code or `none`."""
    drugs: dict[str, list[str]] = {}
    """Medication codes, each with treatment groups, a standard code or `none`."""
    services: dict[str, list[str]] = {}
    """Codes in an Encounter's `serviceType` or `type`, each with `oncology`, `blood_sample` or a therapy."""
    classes: dict[str, str] = {}
    """Codes in `class` or `type`: `inpatient`, `emergency`, `observation`, `outpatient` or `other`."""
    priorities: dict[str, str] = {}
    """Codes in `priority` or `type`: `urgent`, `elective` or `routine`."""
    dispositions: dict[str, str] = {}
    """Discharge dispositions, each with a target such as `home`, `hospice`, `acute-transfer` or `died`."""
    admit_sources: dict[str, str] = {}
    """Admit sources: `emergency` or `other`."""
    extensions: dict[Annotated[str, Field(min_length=1)], list[ExtensionTarget]] = {}
    """Extensions by the end of their URL (`URL#part` for a nested one), each with the kinds of code in it."""
    ignore: list[str] = []
    """Codes to ignore, local or standard. `afterward check` no longer lists them as unmapped."""
    tables: list[CodeTable] = []
    """Any of the above as CSV files."""
    snomed_map: SitePath | None = None
    """A SNOMED to ICD-10 map: an RF2 extended map, or a CSV file with the columns `snomed` and `icd10`."""
    value_sets: list[ValueSet] = Field(default_factory=list)
    """Expanded ValueSets, whose codes join a group."""

    _mappings: Mappings = PrivateAttr(default_factory=Mappings)

    @property
    def mappings(self) -> Mappings:
        return self._mappings

    @field_validator("labs", mode="before")
    @classmethod
    def _expand_lab_shorthand(cls, data: object) -> object:
        """Expand the shorthand `code = "analyte"` to `code = { to = "analyte" }`."""
        if not isinstance(data, dict):
            return data
        return {code: {"to": target} if isinstance(target, str) else target for code, target in data.items()}

    @field_validator("diagnoses", "procedures", "drugs", "services", "extensions", mode="before")
    @classmethod
    def _split_string_targets(cls, data: object) -> object:
        """Split each target that is written as a string into a list, at whitespace."""
        if not isinstance(data, dict):
            return data
        return {code: target.split() if isinstance(target, str) else target for code, target in data.items()}

    @model_validator(mode="after")
    def _build_mappings(self) -> Self:
        """Build `mappings` from the inline settings and the files that they name."""
        mappings = self._mappings = Mappings(extensions=self.extensions)
        for key, add in (("systems", mappings.add_system), ("units", mappings.add_unit)):
            for local, standard in getattr(self, key).items():
                with annotate_errors(f'{key}."{local}"'):
                    add(local, standard)
        for table in sorted(self.tables, key=lambda table: table.maps != "units"):
            table.add_to(mappings)
        self._add_inline_mappings(mappings)
        if self.snomed_map:
            mappings.snomed_map = read_snomed_map(self.snomed_map)
        for value_set in self.value_sets:
            for system, code in read_value_set(value_set.file):
                mappings.value_sets.setdefault(mappings.normalize_code(system, code), set()).add(
                    value_set.group
                )
        return self

    def _add_inline_mappings(self, mappings: Mappings) -> None:
        """Add the ignored codes and the mappings that are written in the site file itself to `mappings`."""
        for token in self.ignore:
            with annotate_errors("ignore"):
                mappings.add_ignored(token)
        for name in get_args(MappingName.__value__):
            for token, target in getattr(self, name).items():
                with annotate_errors(f'{name}."{token}"'):
                    if isinstance(target, LabMapping):
                        mappings.add(name, token, [target.to], target.unit)
                    else:
                        mappings.add(name, token, [target] if isinstance(target, str) else target)
