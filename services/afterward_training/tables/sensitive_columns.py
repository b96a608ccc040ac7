"""Recognize the sex, age, race and payer columns by the names that hospitals commonly use."""

import re
from collections.abc import Sequence

_NAME_PATTERNS = frozendict(
    {
        "sex": r"(sex|gender)(_code)?",
        "age": r"age(_years|_group|_band)?",
        "race": r"(race|ethnicity|race_ethnicity)(_code|_group)?",
        "payer": r"(primary_)?(payer|payor|insurance|insurer)(_code|_type|_class)?",
    }
)
SENSITIVE_ATTRIBUTES = tuple(_NAME_PATTERNS)


def get_sensitive_attribute(column: str) -> str | None:
    """Return the member of `SENSITIVE_ATTRIBUTES` that the name `column` denotes, or None."""
    normalized = re.sub(r"\W+", "_", column.lower()).removeprefix("meta_")
    return next(
        (attribute for attribute, pattern in _NAME_PATTERNS.items() if re.fullmatch(pattern, normalized)),
        None,
    )


def find_sensitive_column(attribute: str, columns: Sequence[str]) -> str | None:
    """Return the column for `attribute`, preferring `meta_<attribute>` and then its plain name, or None."""
    matches = (column for column in columns if get_sensitive_attribute(column) == attribute)
    return min(
        matches, key=lambda name: (name != f"meta_{attribute}", name.lower() != attribute, name), default=None
    )
