"""Compute snapshots from the facts of linked keys, without I/O."""

from collections import Counter

from msgspec import Struct

from afterward.chart.builder import build_charts
from afterward.chart.reported_discharges import find_last_reported_discharge
from afterward.events import ReportedDischarge, Snapshot
from afterward.site_config.schema import Site
from afterward.snapshots.builder import build_snapshot
from afterward.state_store.base import NO_OPEN_PREDICTION, Claim, KeyUpdate
from afterward.state_store.linked_facts import LinkedFacts
from afterward_features.retention import find_expired_facts


class ProcessingResult(Struct):
    """The snapshots to publish for one set of linked keys, and the update to commit afterwards."""

    snapshots: list[Snapshot]
    key_update: KeyUpdate
    counts: dict[str, int] = {}
    """The counts from `build_charts`, by reason."""


def process_linked_facts(linked_facts: LinkedFacts, site: Site, claim: Claim) -> ProcessingResult:
    """Build the snapshots of `linked_facts` at `claim.now`, with the next timer and the expired facts."""
    stored_facts = linked_facts.list_stored_facts()
    counts: Counter[str] = Counter()
    charts = build_charts([stored.fact for stored in stored_facts], site, claim.now, counts, is_current=True)
    results = [build_snapshot(chart, claim.now) for chart in charts]
    snapshots = [result.snapshot for result in results]
    for chart, snapshot in zip(charts, snapshots, strict=True):
        snapshot.revision = claim.revision
        if (visit := find_last_reported_discharge(chart)) and visit.end is not None:
            snapshot.last_discharge = ReportedDischarge(
                end=min(visit.end, claim.now), facility=visit.facility
            )

    expired_facts, next_expiry = find_expired_facts(
        stored_facts, charts, snapshots, site.retention, claim.now
    )
    future_times = [next_expiry, *(result.next_due for result in results)]
    next_due_at = min((time for time in future_times if time is not None), default=None)
    latest_prediction_time = max(
        (point.as_of for snapshot in snapshots for point in snapshot.moments), default=NO_OPEN_PREDICTION
    )
    keys_to_unlink = [deletion.key for deletion in expired_facts if deletion.key == deletion.resource]
    return ProcessingResult(
        snapshots,
        KeyUpdate(linked_facts.keys, next_due_at, latest_prediction_time, expired_facts, keys_to_unlink),
        counts,
    )
