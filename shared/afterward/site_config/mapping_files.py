"""Reading the mapping tables, SNOMED maps and value sets of a site file. Errors are `ValueError`s."""

import csv
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from afterward.csv_io import create_csv_reader, open_csv
from afterward.terminology.systems import is_snomed

_MONTH = "(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_REFORMATTED_CODE_PATTERNS = {
    "a rounded number": re.compile(r"\d([.,]\d+)?[eE]\+\d+|\d{15}0{1,3}"),
    "a formatted number": re.compile(r"\d{4,}[.,]0+|\d{1,3}(,\d{3})+(\.0+)?"),
    "a date": re.compile(rf"{_MONTH}-\d\d|\d\d?-{_MONTH}|\d\d?/\d\d?/\d{{4}}|\d{{4}}-\d\d-01( 00:00:00)?"),
}
_MAX_TITLE_LINES = 20
_ICD_10_REFSETS = ("", "447562003", "6011000124106", "999002271000000101")
"""Unnamed, international, US and UK. A release keeps its other maps in the same file."""


@contextmanager
def annotate_errors(location: str) -> Iterator[None]:
    """Prefix `location` to the message of a `ValueError` that the block raises."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{location}: {error}") from None


@contextmanager
def _open_mapping_file(path: Path) -> Iterator[TextIO]:
    """Open `path` as UTF-8 text, converting I/O and decoding errors in the block to `ValueError`."""
    try:
        with open_csv(path) as file:
            yield file
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8' in Excel)") from None


def iter_table_rows(
    path: Path, required: Mapping[str, Sequence[str]], optional: Mapping[str, Sequence[str]]
) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the location ("path, line N") and the cells of each non-blank row of the table at `path`.

    `required` and `optional` map each key of the yielded row to the headings that its column may have.
    `required` must include `code`. The delimiter is detected, and title lines are skipped.
    """
    with _open_mapping_file(path) as file:
        first_lines = list(islice(file, _MAX_TITLE_LINES))
        header_index = _find_header_index(first_lines, required["code"])
        header = first_lines[header_index] if first_lines else ""
        delimiter = max(",;\t", key=header.count)
        # RF2 files are tab-separated and never quoted, though their text has quotation marks.
        lines = chain([header], first_lines[header_index + 1 :], file)
        reader = create_csv_reader(lines, delimiter, is_quoted="\tmapTarget" not in header)
        try:
            headings = [cell.strip().lower() for cell in next(reader)]
            with annotate_errors(str(path)):
                columns = _find_column_indices(headings, required, optional)
            location = None
            for cells in reader:
                cells = [cell.strip() for cell in cells]
                if not any(cells):
                    continue
                location = f"{path}, line {header_index + reader.line_num}"
                if any(cells[len(headings) :]):
                    raise ValueError(f"{location}: it has more cells than there are headings")
                row = dict.fromkeys([*required, *optional], "")
                row |= {name: cells[index] for name, index in columns.items() if index < len(cells)}
                _reject_corrupted_code(location, row["code"])
                yield location, row
            if location is None:
                raise ValueError(f"{path} has no rows below its headings")
        except csv.Error as error:
            raise ValueError(f"{path}, line {header_index + reader.line_num}: {error}") from None


def _find_header_index(lines: list[str], spellings: Sequence[str]) -> int:
    """Return the index of the first of `lines` with a cell in `spellings`, else of the first non-blank one.

    Spreadsheets put titles, or `sep=;`, above the header.
    """
    for index, line in enumerate(lines):
        cells = {cell.strip().strip('"').strip() for cell in re.split(r"[,;\t]", line.lower())}
        if not cells.isdisjoint(map(str.lower, spellings)):
            return index
    return next((index for index, line in enumerate(lines) if line.strip()), 0)


