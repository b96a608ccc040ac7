"""Builds a site-file template for the codes and units that a feed left unmapped.

Each line is commented out until a person confirms it, since a wrong mapping would misread the feed unnoticed.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from afterward.fhir.parse_stats import CodeRole, ParseStats
from afterward.monitoring.code_system_inference import infer_code_systems
from afterward.monitoring.text_formatting import quote_toml_string, wrap_text
from afterward.site_config.mappings import CHOICES, MappingName, Mappings
from afterward.site_config.schema import Site
from afterward.terminology.assays import MEASURANDS
from afterward.terminology.systems import normalize_system
from afterward.terminology.units import resolve_unit_spelling

TEMPLATE_START = (
    "# ---- Paste at the end of the site file. Fill in each ? that you know, and remove the # before it. ----"
)
TEMPLATE_END = "# ---- End of the lines to paste. ----"
FREE_TEXT_PLACEHOLDER = "(text)"
"""The value that `ParseStats` records instead of a unit that may be free text."""

MAPPINGS_BY_ROLE: frozendict[CodeRole, MappingName] = frozendict({
    "class": "classes", "priority": "priorities", "disposition": "dispositions", "service": "services",
    "diagnosis": "diagnoses", "result": "labs", "answer": "answers",
    "procedure": "procedures", "drug": "drugs",
})  # fmt: skip
_HINTS = frozendict(
    {
        "systems": "These systems look like standard ones. If they are, their codes need no mapping.",
        "units": "Give each its UCUM code.",
        "diagnoses": "Give each a code such as 'icd-10|I50.9', a group such as 'heart_failure', or 'none'.",
        "services": "Give each 'oncology', 'blood_sample', 'radiotherapy', 'chemotherapy' or 'none'.",
        "answers": "Give each as 'analyte=number', such as 'consciousness=1'.",
    }
)
_UNKNOWN_BASE_URL_PATTERN = re.compile(r"names the base (\S+), which")


class TemplateLine(NamedTuple):
    """A `key = value` line of a mapping table, with a `note` for its trailing comment."""

    key: str
    value: str = '"?"'
    note: str = ""


def build_mapping_template(
    stats: ParseStats, site: Site, rejection_reasons: Collection[str], max_codes: int | None = None
) -> list[str]:
    """Return the template's lines, with at most `max_codes` per table, or none if everything is mapped.

    Codes that `site` maps already are omitted, since `stats` may have been counted with older settings.
    """
    lines = list(_iter_setting_lines(site, rejection_reasons))
    for table, counts in _count_template_lines(stats, site.codes.mappings).items():
        # TOML allows each heading only once.
        is_in_site_file = table in site.codes.model_fields_set
        lines += ["", f"# Move these under your [codes.{table}]." if is_in_site_file else f"[codes.{table}]"]
        lines += wrap_text(_get_table_hint(table), "# ", "# ")
        for line, count in counts.most_common(max_codes):
            lines.append(f"# {quote_toml_string(line.key)} = {line.value}  # {count:,} ×{line.note}")
        if max_codes is not None and len(counts) > max_codes:
            lines.append(f"# ... and {len(counts) - max_codes:,} more.")
    return [TEMPLATE_START, *lines, TEMPLATE_END] if lines else []


def _get_table_hint(table: str) -> str:
    """Return the comment that explains which values the mapping `table` accepts."""
    choices = next((values for name, values in CHOICES.items() if name == table), [])
    labs_note = " A test that is none of these needs no line." if table == "labs" else ""
    return _HINTS.get(table) or f"Give each one of: {', '.join(choices)}.{labs_note}"


def _iter_setting_lines(site: Site, reasons: Collection[str]) -> Iterator[str]:
    """Yield template lines for `timezone` and `base_urls` if records were rejected for lack of them."""
    lines = []
    if not site.timezone and any("`timezone`" in reason for reason in reasons):
        lines.append('# timezone = "?"  # such as America/New_York')
    named_urls = {match[1] for reason in reasons if (match := _UNKNOWN_BASE_URL_PATTERN.search(reason))}
    if base_urls := named_urls.difference(site.base_urls):
        url_list = ", ".join(map(quote_toml_string, [*site.base_urls, *sorted(base_urls)]))
        lines.append(f"# base_urls = [{url_list}]  # keep only your own servers")
    if lines:
        yield from ("", "# Move these to the top of the file, above every [heading].", *lines)


def _count_template_lines(stats: ParseStats, mappings: Mappings) -> dict[str, Counter[TemplateLine]]:
    """Return each mapping table's template lines, with the number of codings that each would map."""
    tables: dict[str, Counter[TemplateLine]] = defaultdict(Counter)
    for inferred in infer_code_systems(stats):
        if normalize_system(inferred.system) in mappings.systems:
            continue
        line = TemplateLine(_strip_system_version(inferred.system), quote_toml_string(inferred.standard))
        tables["systems"][line] += inferred.coding_count
    for (role, system, code), count in stats.unmapped.items():
        if code and code.strip() and not _is_mapped(mappings, MAPPINGS_BY_ROLE[role], system, code):
            tables[MAPPINGS_BY_ROLE[role]][TemplateLine(f"{_abbreviate_system(system)}|{code.strip()}")] += (
                count
            )
    for (measurand, system, code), count in stats.without_unit.items():
        if (target := mappings.find("labs", mappings.normalize_code(system, code))) and target.unit:
            continue
        value, note = (
            f'{{ to = "{measurand}", unit = "?" }}',
            f" without a unit: {_format_accepted_units(measurand)}",
        )
        tables["labs"][TemplateLine(f"{system}|{code}", value, note)] += count

    analyte_counts_by_unit: dict[str, Counter[str]] = defaultdict(Counter)
    for (analyte, unit), count in stats.unknown_units.items():
        # A known unit that does not apply to the analyte cannot be fixed by mapping its spelling.
        if unit and unit.strip() and unit != FREE_TEXT_PLACEHOLDER and not resolve_unit_spelling(unit):
            analyte_counts_by_unit[unit.strip()][analyte] += count
    for unit, counts in analyte_counts_by_unit.items():
        if unit in mappings.units:
            continue
        [(analyte, _)] = counts.most_common(1)
        tables["units"][TemplateLine(unit, note=f" for {analyte}: {_format_accepted_units(analyte)}")] = (
            counts.total()
        )
    return {name: tables[name] for name in ("systems", "units", *MAPPINGS_BY_ROLE.values()) if name in tables}


def _is_mapped(mappings: Mappings, table: MappingName, system: str | None, code: str) -> bool:
    """Return whether `mappings` has a target for the code in `table`, or ignores the code."""
    normalized_code = mappings.normalize_code(system, code)
    return mappings.find(table, normalized_code) is not None or mappings.is_ignored(normalized_code)


def _strip_system_version(system: str) -> str:
    return system.partition("|")[0].strip()


def _abbreviate_system(system: str | None) -> str:
    name = normalize_system(system)
    return name if name in ("loinc", "snomed", "rxnorm") else _strip_system_version(system or "")


def _format_accepted_units(measurand: str) -> str:
    return " or ".join(unit for unit in MEASURANDS[measurand].conversions if unit != "none")
