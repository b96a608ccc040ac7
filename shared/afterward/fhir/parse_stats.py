"""Counters of parsed, unmapped and dropped input. They contain codes and units, never values."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from afterward.fhir.limits import MAX_TEXT_LENGTH
from afterward.timestamps import Timestamp

type CodeRole = Literal[
    "result", "answer", "diagnosis", "procedure", "drug", "class", "priority", "disposition", "service"
]

# Bounds the memory of a long-running service if a feed puts unique ids in its codes.
_MAX_UNMAPPED_CODES = 100_000


class DroppedValue(NamedTuple):
    """An Observation value that was omitted from its fact."""

    analyte: str
    unit: str | None
    effective: Timestamp
    reason: Literal["unknown_unit", "implausible"]


@dataclass
class ParseStats:
    read: Counter[str] = field(default_factory=Counter)
    """Resources by type, and `deletion`."""
    skipped: Counter[str] = field(default_factory=Counter)
    """Resources of unsupported types, by type."""
    unmapped: Counter[tuple[CodeRole, str | None, str | None]] = field(default_factory=Counter)
    """By role, system and code. A concept counts once, under its first coding."""
    unknown_units: Counter[tuple[str, str | None]] = field(default_factory=Counter)
    """By analyte and unit."""
    without_unit: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    """Those of `unknown_units` that have none, by measurand, system and code."""
    implausible: Counter[tuple[str, str | None]] = field(default_factory=Counter)
    """Values outside the plausible range, by analyte and unit."""
    dropped: Counter[str] = field(default_factory=Counter)
    """All other dropped input, by the reason that is displayed."""
    repaired: Counter[str] = field(default_factory=Counter)
    """Input that was used after a repair, by the description that is displayed."""

    def add(self, other: ParseStats) -> None:
        """Add every counter of `other` to this instance."""
        for name, counts in vars(other).items():
            getattr(self, name).update(counts)

    def clear(self) -> None:
        """Reset every counter."""
        for counts in vars(self).values():
            counts.clear()

    def count_unmapped(self, role: CodeRole, system: str | None, code: str | None) -> None:
        """Count one use of an unmapped code. New codes are ignored once `_MAX_UNMAPPED_CODES` are tracked."""
        system = system and system[:MAX_TEXT_LENGTH]
        code = code and code[:MAX_TEXT_LENGTH]
        if len(self.unmapped) < _MAX_UNMAPPED_CODES or (role, system, code) in self.unmapped:
            self.unmapped[role, system, code] += 1
