"""Deduplicate a table to one row per encounter. Duplicates would inflate a report's counts and savings."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from afterward.errors import UserError
from afterward.models.arrays import BoolArray, IntArray


def drop_repeats(
    table: pl.DataFrame, rows: IntArray, key: Sequence[str], compared_columns: Sequence[str]
) -> IntArray:
    """Return the indices in `rows` of the first row with each value of the columns `key`.

    A row whose last `key` column is null is never a duplicate. Raises `UserError` if a duplicate differs from
    the first row in any of `compared_columns`.
    """
    first_row_by_key: dict[tuple[object, ...], int] = {}
    first_rows = np.array(
        [
            row if values[-1] is None else first_row_by_key.setdefault(values, row)
            for row, values in zip(rows.tolist(), table.select(key)[rows].iter_rows(), strict=True)
        ],
        dtype=np.int64,
    )
    is_repeat: BoolArray = first_rows != rows
    repeats, originals = rows[is_repeat], first_rows[is_repeat]
    for name in compared_columns:
        differs = table[name].gather(repeats).ne_missing(table[name].gather(originals))
        if differs.any():
            index = differs.arg_true()[0]
            raise UserError(
                f"Rows {originals[index] + 1:,} and {repeats[index] + 1:,} have the same '{key[-1]}' but "
                f"differ in '{name}'. Keep one row for each encounter, from the time at which the team acts."
            )
    return rows[~is_repeat]
