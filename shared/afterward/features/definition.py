"""Feature metadata, used by risk explanations, reports and the manual."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Feature:
    """The column name, display label, unit and type of one feature."""

    name: str
    label: str
    """The text shown to nurses, such as "Lowest sodium"."""
    unit: str | None = None
    kind: Literal["number", "flag", "category"] = "number"
    """A flag is 0 or 1."""
    is_diagnosis: bool = False
    """A flag for a complication or comorbidity."""


def capitalize_first(text: str) -> str:
    """Uppercase the first character of `text`. Unlike `str.capitalize`, it keeps the B of "hepatitis B"."""
    return text[:1].upper() + text[1:]
