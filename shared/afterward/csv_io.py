"""CSV reading and spreadsheet formula escaping."""

import csv
import gzip
import re
from _csv import Reader
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

lazy import polars as pl

_FORMULA_PREFIXES = r"=+\-@"
_FORMULA = re.compile(rf"[\t\r\n]|\s*[{_FORMULA_PREFIXES}＝＋－＠]")
# Where the list separator is a semicolon, a spreadsheet begins a new cell there, inside quotes too.
_EMBEDDED_FORMULA = re.compile(rf'([;\t\r\n])(?=[\s"]*[{_FORMULA_PREFIXES}])')
_AUTO_CONVERTED = re.compile(r"0\d+|\d{12,}|\d+(\.\d*)?[eE][+-]?\d+|\d{1,4}([-/]\d{1,4}){1,2}")
_FHIR_ID_PATTERN = r"^[A-Za-z0-9.-]+$"


def open_csv(path: Path, *, is_gzipped: bool = False) -> TextIO:
    """Open `path` for `create_csv_reader`, as UTF-8 with an optional byte-order mark."""
    if is_gzipped:
        return gzip.open(path, "rt", encoding="utf-8-sig", newline="")
    return path.open(encoding="utf-8-sig", newline="")


def create_csv_reader(
    lines: Iterable[str], delimiter: str = ",", *, is_quoted: bool = True, skip_initial_space: bool = False
) -> Reader:
    """Return a reader of the cells in `lines`, which raises `csv.Error` on malformed quoting.

    If `is_quoted` is false, quotation marks are ordinary characters.
    """
    return csv.reader(
        lines,
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        skipinitialspace=skip_initial_space,
        strict=True,
    )


def escape_cell(value: str | None) -> str:
    """Return `value` with apostrophes that make a spreadsheet display it as text.

    This disables formulas, and the conversion of a record number to a number or a date. Use it in
    exports that people read.
    """
    text = _EMBEDDED_FORMULA.sub(r"\1'", value or "")
    return f"'{text}" if _FORMULA.match(text) or _AUTO_CONVERTED.fullmatch(text) else text


def escape_column(cells: pl.Expr) -> pl.Expr:
    """Prefix with an apostrophe each of `cells` that a spreadsheet would run as a formula.

    Unlike `escape_cell`, it never changes a valid FHIR id. Use it in tables that programs read back.
    """
    is_formula = cells.str.contains(rf"^\s*[{_FORMULA_PREFIXES}]") & ~cells.str.contains(_FHIR_ID_PATTERN)
    return pl.when(is_formula).then(cells.str.replace("^", "'")).otherwise(cells)
