"""Select the LACE points that the LACE model scores: those after late coding.

A trained model instead receives column `lace` as it was at discharge.
"""

import polars as pl

from afterward.models.lace import AMENDED_POINTS_COLUMN
from afterward_training.tables.numeric_parsing import require_numeric_column


def apply_amended_lace(table: pl.DataFrame) -> pl.DataFrame:
    """Return `table` with the points after late coding in column `lace`, in the rows that have them."""
    if not {"lace", AMENDED_POINTS_COLUMN} <= set(table.columns):
        return table
    require_numeric_column(table[AMENDED_POINTS_COLUMN])
    return table.with_columns(lace=pl.coalesce(AMENDED_POINTS_COLUMN, "lace"))
