"""Traversal of the links between storage keys, shared by the state stores and the export reader.

A *holder* of an identifier key is a Patient key linked to it. An identifier is *overshared* if it has more
than `MAX_HOLDERS` holders that no other link leads to. Such an identifier is not followed.
"""

from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence, Sized
from itertools import islice

from afterward.chart.storage_keys import PATIENT_KEY_PREFIX, is_identifier_key, should_follow_links

MAX_HOLDERS = 32
"""An identifier that would add more Patients than this to a chart's keys identifies no patient."""

type Links = Mapping[str, Collection[str]]
"""Adjacency lists of the keys for which `afterward.chart.storage_keys.should_follow_links` is true."""


def iter_linked_key_sets(
    seed_keys: Iterable[str], links: Links, *, exclude_evaluated: bool = False
) -> Iterator[tuple[list[str], set[str]]]:
    """Yield `(evaluated_keys, read_keys)` for each connected set of keys that contains one of `seed_keys`.

    `evaluated_keys` are evaluated together. `read_keys` are the keys whose facts that needs, including shared
    keys such as a Medication's. Two sets can overlap around an overshared identifier: with
    `exclude_evaluated`, `read_keys` omits the keys that an earlier set evaluated.
    """
    already_evaluated: set[str] = set()
    for seed_key in seed_keys:
        if seed_key not in already_evaluated:
            evaluated_keys, read_keys = _find_linked_keys(seed_key, links)
            yield evaluated_keys, read_keys - already_evaluated if exclude_evaluated else read_keys
            already_evaluated.update(evaluated_keys)


def fetch_reachable_keys[Facts: Sized](
    seed_keys: Iterable[str],
    get_facts: Callable[[Sequence[str]], Sequence[Facts]],
    get_links: Callable[[Sequence[str]], Sequence[Collection[str]]],
) -> tuple[dict[str, Facts], Links]:
    """Fetch the facts by key and the links that `iter_linked_key_sets` needs for `seed_keys`.

    The search is breadth-first from all seeds at once, so each level costs one call of `get_facts` and one
    of `get_links`.
    """
    facts_by_key: dict[str, Facts] = {}
    links: dict[str, Collection[str]] = {}
    overshared_keys: list[str] = []
    frontier = list(seed_keys)
    while frontier:
        facts_by_key.update(zip(frontier, get_facts(frontier), strict=True))
        followed_keys = [key for key in frontier if should_follow_links(key, bool(facts_by_key[key]))]
        links.update(zip(followed_keys, get_links(followed_keys), strict=True))
        reached_keys: set[str] = set()
        for key in followed_keys:
            if _is_overshared(key, links[key], ()):
                overshared_keys.append(key)
                reached_keys.add(_select_holder(links[key]))
            else:
                reached_keys.update(links[key])
        frontier = [key for key in reached_keys if key not in facts_by_key]
        if not frontier:
            unblocked = (key for key in overshared_keys if not _is_overshared(key, links[key], facts_by_key))
            frontier = list({name for key in unblocked for name in links[key] if name not in facts_by_key})
    return facts_by_key, links


def _is_overshared(key: str, neighbors: Collection[str], visited: Container[str]) -> bool:
    """Return whether `key` is an identifier with over `MAX_HOLDERS` unvisited Patients in `neighbors`."""
    if len(neighbors) <= MAX_HOLDERS or not is_identifier_key(key):
        return False
    new_holders = (name for name in neighbors if name.startswith(PATIENT_KEY_PREFIX) and name not in visited)
    return next(islice(new_holders, MAX_HOLDERS, None), None) is not None


def _select_holder(neighbors: Collection[str]) -> str:
    """Return the lowest Patient key among the `neighbors` of an overshared identifier.

    If the holders are duplicates of one record, any of them leads to the rest.
    """
    return min(neighbor for neighbor in neighbors if neighbor.startswith(PATIENT_KEY_PREFIX))


def _find_linked_keys(seed_key: str, links: Links) -> tuple[list[str], set[str]]:
    """Return the keys that are evaluated with `seed_key`, and the keys whose facts are read for them."""
    evaluated_keys, read_keys, overshared_keys = _traverse_links(seed_key, links)
    if overshared_keys and not any(key.startswith(PATIENT_KEY_PREFIX) for key in evaluated_keys):
        holder_key = _select_holder(links[overshared_keys[0]])
        holder_evaluated_keys, holder_read_keys, _ = _traverse_links(holder_key, links)
        if seed_key in holder_read_keys:
            return holder_evaluated_keys, holder_read_keys
    return evaluated_keys, read_keys


def _traverse_links(seed_key: str, links: Links) -> tuple[list[str], set[str], list[str]]:
    """Search breadth-first from `seed_key`. Return the evaluated, read and skipped (overshared) keys.

    An identifier with over `MAX_HOLDERS` unvisited Patients is skipped, and is retried after other links have
    reached enough of them. A neighbor that has no entry in `links` is read but not evaluated.
    """
    evaluated_keys, visited, queue = [], {seed_key}, [seed_key]
    overshared_keys: list[str] = []
    while queue:
        for key in queue:  # The queue grows during iteration.
            if _is_overshared(key, links.get(key, ()), visited):
                overshared_keys.append(key)
                continue
            evaluated_keys.append(key)
            new_keys = [neighbor for neighbor in links.get(key, ()) if neighbor not in visited]
            visited.update(new_keys)
            queue += (neighbor for neighbor in new_keys if neighbor in links)
        queue = [key for key in overshared_keys if not _is_overshared(key, links[key], visited)]
        overshared_keys = [key for key in overshared_keys if key not in queue]
    return evaluated_keys or [seed_key], visited.difference(overshared_keys) | {seed_key}, overshared_keys
