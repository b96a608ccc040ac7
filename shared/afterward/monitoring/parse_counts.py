"""The parser's statistics in a bounded form that the feature service stores. They identify no patient."""

import json
from collections import Counter
from collections.abc import Iterable

from msgspec import Struct, field

from afterward.fhir.parse_stats import ParseStats
from afterward.monitoring.report_sections import strip_positions

MAX_KEY_COUNT = 400
"""The most keys in a group. Above it only the most frequent half is kept, which makes room for new keys."""
_MAX_KEY_LENGTH = 500
_REJECTED = "rejected"


class ParseCounts(Struct):
    """Counts since the last rebuild. The field names are stored as JSON keys."""

    groups: dict[str, dict[str, int]] = field(default_factory=dict)
    """By counter of `ParseStats`, then by JSON-encoded key.

    Unmapped codes have a group for each role, so that lab tests cannot evict encounter classes.
    """
    omitted_count: int = 0
    """The occurrences of keys that were evicted, or were longer than `_MAX_KEY_LENGTH`."""

    def add_batch(self, stats: ParseStats, rejection_reasons: Iterable[str]) -> None:
        """Add the counters of `stats` and one rejected record for each reason, and enforce the bounds."""
        counters = vars(stats) | {_REJECTED: Counter(map(strip_positions, rejection_reasons))}
        for name, counts in counters.items():
            for key, count in counts.items():
                self._increment(f"{name}/{key[0]}" if name == "unmapped" else name, json.dumps(key), count)
        for name, group in self.groups.items():
            if len(group) > MAX_KEY_COUNT:
                self.groups[name] = dict(Counter(group).most_common(MAX_KEY_COUNT // 2))
                self.omitted_count += sum(group.values()) - sum(self.groups[name].values())

    def add(self, other: ParseCounts) -> None:
        """Add the counts of `other`, without evicting any key."""
        self.omitted_count += other.omitted_count
        for name, group in other.groups.items():
            for key, count in group.items():
                self._increment(name, key, count)

    def to_stats(self) -> ParseStats:
        """Return the counts as `ParseStats`, ignoring any counter that only a newer release has."""
        stats = ParseStats()
        for name in self.groups:
            if (counts := vars(stats).get(name.partition("/")[0])) is not None:
                counts.update(self._decode_group(name))
        return stats

    def get_rejection_counts(self) -> Counter[str]:
        """Return the number of rejected records by reason."""
        return Counter({json.loads(key): count for key, count in self.groups.get(_REJECTED, {}).items()})

    def _decode_group(self, name: str) -> dict[object, int]:
        items = ((json.loads(key), count) for key, count in self.groups[name].items())
        return {tuple(key) if isinstance(key, list) else key: count for key, count in items}

    def _increment(self, name: str, key: str, count: int) -> None:
        if len(key) > _MAX_KEY_LENGTH:
            self.omitted_count += count
        elif count:
            group = self.groups.setdefault(name, {})
            group[key] = group.get(key, 0) + count
