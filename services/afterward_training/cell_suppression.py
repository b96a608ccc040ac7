"""Small-cell suppression, which keeps small groups of patients out of a shared report."""

from collections.abc import Sequence

import numpy as np

from afterward.models.arrays import BoolArray, IntArray

MIN_CELL_SIZE = 11
"""The smallest count that a table cell may show, as in the US Medicare rule for published tables."""
_MAX_GROUPS = 12


def select_reportable_groups(
    names: Sequence[str | None], label: IntArray, patient: IntArray
) -> dict[str, BoolArray]:
    """Return a row mask for each group with `MIN_CELL_SIZE` patients both with and without the outcome.

    `names` has each row's group. The other groups are pooled, and the pool absorbs further groups until it is
    large enough, so that no small count can be derived by subtraction. The result is empty if only the pool
    remains.
    """

    def is_reportable(rows: BoolArray) -> bool:
        return all(
            len(np.unique(patient[rows & (label == label_value)])) >= MIN_CELL_SIZE for label_value in (0, 1)
        )

    row_names = np.array(["not recorded" if name is None else name for name in names], dtype=object)
    group_indices = {name: index for index, name in enumerate(dict.fromkeys(row_names))}
    group = np.array([group_indices[name] for name in row_names])
    sizes = np.bincount(group)
    largest = sorted(group_indices, key=lambda name: -sizes[group_indices[name]])[:_MAX_GROUPS]
    reportable = [name for name in largest if is_reportable(group == group_indices[name])]
    pool = ~np.isin(group, [group_indices[name] for name in reportable])
    while reportable and pool.any() and not is_reportable(pool):
        pool |= group == group_indices[reportable.pop()]
    groups = {name: group == group_indices[name] for name in sorted(reportable, key=_get_sort_key)}
    return groups | ({"all others": pool} if reportable and pool.any() else {})


def _get_sort_key(name: str) -> tuple[bool, bool, str]:
    """Return a key that sorts alphabetically, with "under" or "<" first and "not recorded" last."""
    return name == "not recorded", not name.lower().startswith(("under", "<")), name.lower()
