"""The parts of a feed report that `check` shares between files and the running system."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from afterward.fhir.parse_stats import ParseStats
from afterward.monitoring.mapping_template import FREE_TEXT_PLACEHOLDER
from afterward.monitoring.text_formatting import (
    escape_unprintable,
    format_counts,
    quote_toml_string,
    wrap_text,
)

_POSITION_PATTERN = re.compile(r" \(byte \d+\)|(?<=\[)\d+(?=\])")


def join_sections(sections: Mapping[str, list[str]]) -> str:
    """Return the non-empty `sections`, each as its heading followed by its lines."""
    return "\n\n".join("\n".join([heading, *lines]) for heading, lines in sections.items() if lines)


def format_warnings(warnings: Iterable[str]) -> list[str]:
    return [line for warning in warnings for line in wrap_text(warning, "  - ")] or ["  None."]


def format_resource_counts(stats: ParseStats, total_count: int) -> list[str]:
    """Return the lines that count the resources read, `total_count` in all, and those skipped."""
    return [
        *format_counts("Resources", [("all", total_count), *stats.read.most_common()]),
        *format_counts("Skipped, as unused", stats.skipped.most_common()),
    ]


def strip_positions(reason: str) -> str:
    """Return a rejection's `reason` without byte offsets and array indices, so that equal causes match."""
    return _POSITION_PATTERN.sub("", reason)


def format_count_lines(counts: Counter[str]) -> list[str]:
    return [
        f"{count:>10,}  {escape_unprintable(description)}"
        for description, count in counts.most_common()
        if count
    ]


def count_dropped_values(stats: ParseStats) -> Counter[str]:
    """Return the number of values that the parser dropped, by a description of the reason."""
    counts = stats.dropped.copy()
    for (role, _, code), count in stats.unmapped.items():
        reason = "that are not mapped" if code and code.strip() else "that are missing, or only text"
        counts[f"{role} codes {reason}"] += count
    for (analyte, unit), count in stats.unknown_units.items():
        if unit == FREE_TEXT_PLACEHOLDER:
            reason = "with text after the number"
        elif unit:
            reason = f"in {quote_toml_string(unit)}, which is not a known unit for it"
        else:
            reason = "without a unit"
        counts[f"{analyte} results {reason}"] += count
    for (analyte, unit), count in stats.implausible.items():
        unit_text = f" in {quote_toml_string(unit)}" if unit else ""
        counts[f"{analyte} results{unit_text} outside the plausible range"] += count
    return counts
