"""Folding DG1, PR1 and IN1 segments into diagnoses, procedures and coverages."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from afterward.chart.facts import DiagnosisFact, Fact, ListEntry, ListUpdateFact, TreatmentFact
from afterward.chart.visit_updates import VisitHistory
from afterward.timestamps import Timestamp


def fold_list_updates(resource: str, updates: Sequence[ListUpdateFact], history: VisitHistory) -> list[Fact]:
    """Return the entries that remain after the sorted `updates` of `resource`, a visit or a patient.

    `history` has the visits of `resource`, and is told their principal and admitting diagnoses.
    """
    updates_by_list: dict[tuple[str, str, str], list[ListUpdateFact]] = defaultdict(list)
    for update in updates:
        updates_by_list[*history.find_owner(update.key, update.updated or 0.0), update.resource_type].append(
            update
        )
    facts: list[Fact] = []
    for (owner, key, resource_type), list_updates in updates_by_list.items():
        reasons = []
        encounter = owner if resource.startswith("Encounter/") else None
        for entry, first in _iter_current_entries(list_updates):
            if entry.fact is None:
                continue
            name = f"{resource_type}/{owner}/{entry.code}"
            fact = replace(entry.fact, resource=name, key=key, updated=first.updated, arrival=first.arrival)
            _set_known_time(fact, first.updated or 0.0, encounter)
            facts.append(fact)
            if entry.is_reason:
                reasons.append(name)
        if reasons:
            history.set_reasons(owner, tuple(reasons))
    return facts


def _iter_current_entries(updates: Sequence[ListUpdateFact]) -> Iterator[tuple[ListEntry, ListUpdateFact]]:
    """Yield the latest entry for each code that `updates` leave, with the first update that had the code.

    A snapshot from ADT leaves billing's entries, since ADT may know only the admitting diagnosis.
    """
    entries: dict[str, ListEntry] = {}
    billed_codes: set[str] = set()
    first_updates: dict[str, ListUpdateFact] = {}
    for update in updates:
        if update.is_snapshot:
            if update.is_billing:
                billed_codes.clear()
            entries = {name: entry for name, entry in entries.items() if entry.code in billed_codes}
        for entry in update.entries:
            if entry.fact is not None:
                entries[entry.identifier] = entry
                first_updates.setdefault(entry.code, update)
                if update.is_billing:
                    billed_codes.add(entry.code)
            elif entries.pop(entry.identifier, None) is None:
                entries = {name: other for name, other in entries.items() if other.code != entry.code}
    reason_codes = {entry.code for entry in entries.values() if entry.is_reason}
    for code, entry in {entry.code: entry for entry in entries.values()}.items():
        yield replace(entry, is_reason=code in reason_codes), first_updates[code]


def _set_known_time(fact: Fact, first_sent: Timestamp, encounter: str | None) -> None:
    """Set the `encounter` of a diagnosis or procedure, and make it known no earlier than `first_sent`."""
    if isinstance(fact, DiagnosisFact):
        fact.recorded, fact.encounter = first_sent, encounter
    elif isinstance(fact, TreatmentFact):
        fact.encounter = encounter
        if fact.available_at is not None:
            fact.available_at = max(fact.available_at, first_sent)
