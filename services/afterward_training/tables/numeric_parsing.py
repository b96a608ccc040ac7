"""Parse numbers in the formats that spreadsheets export. Ambiguous formats are rejected."""

from collections.abc import Sequence

import polars as pl

from afterward.errors import UserError

_NULL_TOKENS = ("na", "n/a", "#n/a", "nan", "null", "<na>", "?")
_NUMERIC_NULL_TOKENS = (*_NULL_TOKENS, "none", ".", "-")
"""In a column of text these can be categories: an HbA1c of "None" means that it was not ordered."""
_DECIMAL_COMMA_PATTERN = r"^[-+]?\d*,\d+([eE][-+]?\d+)?$"
_AMBIGUOUS_PATTERN = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
"""Ambiguous: the separator marks either thousands or three decimals."""
_FORMATTED_NUMBER_PATTERN = r"^[-+−(']?\s*[$€£]?\s*\d[\d.,'’\s]*[%$€£)]?$"
_CODE_PATTERN = r"^[A-Za-z]{1,2}\d"


def parse_numeric_columns(table: pl.DataFrame, keep_text: Sequence[str]) -> pl.DataFrame:
    """Convert each text column that contains only numbers to floats, except those in `keep_text`.

    A comma is read as a decimal separator only if some column uses it unambiguously.
    """
    text_columns = [
        column
        for column in table.iter_columns()
        if column.dtype == pl.String and column.name not in keep_text
    ]
    distinct = {column.name: column.unique().drop_nulls() for column in text_columns}
    decimal_comma = any(
        (values.str.contains(_DECIMAL_COMMA_PATTERN) & ~values.str.contains(_AMBIGUOUS_PATTERN)).any()
        and not values.str.contains(r"\d\.\d").any()
        and parse_numbers(values, ",").null_count() == is_missing(values).sum()
        for values in distinct.values()
    )
    return table.with_columns(
        _parse_column(column, distinct[column.name], decimal_comma) for column in text_columns
    )


def is_missing(values: pl.Series) -> pl.Series:
    """Return a mask of the text `values` that denote a missing number, such as "NA"."""
    return values.str.to_lowercase().is_in(_NUMERIC_NULL_TOKENS)


def parse_numbers(values: pl.Series, decimal_separator: str = ".") -> pl.Series:
    """Parse text `values` as floats, with true and false as 1 and 0, and null for any other text."""
    normalized = values.str.to_lowercase().replace({"true": "1", "false": "0"})
    return (
        normalized.str.replace(decimal_separator, ".", literal=True)
        .cast(pl.Float64, strict=False)
        .fill_nan(None)
    )


def _parse_column(column: pl.Series, distinct_values: pl.Series, decimal_comma: bool) -> pl.Series:
    """Return `column` as floats if all of its `distinct_values` are numbers, otherwise as text.

    Raises `UserError` if the table has decimal commas and this column's points may separate thousands.
    """
    distinct_values = distinct_values.filter(~is_missing(distinct_values))
    with_point = distinct_values.filter(distinct_values.str.contains(".", literal=True))
    if parse_numbers(distinct_values, ",").null_count():
        return column.set(column.str.to_lowercase().is_in(_NULL_TOKENS).fill_null(False), None)
    with_comma = distinct_values.filter(distinct_values.str.contains(",", literal=True))
    if len(with_comma) and (len(with_point) or not decimal_comma):
        return column  # If a model uses it, `require_numeric_column` rejects it.
    if decimal_comma and len(with_point) and with_point.str.contains(_AMBIGUOUS_PATTERN).all():
        raise _make_ambiguity_error(column, with_point)
    return parse_numbers(column, ",")


def _make_ambiguity_error(column: pl.Series, values: pl.Series) -> UserError:
    """Return the error for the first row of `column` that has one of the ambiguous `values`."""
    return UserError(
        f"In column '{column.name}', row {format_first_row(column.is_in(values.to_list()))}, a comma or "
        "point could mark either decimals or thousands. Save numbers with one decimal mark and no "
        "thousands separators."
    )


def format_first_row(mask: pl.Series) -> str:
    """Format the number of the first true row of `mask`, counting from 1 below the header."""
    return f"{mask.arg_true()[0] + 1:,}"


def is_mostly_numeric_text(column: pl.Series) -> bool:
    """Return whether most values of a text `column` are numbers.

    Returns False for codes such as ICD-9, of which some start with a letter.
    """
    values = column.filter(~is_missing(column))
    is_number = parse_numbers(values, ",").is_not_null() | values.str.contains(_FORMATTED_NUMBER_PATTERN)
    non_numeric = values.filter(~is_number)
    return 2 * len(non_numeric) < len(values) and not (
        len(non_numeric) and non_numeric.str.contains(_CODE_PATTERN).all()
    )


def require_numeric_column(column: pl.Series, remediation: str = "") -> None:
    """Raise `UserError` unless `column` is numeric and finite. `remediation` ends the message for text."""
    if column.dtype == pl.String:
        is_unparsable = parse_numbers(column, ",").is_null() & ~is_missing(column)
        if not is_unparsable.any():
            raise _make_ambiguity_error(column, column.filter(column.str.contains(",", literal=True)))
        raise UserError(
            f"Column '{column.name}' must hold plain numbers, but row {format_first_row(is_unparsable)} "
            "holds other text, such as a unit, '<' or a thousands separator. Correct it, or leave the cell "
            f"empty.{remediation}"
        )
    # Models work in single precision.
    if (is_too_large := column.abs() > 1e30).any():
        raise UserError(
            f"Column '{column.name}', row {format_first_row(is_too_large)}, is infinite or above 1e30 "
            "in magnitude."
        )
