"""Runs `explain` on files or on a running system."""

import getpass
import time
from collections.abc import Sequence
from math import ceil
from pathlib import Path

from afterward.batch.export_files import find_fhir_files, iter_blocks
from afterward.batch.export_reader import read_export
from afterward.bus.base import FHIR_EVENTS, FHIR_REJECTED
from afterward.chart.storage_keys import PATIENT_KEY_PREFIX
from afterward.errors import UserError
from afterward.explain.builder import build_explanation
from afterward.explain.inputs import get_patient_keys
from afterward.explain.lookup import (
    ChartMatch,
    find_stored_charts,
    iter_matching_charts,
    list_patient_identifiers,
    load_records,
)
from afterward.explain.messages import MessageScanner
from afterward.explain.text import format_explanation, format_message_findings
from afterward.hl7v2.header import TEST_PREFIX
from afterward.runtime.dead_letters import iter_pending_dead_letters
from afterward.site_config.schema import Site
from afterward_alerting.replay import compute_thresholds, replay_chart
from afterward_cli.wiring.deployment import Deployment
from afterward_scoring.handler import ScoringHandler
from afterward_worklist.queries.audit import AuditEntry, add_audit_entries


def explain_from_files(
    query: str,
    paths: Sequence[Path],
    site: Site,
    model_directory: Path | None,
    until: str | None,
    *,
    include_all: bool,
) -> str:
    """Return the explanation of each patient in `paths` with the id or record number `query`.

    The assessments and Tasks are those of `replay`. Raises `UserError` if `paths` have nothing for `query`.
    """
    scorer = ScoringHandler(model_directory, site, live=False)
    export = read_export(paths, site, until)
    fact_sets = export.iter_fact_sets(query)
    matches = list(iter_matching_charts(fact_sets, query, site, export.until, is_current=export.is_current))
    scanners = _create_scanners(site, query, matches)
    for block in iter_blocks(find_fhir_files(paths)):
        if any(scanner.is_candidate(block.text) for scanner in scanners):
            for line_number, document in block.iter_documents():
                for scanner in scanners:
                    scanner.scan_document(document, f"{block.path}, line {line_number}")
    if not matches:
        return _format_missing_chart(scanners[0])
    thresholds = compute_thresholds(export, scorer)
    explanations = (
        build_explanation(
            chart,
            facts,
            replay_chart(chart, scorer, thresholds),
            scorer.get_model_status,
            include_all=include_all,
        )
        for chart, facts in matches
    )
    return _join_sections(
        [
            format_explanation(explanation, scanner.finding_counts)
            for explanation, scanner in zip(explanations, scanners, strict=True)
        ]
    )


def explain_from_deployment(query: str, deployment: Deployment, scan_limit: int, *, include_all: bool) -> str:
    """Return the explanation of each patient in `deployment` with the id or record number `query`.

    It searches the newest `scan_limit` messages and all pending dead letters, and writes to the audit trail.
    Raises `UserError` if `deployment` has nothing for `query`.
    """
    site, bus = deployment.site, deployment.bus
    matches = find_stored_charts(deployment.store, site, deployment.settings.clock, query)
    scanners = _create_scanners(site, query, matches)
    for dead_letter in iter_pending_dead_letters(bus, bus.get_end_offsets(FHIR_REJECTED)):
        for scanner in scanners:
            scanner.scan_dead_letter(dead_letter.record, dead_letter.reason, dead_letter.location)
    if not matches:
        return _format_missing_chart(scanners[0])

    ends = bus.get_end_offsets(FHIR_EVENTS)
    starts = {partition: max(0, end - ceil(scan_limit / len(ends))) for partition, end in ends.items()}
    for batch in bus.scan(FHIR_EVENTS, starts, ends):
        for record in batch.records:
            for scanner in scanners:
                scanner.scan_document(record.value or b"", None)
    sections = []
    for (chart, facts), scanner in zip(matches, scanners, strict=True):
        with deployment.database.write() as connection:
            records = load_records(connection, chart)
            add_audit_entries(connection, [_build_audit_entry(chart.patient)])
        explanation = build_explanation(
            chart, facts, records, deployment.scorer.get_model_status, include_all=include_all
        )
        sections.append(format_explanation(explanation, scanner.finding_counts))
    text = _join_sections(sections)
    if any(starts.values()):
        text += f"\n\nOnly the newest {scan_limit:,} messages were searched for dropped input (--scan)."
    return text


def _create_scanners(site: Site, query: str, matches: list[ChartMatch]) -> list[MessageScanner]:
    """Return a scanner for each of `matches`, or a single one for `query` if there are none."""
    return [
        MessageScanner(site, get_patient_keys(chart), list_patient_identifiers(chart)) for chart, _ in matches
    ] or [MessageScanner(site, {PATIENT_KEY_PREFIX + query}, [query])]


def _format_missing_chart(scanner: MessageScanner) -> str:
    """Return the findings of `scanner` for a patient without a chart. Raises `UserError` if it has none."""
    if not scanner.finding_counts:
        raise UserError(
            "No patient has that id or record number, and no rejected record names it. For HL7 v2 test "
            f"messages (`T` or `D` in MSH-11), add the prefix `{TEST_PREFIX}`."
        )
    return format_message_findings(
        "This patient has no chart: nothing usable arrived.", scanner.finding_counts
    )


def _join_sections(sections: list[str]) -> str:
    """Join the explanations `sections`, after a warning if they are of several patients."""
    warning = (
        [f"{len(sections)} different patients have this id or record number."] if len(sections) > 1 else []
    )
    return "\n\n".join([*warning, *sections])


def _build_audit_entry(patient: str) -> AuditEntry:
    """Return the audit entry of an explanation of `patient` for the operating system's user."""
    try:
        user = getpass.getuser()
    except OSError:  # A container's user may have no name.
        user = "unnamed user"
    return AuditEntry(
        at=time.time(),
        actor="command-line",
        actor_name=f"{user} on the command line",
        action="viewed the explanation",
        patient=patient,
    )
