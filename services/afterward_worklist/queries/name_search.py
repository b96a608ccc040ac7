"""SQL filters for patient names and record numbers that ignore case, diacritics and punctuation."""

import re
import unicodedata
from collections import defaultdict
from functools import cache

from sqlalchemy import Column, ColumnElement, and_, func, true

from afterward.database.tables import tasks

_STROKE_TRANSLATION = str.maketrans("øđłıħ", "odlih")
_PUNCTUATION = "'’‘ʼ`´./_‐‑–-"  # The hyphen is last, so that it is literal in a character class.
_OPTIONAL_PUNCTUATION = f"[{_PUNCTUATION}]?"
_SEPARATOR = f"[ \u00a0{_PUNCTUATION}]"
_DIGRAPHS = {"ss": "ßẞ", "ae": "æÆäÄ", "oe": "œŒöÖøØ", "ue": "üÜ", "aa": "åÅ", "th": "þÞ"}
_DIGRAPH_OF_LETTER = {letter: pair for pair, letters in _DIGRAPHS.items() for letter in letters}
_TOKEN = re.compile(f"{'|'.join(_DIGRAPHS)}|.", re.IGNORECASE | re.ASCII)


def _to_base_letter(letter: str) -> str:
    """Return `letter` in lower case, without diacritics or strokes."""
    return unicodedata.normalize("NFD", letter.lower())[0].translate(_STROKE_TRANSLATION)


@cache
def _get_letter_variants() -> dict[str, set[str]]:
    """Return the Latin, Greek and Cyrillic letters, grouped by their base letter."""
    variants = defaultdict(set)
    for letter in map(chr, (*range(0x41, 0x530), *range(0x1E00, 0x1F00))):
        if letter.isalpha():
            variants[_to_base_letter(letter)].add(letter)
    return variants


def _build_letter_pattern(letter: str) -> str:
    """Return a regex that matches `letter` in any case and with any diacritic.

    By default, neither SQLite nor PostgreSQL folds diacritics or the case of non-ASCII letters.
    """
    if not letter.isalpha():
        return re.escape(letter)
    variants = _get_letter_variants().get(_to_base_letter(letter), {letter})
    return f"[{''.join(sorted(variants))}][\u0300-\u036f]?"


def _build_pattern(word: str, gap: str) -> str:
    """Return a regex for `word` that allows the regex `gap` between characters.

    Letters such as ß, æ and ü match both the single letter and its two-letter spelling.
    """
    parts = []
    for token in _TOKEN.findall(word):
        literal = gap.join(map(_build_letter_pattern, token))
        if letters := _DIGRAPHS.get(token.lower()):
            parts.append(f"(?:{literal}|[{letters}])")
        elif pair := _DIGRAPH_OF_LETTER.get(token):
            parts.append(f"(?:{literal}|{''.join(map(_build_letter_pattern, pair))})")
        else:
            parts.append(literal)
    return gap.join(parts)


def _build_word_pattern(word: str) -> str:
    """Return a regex that matches the search term `word`, ignoring punctuation.

    A match can span spaces only if `word` has a digit or the match starts at a word boundary, so "ann" does
    not match "Megan Nolan".
    """
    stripped_word = re.sub(_SEPARATOR, "", word)
    if not stripped_word:
        return re.escape(word)
    spaced_pattern = _build_pattern(stripped_word, f"{_SEPARATOR}*")
    if any(map(str.isdigit, stripped_word)):
        return spaced_pattern
    return f"{_build_pattern(stripped_word, _OPTIONAL_PUNCTUATION)}|(?:^|{_SEPARATOR}){spaced_pattern}"


def build_name_filter(text: str, patient_id: Column[str] = tasks.c.patient) -> ColumnElement[bool]:
    """Return the condition that each word of `text` is in a row's name or record number, or is its
    `patient_id`. The rows are those of the table of `patient_id`.
    """
    columns = patient_id.table.c
    searched_text = func.coalesce(columns.name, "") + " \n " + func.coalesce(columns.record_number, "")
    words = unicodedata.normalize("NFC", text).replace(",", " ").split()
    matches = (searched_text.regexp_match(_build_word_pattern(word)) | (patient_id == word) for word in words)
    return and_(true(), *matches)


def build_record_number_filter(column: ColumnElement[str], number: str) -> ColumnElement[bool]:
    """Return the condition that a line of `column` equals `number`, ignoring case, spaces and punctuation."""
    gap = f"{_SEPARATOR}*"
    pattern = gap.join(map(_build_letter_pattern, re.sub(_SEPARATOR, "", number) or number))
    return column.regexp_match(f"(?:^|\n){gap}{pattern}{gap}(?:\n|$)")
