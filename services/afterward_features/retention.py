"""Find facts that are past their retention period. All versions of a resource expire together."""

from collections.abc import Sequence
from math import inf

from afterward.chart.diagnoses import PALLIATIVE
from afterward.chart.facts import (
    DiagnosisFact,
    EncounterFact,
    ListUpdateFact,
    ObservationFact,
    Tombstone,
    TreatmentFact,
)
from afterward.chart.model import Chart
from afterward.chart.storage_keys import CONTAINED, is_shared_key
from afterward.events import Snapshot
from afterward.site_config.retention import RetentionSettings
from afterward.state_store.base import FactDeletion
from afterward.state_store.linked_facts import StoredFact
from afterward.state_store.write_batch import decode_arrival_time
from afterward.timestamps import DAY, Timestamp

RETENTION_INTERVAL_SECONDS = 30 * DAY
"""A fact may be kept this long after it expires, so that retention runs at most monthly for each chart."""


def find_expired_facts(
    stored_facts: Sequence[StoredFact],
    charts: Sequence[Chart],
    snapshots: Sequence[Snapshot],
    retention: RetentionSettings,
    now: Timestamp,
) -> tuple[list[FactDeletion], Timestamp | None]:
    """Return the deletions for `stored_facts` that have expired at `now`, and the time of the next check.

    `charts` and `snapshots` are built from the same facts. The time is None if nothing else can expire.
    """
    expiries: dict[str, Timestamp] = {}
    for stored in stored_facts:
        resource = _get_container(stored)
        expiries[resource] = max(expiries.get(resource, -inf), _compute_expiry(stored, retention))
    # A row looks back from the start of its stay, however long the stay lasts.
    stay_starts = (
        stay.start
        for snapshot in snapshots
        for stay in snapshot.stays
        if (stay.end or inf) >= snapshot.covers_from
    )
    cutoff = min([now, *stay_starts])
    if min(expiries.values(), default=inf) < cutoff:
        expiries.update(dict.fromkeys(_find_exempt_resources(stored_facts, charts), inf))
    deletions = [
        FactDeletion(stored.fact.key, stored.fact.resource, stored.serialized_fact)
        for stored in stored_facts
        if expiries[_get_container(stored)] < cutoff
    ]
    next_expiry = min((expiry for expiry in expiries.values() if expiry >= cutoff), default=inf)
    return deletions, None if next_expiry == inf else max(next_expiry, now) + RETENTION_INTERVAL_SECONDS


def _get_container(stored: StoredFact) -> str:
    """Return the fact's resource, or its container if it is a contained resource.

    A contained resource expires with its container, whose later version may be what deletes it.
    """
    return stored.fact.resource.partition(CONTAINED)[0]


def _compute_expiry(stored: StoredFact, retention: RetentionSettings) -> Timestamp:
    """Return the time at which `stored` expires under `retention`, or infinity if it never does."""
    fact = stored.fact
    if isinstance(fact, ObservationFact):
        return (fact.effective or _get_sent_time(stored)) + retention.results_days * DAY
    if isinstance(fact, EncounterFact) and fact.disposition != "died":
        event_time = max(fact.start, fact.end or 0)
    elif isinstance(fact, TreatmentFact):
        event_time = max(fact.start or 0, fact.available_at or 0)
    elif isinstance(fact, Tombstone) and not is_shared_key(fact.key):
        event_time = 0
    elif isinstance(fact, ListUpdateFact) and fact.resource_type == "Procedure":
        event_time = fact.updated or 0
    else:
        return inf
    # Backfill arrives in any order, so the diagnosis that an old visit dates may be yet to arrive.
    min_expiry = decode_arrival_time(stored.arrival) + RETENTION_INTERVAL_SECONDS
    return max(min_expiry, (event_time or _get_sent_time(stored)) + retention.visits_days * DAY)


def _get_sent_time(stored: StoredFact) -> Timestamp:
    """Return the later of the fact's `lastUpdated` and its arrival time."""
    return max(stored.fact.updated or 0, decode_arrival_time(stored.arrival))


def _find_exempt_resources(stored_facts: Sequence[StoredFact], charts: Sequence[Chart]) -> set[str]:
    """Return the resources that are exempt from expiry.

    These are palliative treatments, the visits that date those or a diagnosis, and the last stay, which may
    have ended in hospice.
    """
    exempt_resources = set()
    facts = [stored.fact for stored in stored_facts]
    for chart in charts:
        palliative = [
            treatment
            for treatment in chart.treatments
            if treatment.palliative or PALLIATIVE in treatment.groups
        ]
        visits = [chart.visits.find_by_reference(treatment.encounter) for treatment in palliative]
        visits += (chart.visits.find_for_diagnosis(fact) for fact in facts if isinstance(fact, DiagnosisFact))
        visits += (visit for stay in chart.stays[-1:] for visit in stay.visits)
        exempt_visits = {visit.resource for visit in visits if visit}
        exempt_resources |= exempt_visits | {treatment.resource for treatment in palliative}
        # A converter may have sent one visit under several ids.
        resolved_visits = (
            (fact.resource, chart.visits.find_by_reference(fact.resource))
            for fact in facts
            if isinstance(fact, EncounterFact)
        )
        exempt_resources.update(
            resource for resource, visit in resolved_visits if visit and visit.resource in exempt_visits
        )
    return exempt_resources
