"""Read a CSV or Parquet table into numeric and text columns.

Error messages name rows and columns, never a cell's content, which is patient data.
"""

import csv
import gzip
from collections import Counter
from collections.abc import Iterator
from itertools import batched
from pathlib import Path

import polars as pl

from afterward.csv_io import create_csv_reader, open_csv
from afterward.errors import UserError
from afterward_training.tables.delimiters import detect_delimiter
from afterward_training.tables.numeric_parsing import parse_numeric_columns
from afterward_training.tables.summary_rows import reject_summary_rows

RESERVED_COLUMNS = ("patient", "encounter", "as_of", "label")
MAX_COLUMNS = 2_000
_DELIMITED_SUFFIXES = (".csv", ".tsv", ".csv.gz")
_WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods")
_ROW_BATCH_SIZE = 5_000


def is_table(path: Path) -> bool:
    """Return whether `path` has a table's suffix. Workbooks count, so that `read_table` can reject them."""
    return path.name.lower().endswith((*_DELIMITED_SUFFIXES, *_WORKBOOK_SUFFIXES, ".parquet"))


def read_table(path: Path) -> pl.DataFrame:
    """Read and normalize the table at `path`. Raises `UserError` if it is unsupported or malformed."""
    name = path.name.lower()
    if not name.endswith((*_DELIMITED_SUFFIXES, ".parquet")):
        raise UserError(f"{path} is not a .csv or .parquet table. From a spreadsheet, save it as CSV UTF-8.")
    try:
        if name.endswith(".parquet"):
            table = normalize_table(pl.read_parquet(path.read_bytes()))
        else:
            with open_csv(path, is_gzipped=name.endswith(".gz")) as text:
                table = normalize_table(_read_delimited(text))
        reject_summary_rows(table)
        return table
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except (csv.Error, EOFError, gzip.BadGzipFile, pl.exceptions.PolarsError) as error:
        raise UserError(f"{path} is corrupt or truncated ({type(error).__name__}).") from None
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def normalize_table(table: pl.DataFrame) -> pl.DataFrame:
    """Return `table` with ids and times as text, and each all-numeric column as floats.

    Reserved column names are normalized, and unnamed columns are dropped.
    """
    names = _parse_header(table.columns)
    columns = []
    for name, column in zip(names, table.iter_columns(), strict=True):
        if column.dtype.is_nested() or column.dtype == pl.Binary:
            raise UserError(f"Column '{name}' holds {column.dtype}, not numbers or text.")
        if name:
            columns.append(_normalize_column(column.alias(name)))
    return parse_numeric_columns(pl.DataFrame(columns), keep_text=RESERVED_COLUMNS[:3])


def _normalize_column(column: pl.Series) -> pl.Series:
    """Cast `column` to floats if it is numeric and not an id or time, otherwise to trimmed text."""
    if column.name not in RESERVED_COLUMNS[:3] and (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        return column.cast(pl.Float64).fill_nan(None)
    if column.dtype.is_float():  # Integer ids that a library converted to floats.
        column = column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return column.cast(pl.String).str.strip_chars().replace("", None)


def normalize_name(name: str) -> str:
    """Return `name` in lower case, with underscores for spaces and hyphens."""
    return name.strip().lower().replace(" ", "_").replace("-", "_")


def _parse_header_cell(cell: str) -> str:
    """Return the column name for a header cell, or "" for the index column of pandas or R.

    Reserved and `meta_` names are normalized. Other names are unchanged.
    """
    normalized = normalize_name(cell)
    if normalized in RESERVED_COLUMNS or normalized.startswith("meta_"):
        return normalized
    return "" if cell.startswith("Unnamed: ") else cell


def _parse_header(header: list[str]) -> list[str]:
    """Return the column names for `header`. Raises `UserError` for duplicates or too many columns."""
    if len(header) > MAX_COLUMNS:
        raise UserError(f"It has {len(header):,} columns, and the limit is {MAX_COLUMNS:,}.")
    names = [_parse_header_cell(cell.strip()) for cell in header]
    if duplicates := [name for name, count in Counter(names).items() if name and count > 1]:
        raise UserError(f"The header names '{duplicates[0]}' more than once. Is the first line the header?")
    return names


def _read_delimited(text: Iterator[str]) -> pl.DataFrame:
    """Read delimited text into a table in which every column is text."""
    delimiter, text = detect_delimiter(text)
    lines = create_csv_reader(text, delimiter, skip_initial_space=True)
    header = _parse_header(next(lines))
    if len(header) > 1 and sum(map(bool, header)) <= 1:
        raise UserError("The first line must be the header. Remove any title above it.")
    schema = {name or f"Unnamed: {index}": pl.String for index, name in enumerate(header)}
    chunks = [pl.DataFrame(schema=schema)]
    for chunk in batched(_iter_data_rows(lines, header), _ROW_BATCH_SIZE, strict=False):
        chunks.append(pl.DataFrame(chunk, schema=schema, orient="row"))
    return pl.concat(chunks)


def _iter_data_rows(lines: Iterator[list[str]], header: list[str]) -> Iterator[list[str]]:
    """Yield the data rows. Raises `UserError` if a row's cell count differs from that of `header`.

    Rows of empty cells are preserved, except for trailing ones, which spreadsheets often append.
    """
    width, pending_empty_rows = len(header), 0
    for row_number, cells in enumerate(lines, 1):
        if not any(map(str.strip, cells)):
            pending_empty_rows += len(cells) > 1 or width == 1
            continue
        if len(cells) != width:
            raise UserError(
                f"Row {row_number:,} has {len(cells)} cells and the header has {width}. The first line "
                "must be the header, and a cell that holds the delimiter must be in quotes."
            )
        if row_number == 1 and width > 1 and not "".join(cells).strip("-–— "):
            raise UserError("Row 1 holds only dashes, as a row of units does. Delete that row.")
        yield from [[""] * width] * pending_empty_rows
        yield cells
        pending_empty_rows = 0
