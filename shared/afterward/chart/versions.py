"""Selection of the latest version of a resource, independent of arrival order."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter

from msgspec import msgpack
from msgspec.structs import replace

from afterward.chart.facts import (
    BaseFact,
    EncounterFact,
    Fact,
    ListUpdateFact,
    ObservationFact,
    PatientFact,
    Tombstone,
)
from afterward.chart.storage_keys import CONTAINED
from afterward.timestamps import Timestamp

MAX_CLOCK_SKEW = 300.0
"""Seconds by which a `lastUpdated` may follow its arrival."""
FUTURE_LAST_UPDATED = "meta.lastUpdated values that lie in the future, and were ignored"
BACKFILL_OFFSET = 2.0**50
"""Subtracted from the `arrival` of backfill, which then sorts before every live version."""

_RANKS: tuple[Callable[[BaseFact], float | None], ...] = (
    attrgetter("updated"),
    attrgetter("version"),
    lambda fact: fact.issued if isinstance(fact, ObservationFact) else None,
    lambda fact: fact.progress if isinstance(fact, ObservationFact) else None,
)


def ignore_future_update(fact: BaseFact, received: Timestamp) -> None:
    """Clear `fact.updated` if it is more than `MAX_CLOCK_SKEW` after `received`.

    For a deletion or a partial update it is clamped to that limit instead.
    """
    if fact.updated is not None and fact.updated > received + MAX_CLOCK_SKEW:
        fact.updated = received + MAX_CLOCK_SKEW if is_deletion(fact) or is_partial_update(fact) else None


def is_partial_update(fact: BaseFact) -> bool:
    """Return whether `fact` comes from an HL7 v2 message, and must be folded with the earlier ones."""
    if type(fact) is EncounterFact:
        return fact.update is not None
    return fact.changes is not None if type(fact) is PatientFact else type(fact) is ListUpdateFact


def is_deletion(fact: BaseFact) -> bool:
    return isinstance(fact, Tombstone) and fact.deleted


def select_latest_version[V: BaseFact](versions: Sequence[V]) -> V:
    """Return the latest of `versions`: by `updated`, `version`, `issued`, status, then arrival.

    Each rank eliminates only versions known to be lower in it, so the order of `versions` does not matter.
    """
    if len(versions) == 1:
        return versions[0]
    versions = [fact for fact in versions if not _is_undone_deletion(fact, versions)]
    for rank in _RANKS:
        max_rank = max((value for fact in versions if (value := rank(fact)) is not None), default=None)
        versions = [fact for fact in versions if rank(fact) in (None, max_rank)]
        if len(versions) == 1:
            return versions[0]
    candidates = [fact for fact in versions if fact.arrival >= 0] or versions
    last = max(candidates, key=lambda fact: (fact.arrival, _serialize_content(fact)))
    for fact in candidates:
        if is_deletion(fact) and fact.updated in (None, last.updated):
            return fact
    return _preserve_backfill_flag(last, versions) if isinstance(last, EncounterFact) else last


def _is_undone_deletion(fact: BaseFact, versions: Sequence[BaseFact]) -> bool:
    """Return whether `fact` is a deletion, and a later message has a `lastUpdated` after it arrived."""
    if not isinstance(fact, Tombstone) or fact.received is None:
        return False
    return any(
        version.arrival > fact.arrival
        and (version.updated or 0.0) > fact.received
        and not is_deletion(version)
        for version in versions
    )


def _preserve_backfill_flag[V: BaseFact](last: V, versions: Sequence[V]) -> V:
    """Return `last`, still flagged as backfill if it only resends backfill, as overlapping polls do."""
    first, content = min(versions, key=_get_arrival_index), _serialize_content(last)
    if (
        isinstance(first, EncounterFact)
        and first.is_backfill
        and all(_serialize_content(fact) == content for fact in versions)
    ):
        return replace(first, arrival=last.arrival)
    return last


def _get_arrival_index(fact: BaseFact) -> float:
    """Return the index of `fact` in order of arrival, whether or not it is backfill."""
    return fact.arrival % BACKFILL_OFFSET


def _serialize_content(fact: BaseFact) -> bytes:
    """Serialize `fact` without its arrival and backfill flag, for comparison."""
    if isinstance(fact, EncounterFact):
        fact = replace(fact, is_backfill=False)
    return msgpack.encode(replace(fact, arrival=0.0))


def select_latest_observation[V: BaseFact](versions: Sequence[V]) -> V:
    """Return the latest of `versions`, of any fact type. An Observation keeps its earliest `available_at`."""
    fact = select_latest_version(versions)
    if isinstance(fact, ObservationFact):
        return replace(
            fact,
            available_at=min(
                version.available_at for version in versions if isinstance(version, ObservationFact)
            ),
        )
    return fact


def resolve_versions(facts: Iterable[Fact]) -> tuple[dict[str, Fact], dict[str, list[Fact]]]:
    """Return the latest version of each resource, and all versions of the resources that have several."""
    current: dict[str, Fact] = {}
    versions: dict[str, list[Fact]] = {}
    for fact in facts:
        first = current.setdefault(fact.resource, fact)
        if first is not fact:
            versions.setdefault(fact.resource, [first]).append(fact)
    for resource, all_versions in versions.items():
        current[resource] = select_latest_observation(all_versions)
    return current, versions


def is_outdated(contained: Fact, current: Mapping[str, Fact], versions: Mapping[str, list[Fact]]) -> bool:
    """Return whether the latest version of the container of `contained` no longer includes it.

    This relies on the parser emitting a container before its contained resources.
    """
    container = current.get(contained.resource.rpartition(CONTAINED)[0])
    if container is None:
        return False
    version_infos = [_extract_version_info(fact) for fact in versions.get(contained.resource, (contained,))]
    container_version = container if is_deletion(container) else _extract_version_info(container)
    return select_latest_version([container_version, *version_infos]) is container_version


def _extract_version_info(fact: BaseFact) -> BaseFact:
    """Return only the identity and version fields of `fact`."""
    return BaseFact(fact.resource, fact.key, fact.updated, fact.version, fact.arrival)


def sort_updates[V: BaseFact](updates: Iterable[V]) -> list[V]:
    """Return `updates` in order of `updated`, then arrival. A resent one keeps only its first arrival."""
    unique: dict[bytes, V] = {}
    for update in sorted(updates, key=get_creation_order):
        unique.setdefault(_serialize_content(update), update)
    return list(unique.values())


def get_creation_order(fact: BaseFact) -> tuple[Timestamp, float]:
    """Return a sort key that orders facts of different resources, oldest first."""
    return fact.updated or 0.0, _get_arrival_index(fact)
