"""The report of `check` on the running system, which the command and the worklist page both show."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from sqlalchemy import func, select

from afterward.database import tables
from afterward.database.connection import Database
from afterward.events import Pathway
from afterward.fhir.mapping_coverage import check_diagnosis_coverage
from afterward.fhir.parse_stats import ParseStats
from afterward.monitoring.feed_stats import load_feed_stats
from afterward.monitoring.mapping_template import build_mapping_template
from afterward.monitoring.report_sections import (
    count_dropped_values,
    format_count_lines,
    format_resource_counts,
    format_warnings,
    join_sections,
)
from afterward.monitoring.team_coverage import check_team_facilities
from afterward.site_config.fingerprint import compute_fingerprint
from afterward.site_config.schema import Site
from afterward.state_store.base import StateStore
from afterward.state_store.parser_settings import REBUILD_ADVICE, get_rebuild_warning
from afterward.timestamps import Timestamp, to_iso

_ENCOUNTER_CODE_EFFECTS = frozendict(
    {
        "class": "Those Encounters are never stays, so their patients get no task.",
        "disposition": "Transfers, discharges to hospice and deaths may pass for ordinary discharges.",
        "priority": "Elective stays may count as unplanned.",
    }
)


@dataclass(frozen=True)
class LiveReport:
    """What the feature services have parsed since the last rebuild."""

    stats: ParseStats
    last_event_time: Timestamp | None
    warnings: list[str]
    team_warnings: dict[Pathway, list[str]]
    count_sections: dict[str, Counter[str]]
    """By heading, the counts by description."""
    template_lines: list[str]

    def list_warnings(self, pathways: Iterable[Pathway]) -> list[str]:
        """Return the warnings about the feed, followed by those about the teams of `pathways`."""
        return self.warnings + [text for pathway in pathways for text in self.team_warnings.get(pathway, [])]

    def format_text(self) -> str:
        """Return the report for a terminal, with the summary and the warnings first."""
        last_event = "none" if self.last_event_time is None else to_iso(int(self.last_event_time))
        return join_sections(
            {
                "Read": [
                    *format_resource_counts(self.stats, self.stats.read.total()),
                    f"  Counted since the last rebuild. Last event: {last_event}.",
                ],
                "Warnings": format_warnings(self.list_warnings(self.team_warnings)),
                **{heading: format_count_lines(counts) for heading, counts in self.count_sections.items()},
                "Not mapped": self.template_lines,
            }
        )


def load_live_report(
    store: StateStore, database: Database, site: Site, max_codes: int | None = None
) -> LiveReport:
    """Return the report, with at most `max_codes` per table. Raises `TransientError` during a rebuild."""
    feed_stats = load_feed_stats(store)
    counts = feed_stats.parse_counts
    stats, rejection_counts = counts.to_stats(), counts.get_rejection_counts()
    warnings = list(_check_counts(stats, rejection_counts.total(), counts.omitted_count))
    if rebuild_warning := get_rebuild_warning(store, compute_fingerprint(site)):
        warnings.insert(0, f"{rebuild_warning} {REBUILD_ADVICE}")
    return LiveReport(
        stats,
        feed_stats.heard,
        warnings,
        {
            pathway: list(
                check_team_facilities(site.pathways.get_settings(pathway), facilities, "assessment")
            )
            for pathway, facilities in _count_facilities(database).items()
        },
        {"Rejected": rejection_counts, "Dropped": count_dropped_values(stats), "Repaired": stats.repaired},
        build_mapping_template(stats, site, rejection_counts, max_codes),
    )


def _check_counts(stats: ParseStats, rejected_count: int, omitted_count: int) -> Iterator[str]:
    """Warn about missing input, rejected records, unmapped encounter codes and diagnoses, and evictions."""
    if not (stats.read or stats.skipped or rejected_count):
        yield "No event has been counted yet. Counting starts with the next event, or with a rebuild."
    if rejected_count:
        yield f"Rejected records: {rejected_count:,}. `afterward rejected list` shows those not yet resent."
    for role, effect in _ENCOUNTER_CODE_EFFECTS.items():
        if unmapped_count := sum(count for key, count in stats.unmapped.items() if key[0] == role and key[2]):
            yield f"Unmapped {role} codes: {unmapped_count:,}. {effect}"
    if warning := check_diagnosis_coverage(stats):
        yield warning
    if omitted_count:
        yield (
            f"Only the most frequent codes and reasons are stored, so the counts omit {omitted_count:,} "
            "occurrences. `afterward check PATH` on an export lists all of them."
        )


def _count_facilities(database: Database) -> dict[Pathway, Counter[str]]:
    """Return the number of assessments by facility, for each pathway that has any assessment."""
    columns = tables.assessments.c
    query = select(columns.pathway, columns.facility, func.count()).group_by(
        columns.pathway, columns.facility
    )
    counts_by_pathway: dict[Pathway, Counter[str]] = {}
    with database.read() as connection:
        for pathway, facility, count in connection.execute(query):
            counts = counts_by_pathway.setdefault(pathway, Counter())
            if facility:
                counts[facility] = count
    return counts_by_pathway
