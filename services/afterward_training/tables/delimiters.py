"""Detect the delimiter of a text table."""

import re
from collections.abc import Iterator
from itertools import chain, dropwhile, islice

from afterward.errors import UserError

_DELIMITERS = ",;\t|"
_SAMPLE_LINE_COUNT = 20
_EXCEL_DIRECTIVE = re.compile(r'("?)sep=(.*)\1', re.IGNORECASE)


def detect_delimiter(lines: Iterator[str]) -> tuple[str, Iterator[str]]:
    """Return the delimiter, and an iterator over `lines` that starts at the header.

    Excel's `sep=` directive is honoured. Raises `UserError` if it is invalid or there is no header.
    """
    sample = _read_sample(lines)
    if not sample:
        raise UserError("The file is empty.")
    if directive := _EXCEL_DIRECTIVE.fullmatch(sample[0].rstrip("\r\n")):
        delimiter = directive[2][:1]
        if not delimiter or delimiter in '" ':
            raise UserError("'sep=' on the first line must be followed by one delimiter, as in 'sep=;'.")
        lines = chain(sample[1:], lines)
        if not (sample := _read_sample(lines)):
            raise UserError("The file has a 'sep=' line but no header.")
    else:
        delimiter = max(_DELIMITERS, key=lambda candidate: _rank_delimiter(candidate, sample))
    return delimiter, chain(sample, lines)


def _read_sample(lines: Iterator[str]) -> list[str]:
    """Consume and return up to `_SAMPLE_LINE_COUNT` lines, after skipping leading blank ones."""
    return list(islice(dropwhile(str.isspace, lines), _SAMPLE_LINE_COUNT))


def _rank_delimiter(delimiter: str, sample: list[str]) -> tuple[bool, int, bool, int]:
    """Return a sort key that is highest for the delimiter that best fits `sample`.

    The best delimiter splits the header, and splits the most rows into the same number of cells. A comma
    loses a tie, because it also occurs unquoted in the headers and decimals of other dialects.
    """
    # A quoted cell may span lines.
    unquoted = re.sub(r'"[^"]*"', "", "".join(sample))
    header_count, *row_counts = [line.count(delimiter) for line in unquoted.splitlines()] or [0]
    if not header_count:
        return False, 0, False, 0
    matching_count = row_counts.count(header_count)
    return True, matching_count, matching_count > 0 and delimiter != ",", header_count
