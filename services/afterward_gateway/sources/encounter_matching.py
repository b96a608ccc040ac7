"""Matching a server's Encounters to the visits that the feed reported under other ids."""

from collections.abc import Sequence
from math import inf

from afterward.chart.facts import EncounterFact
from afterward.timestamps import HOUR, Timestamp

_START_TOLERANCE_SECONDS = HOUR
_STAY_KINDS = ("inpatient", "observation")


def find_matching_visit(encounter: EncounterFact, visits: Sequence[EncounterFact]) -> EncounterFact | None:
    """Return the one of `visits` that is the server's `encounter`, or None.

    The first rule with a match decides: the same id; the same kind and time; the same visit number; the same
    start. Times are needed because Cerner gives an Encounter only an account number.
    """
    rules = (_has_same_id, _has_same_kind_and_time, _has_same_number, _has_same_start)
    for rule in rules:
        if matches := [visit for visit in visits if rule(encounter, visit)]:
            return min(matches, key=lambda visit: abs(visit.start - encounter.start))
    return None


def _has_same_id(encounter: EncounterFact, visit: EncounterFact) -> bool:
    return encounter.resource == visit.resource


def _has_same_number(encounter: EncounterFact, visit: EncounterFact) -> bool:
    return not set(encounter.identifiers).isdisjoint(visit.identifiers)


def _has_same_kind_and_time(encounter: EncounterFact, visit: EncounterFact) -> bool:
    if encounter.kind != visit.kind:
        return False
    has_overlap = encounter.start < _get_end(visit) and visit.start < _get_end(encounter)
    return has_overlap or abs(encounter.start - visit.start) <= _START_TOLERANCE_SECONDS


def _has_same_start(encounter: EncounterFact, visit: EncounterFact) -> bool:
    """Return whether an unclassified `encounter` starts with `visit`, or an ED one with its ED phase."""
    starts = {"unknown": (visit.start, visit.emergency_from), "emergency": (visit.emergency_from,)}
    return any(
        start is not None and abs(encounter.start - start) <= _START_TOLERANCE_SECONDS
        for start in starts.get(encounter.kind, ())
    )


def _get_end(visit: EncounterFact) -> Timestamp:
    """Return the end of `visit`. Without one, only an open stay continues: other visits are left open."""
    if visit.end is not None:
        return visit.end
    return inf if visit.kind in _STAY_KINDS and visit.state == "open" else visit.start
