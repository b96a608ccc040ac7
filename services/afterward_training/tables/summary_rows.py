"""Detect spreadsheet rows that describe no patient: a row of units below the header, and totals."""

import math

import polars as pl

from afterward.errors import UserError
from afterward_training.tables.numeric_parsing import is_missing, parse_numbers

_ID_COLUMNS = ("patient", "encounter")
_TOTAL_LABEL = r"(?i)^((grand |sub-?)?totals?|sum|summe|gesamt|mean|average|median|count)\s*:?$"
_PATIENT_VALUE = r"^([<>≤≥]|[A-Za-z]{1,2}\d{2}|\d+([.,]\d+)? [A-Za-zµ])"
"""Text that is a value rather than a unit: a bound, a code such as V45, or a number followed by its unit."""
_MIN_SUMMAND_COUNT = 6
"""With fewer non-zero cells above it, a patient's row could equal their sums by chance."""
_SAMPLE_ROW_COUNT = 200


def reject_summary_rows(table: pl.DataFrame) -> None:
    """Raise `UserError` if the normalized `table` has a row of units or totals."""
    if len(table) < 2 or not table.width:
        return
    total_index = _find_totals_row(table)
    if total_index is not None:
        raise UserError(
            f"Row {total_index + 1:,} holds a total or an average, not a patient's values. Delete that row."
        )
    if _is_units_row(table) or _is_only_row_without_id(table, 0):
        raise UserError(
            "Row 1 holds units or a second header, or lacks its id. Delete that row, or complete it."
        )


def _is_units_row(table: pl.DataFrame) -> bool:
    """Return whether the first row has more text than numbers in the columns that are numeric below it."""
    text_count = number_count = 0
    for column in table.head(_SAMPLE_ROW_COUNT).drop(_ID_COLUMNS, strict=False).iter_columns():
        if column[0] is None:
            continue
        if column.dtype != pl.String:
            number_count += 1
            continue
        first, rest = column.head(1), column.slice(1).filter(~is_missing(column.slice(1)))
        is_text = (
            parse_numbers(first, ",").is_null() & ~is_missing(first) & ~first.str.contains(_PATIENT_VALUE)
        )
        text_count += is_text[0] and len(rest) > 0 and not parse_numbers(rest, ",").has_nulls()
    return text_count > number_count


def _find_totals_row(table: pl.DataFrame) -> int | None:
    """Return the index of a row that contains totals or averages, or None."""
    last_index = len(table) - 1
    id_columns = [table[name] for name in _ID_COLUMNS if name in table.columns]
    for column in id_columns:
        if (is_total := column.str.contains(_TOTAL_LABEL)).any():
            return int(is_total.arg_true()[0])
    # In another column the label can be a category, as in "total" knee replacement.
    if not any(column[last_index] for column in id_columns):
        for column in table.select(pl.col(pl.String)).iter_columns():
            if column.tail(1).str.contains(_TOTAL_LABEL).any() and (column == column[last_index]).sum() == 1:
                return last_index
    return last_index if _is_only_row_without_id(table, last_index) or _is_last_row_sum(table) else None


def _is_only_row_without_id(table: pl.DataFrame, index: int) -> bool:
    """Return whether row `index` is the only non-empty row that has no id.

    At least two other rows are required as evidence that ids are always present.
    """
    names = [name for name in _ID_COLUMNS if name in table.columns]
    if not names or any(table[name][index] for name in names):
        return False
    filled = table.filter(pl.any_horizontal(pl.all().is_not_null()))
    without_id = filled.filter(pl.all_horizontal(pl.col(names).is_null()))
    return len(filled) > 2 and len(without_id) == 1 and any(value is not None for value in table.row(index))


def _is_last_row_sum(table: pl.DataFrame) -> bool:
    """Return whether each number in the last row is the sum of the column above it."""
    summand_count = 0
    for column in table.select(pl.col(pl.Float64)).iter_columns():
        if (total := column[-1]) is not None:
            summands = column.head(-1)
            if not math.isclose(total, summands.sum(), rel_tol=1e-3):
                return False
            summand_count += int((summands != 0).sum())
    return summand_count >= _MIN_SUMMAND_COUNT
