"""The text of `afterward check`. It holds counts, codes and units, and no ids, names or values."""

from collections import Counter
from collections.abc import Iterator
from statistics import median

from afterward.batch.export_reader import FhirExport, RejectedRecord
from afterward.chart.record_numbers import JOINED
from afterward.monitoring.mapping_template import build_mapping_template
from afterward.monitoring.report_sections import (
    count_dropped_values,
    format_count_lines,
    format_resource_counts,
    format_warnings,
    join_sections,
    strip_positions,
)
from afterward.monitoring.text_formatting import (
    format_counts,
)
from afterward.programs import PROGRAMS
from afterward.timestamps import to_iso
from afterward_cli.profiling.profile import FeedProfile, build_feed_profile
from afterward_cli.profiling.warnings import collect_warnings


def format_check_report(
    export: FhirExport, *, max_codes: int | None = None, show_locations: bool = False
) -> str:
    """Return the report on `export`, with the summary and the warnings before the long lists.

    `max_codes` limits each table of the mapping template. `show_locations` adds the file and line of the
    first record rejected for each reason.
    """
    profile = build_feed_profile(export)
    joined = Counter({JOINED: export.unlinked[JOINED]})
    sections = {
        "Read": _format_read_section(export),
        "Recognised": [
            *_format_recognised_section(profile),
            _format_coding(profile, export.site.coding_lag_hours),
        ],
        "Programs": list(_iter_program_table_lines(profile)),
        "Warnings": format_warnings(collect_warnings(export, profile)),
        "Rejected": _format_rejected_section(export.rejected, show_locations),
        "Dropped": format_count_lines(count_dropped_values(export.stats) + export.unlinked - joined),
        "Repaired": format_count_lines(export.stats.repaired + joined),
        "Not mapped": build_mapping_template(
            export.stats, export.site, {record.reason for record in export.rejected}, max_codes
        ),
    }
    return join_sections(sections)


def _format_read_section(export: FhirExport) -> list[str]:
    return [
        *format_resource_counts(export.stats, export.events),
        f"  The cut-off (--until) is {to_iso(export.until)}.",
    ]


def _format_rejected_section(rejected: list[RejectedRecord], show_locations: bool) -> list[str]:
    """Return the counts of rejected records by reason, ignoring byte offsets and array indices."""
    labels_by_reason: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for record in rejected:
        reason = strip_positions(record.reason)
        entry = "" if record.entry is None else f", entry {record.entry}"
        location = f" (first in {record.file}, line {record.line}{entry})" if show_locations else ""
        counts[labels_by_reason.setdefault(reason, reason + location)] += 1
    hint = ["  --places names the file and line. A file name may identify a patient."]
    return format_count_lines(counts) + (hint if rejected and not show_locations else [])


def _format_recognised_section(profile: FeedProfile) -> list[str]:
    stays = profile.stays
    status_counts = {
        "discharged": stays.discharged,
        "open": stays.open,
        "ended otherwise": stays.total - stays.discharged - stays.open,
    }
    return [
        f"  Patients: {profile.patients:,}, of whom {profile.deaths:,} have died",
        *format_counts("Encounters", profile.visits.most_common()),
        *format_counts(
            "Stays", [("all", stays.total), *status_counts.items(), ("unplanned", stays.unplanned)]
        ),
        *format_counts("Results", profile.results.most_common()),
        *format_counts("Patients by diagnosis", _sort_by_count(profile.diagnoses)),
        *format_counts("Patients by treatment", _sort_by_count(profile.treatments)),
    ]


def _format_coding(profile: FeedProfile, configured_hours: float) -> str:
    stays, lags = profile.stays, profile.stays.coding_lag_hours
    measured = f"median {median(lags.elements()):g} h after discharge" if lags else "no measurable lag"
    return f"  Coded stays: {stays.coded:,}, {measured} (coding_lag_hours = {configured_hours:g})"


def _sort_by_count(counts: Counter[str]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))


def _iter_program_table_lines(profile: FeedProfile) -> Iterator[str]:
    yield f"  {'program':<22}{'patients':>10}{'points':>10}{'labelled':>10}{'outcomes':>10}{'rate':>8}"
    for name in PROGRAMS:
        cohort = profile.programs[name]
        rate = f"{cohort.outcomes / cohort.labelled:.1%}" if cohort.labelled else "-"
        counts = (cohort.patients, cohort.prediction_points, cohort.labelled, cohort.outcomes)
        yield f"  {name:<22}{''.join(f'{count:>10,}' for count in counts)}{rate:>8}"
