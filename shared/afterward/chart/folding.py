"""Folding the partial updates of HL7 v2 into whole facts, such as FHIR resources give.

Updates apply in order of MSH-7, then first arrival, so neither a resend nor a late arrival changes a chart.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable

from afterward.chart.facts import EncounterFact, Fact, ListUpdateFact, MergeFact, PatientFact
from afterward.chart.list_updates import fold_list_updates
from afterward.chart.patient_updates import fold_patient_updates
from afterward.chart.versions import is_partial_update, sort_updates
from afterward.chart.visit_updates import VisitHistory
from afterward.site_config.schema import Site

_FOLDED_TYPES = frozenset((PatientFact, EncounterFact, ListUpdateFact))


def fold_updates(
    facts: Iterable[Fact], site: Site, dropped_counts: Counter[str], hl7v2_visits: set[str] | None = None
) -> list[Fact]:
    """Return `facts`, with their partial updates replaced by the whole facts that result from them.

    Visits that have no start are counted in `dropped_counts`. The resources of the folded visits are added
    to `hl7v2_visits`.
    """
    facts = list(facts)
    candidates = [fact for fact in facts if type(fact) in _FOLDED_TYPES]
    if not any(map(is_partial_update, candidates)):
        return facts
    renamed = _map_renamed_visits(candidates)
    updated = {renamed.get(fact.resource, fact.resource) for fact in candidates if is_partial_update(fact)}
    merged_keys = {fact.key for fact in facts if type(fact) is MergeFact}
    updates_by_resource: dict[str, list[Fact]] = defaultdict(list)
    folded: list[Fact] = []
    for fact in facts:
        if type(fact) in _FOLDED_TYPES and (resource := renamed.get(fact.resource, fact.resource)) in updated:
            updates_by_resource[resource].append(fact)
        else:
            folded.append(fact)
    for resource, updates in updates_by_resource.items():
        updates = sort_updates(updates)
        history = VisitHistory(resource, site, merged_keys)
        for update in updates:
            if isinstance(update, EncounterFact):
                history.apply(update)
        list_updates = [update for update in updates if isinstance(update, ListUpdateFact)]
        folded += fold_list_updates(resource, list_updates, history)
        visit_versions = history.list_versions(dropped_counts)
        folded += visit_versions
        if hl7v2_visits is not None:
            hl7v2_visits.update(version.resource for version in visit_versions)
        folded += fold_patient_updates([update for update in updates if isinstance(update, PatientFact)])
    return folded


def _map_renamed_visits(facts: Iterable[Fact]) -> dict[str, str]:
    """Map the resource of each visit whose number has changed to its latest resource."""
    renamed: dict[str, str] = {}
    renames = (
        fact
        for fact in facts
        if isinstance(fact, EncounterFact) and fact.update and fact.update.previous_resource
    )
    for fact in sort_updates(renames):
        if fact.update and (previous := fact.update.previous_resource):
            renamed = {old: fact.resource if new == previous else new for old, new in renamed.items()}
            renamed |= {previous: fact.resource, fact.resource: fact.resource}
    return renamed