def _reject_corrupted_code(location: str, code: str) -> None:
    """Raise `ValueError` if `code` has an invisible character or was reformatted by a spreadsheet.

    Such a code would match nothing, and its results would be lost.
    """
    if not code.replace("\N{NO-BREAK SPACE}", " ").isprintable():
        raise ValueError(f"{location}: the code {code!r} contains an invisible character")
    for description, pattern in _REFORMATTED_CODE_PATTERNS.items():
        if pattern.fullmatch(code) and not is_snomed(code):
            raise ValueError(
                f"{location}: a spreadsheet seems to have made the code {description}, '{code}'. "
                "Format the column as text and enter it again"
            )


def _find_column_indices(
    headings: list[str], required: Mapping[str, Sequence[str]], optional: Mapping[str, Sequence[str]]
) -> dict[str, int]:
    """Return the column index in `headings` of each key of `required` and `optional` that is present.

    Raises `ValueError` if a required column is missing or a column is duplicated.
    """
    columns = {}
    for name, spellings in {**required, **optional}.items():
        indices = [index for index, heading in enumerate(headings) if heading in map(str.lower, spellings)]
        if len(indices) > 1:
            raise ValueError(f"it has more than one '{spellings[0]}' column")
        if indices:
            columns[name] = indices[0]
        elif name in required:
            heading_list = ", ".join(f"'{heading}'" for heading in headings[:20]) or "none"
            raise ValueError(f"it has no column '{spellings[0]}'. Its headings are: {heading_list}")
    return columns


def read_snomed_map(path: Path) -> dict[str, tuple[str, ...]]:
    """Return the ICD-10 codes of each SNOMED concept, from a two-column table or an RF2 extended map."""
    required = {"code": ["snomed", "referencedComponentId"], "target": ["icd10", "icd-10", "mapTarget"]}
    optional = {name: [name] for name in ("id", "effectiveTime", "active", "refsetId", "mapRule")}
    latest_rows: dict[str, tuple[str, str, str]] = {}
    for location, row in iter_table_rows(path, required, optional):
        if row["refsetId"] not in _ICD_10_REFSETS:
            continue
        # Only default rules apply: those on age, sex or another diagnosis need more than the code.
        is_applicable = row["active"] != "0" and row["mapRule"].upper() in ("", "TRUE", "OTHERWISE TRUE")
        target = row["target"].rstrip("?") if is_applicable and not row["target"].startswith("#") else ""
        if not re.fullmatch(r"[0-9]{6,18}", row["code"]):
            raise ValueError(f"{location}: '{row['code']}' is not a SNOMED code")
        if target and not re.match(r"[A-Za-z][0-9][0-9A-Za-z][.0-9A-Za-z*†+-]*$", target):
            raise ValueError(f"{location}: '{target}' is not an ICD-10 code. Give each code a row of its own")
        # A full release keeps every version of a row.
        member, version = row["id"] if row["effectiveTime"] else location, row["effectiveTime"]
        latest_rows[member] = max(latest_rows.get(member, ("", "", "")), (version, row["code"], target))
    equivalents: dict[str, tuple[str, ...]] = {}
    for _, code, target in latest_rows.values():
        if target:
            equivalents[code] = (*equivalents.get(code, ()), target)
    if not equivalents:
        raise ValueError(f"{path} maps no SNOMED code to ICD-10")
    return equivalents


def read_value_set(path: Path) -> list[tuple[str, str]]:
    """Return the system and code of each member of the expanded ValueSet at `path`."""
    with _open_mapping_file(path) as file:
        text = file.read()
    try:
        value_set = json.loads(text)
        expansion = value_set["expansion"]
        members = list(_iter_members(expansion))
        is_partial = expansion.get("offset", 0) > 0 or expansion.get("total", 0) > len(members)
    except json.JSONDecodeError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    except KeyError, TypeError, AttributeError, RecursionError:
        raise ValueError(f"{path} is not an expanded ValueSet. Save the result of ValueSet/$expand") from None
    if is_partial or not members:
        raise ValueError(f"{path} holds no codes, or only one page of them. Expand it with a larger 'count'")
    return members


def _iter_members(node: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the system and code of each entry nested under `contains` in `node`."""
    for entry in node.get("contains", []):
        if "code" in entry:
            yield entry["system"].strip(), entry["code"].strip()
        yield from _iter_members(entry)
