"""The building blocks of the report page. All text is plain, and is escaped when it is rendered."""

from dataclasses import dataclass, field
from typing import Literal

from afterward_training.report_data import HeatMap, ReportTable


@dataclass(frozen=True)
class Figure:
    caption: str
    svg: bytes


@dataclass(frozen=True)
class FigureRow:
    figures: list[Figure]


@dataclass(frozen=True)
class Headline:
    """The opening sentences, beside an icon array of the confusion matrix."""

    sentences: list[str]
    dots: list[tuple[Literal["caught", "missed", "needless", "cleared"], int, str]]
    """The CSS class, dot count and legend text for true positives, false negatives, and so on."""


@dataclass(frozen=True)
class AcceptanceCheck:
    """A question on the first page, with its answer. Field names are keys of `metrics.json`."""

    question: str
    answer: Literal["Yes", "No", "Unclear"]
    evidence: str


@dataclass(frozen=True)
class AcceptanceChecks:
    verdicts: list[AcceptanceCheck]


@dataclass(frozen=True)
class Caution:
    """A highlighted warning."""

    text: str


@dataclass(frozen=True)
class Statements:
    """A definition list of sentences under headings."""

    by_heading: dict[str, list[str]]


type Block = str | ReportTable | HeatMap | FigureRow | Headline | AcceptanceChecks | Caution | Statements


@dataclass(frozen=True)
class ReportSection:
    """A titled section of the page, and its part of `metrics.json`."""

    title: str
    blocks: list[Block]
    """If empty, the section is omitted from the page."""
    metrics: dict[str, object] = field(default_factory=dict)
    """Top-level entries of `metrics.json`."""
