"""Builders of report input, and parsers of the written report."""

import json
import re
from base64 import b64decode
from dataclasses import dataclass
from html.parser import HTMLParser

import numpy as np

from afterward.models.arrays import expit
from afterward.programs import PROGRAMS
from afterward.site_config.schema import Site
from afterward_training.report import write_report
from afterward_training.report_data import HeldOutSet, ReportData, Score


def build_report_data(
    label, values, *, program="heart-failure", points=False, held_out=None, others=(), **overrides
):
    """Return report data whose selected score is `values`, with one patient per row.

    `points` marks the score as not a probability, `held_out` overrides fields of `HeldOutSet`, `others` adds
    scores, and `overrides` sets other fields of `ReportData`.
    """
    label = np.asarray(label)
    score = Score(
        name="ours", title="Ours", values=np.asarray(values, dtype=float), is_probability=not points
    )
    return ReportData(
        program=PROGRAMS[program],
        site=overrides.pop("site", Site()),
        held_out=HeldOutSet(**{"label": label, "patient": np.arange(len(label))} | (held_out or {})),
        scores=[score, *others],
        selected="ours",
        **overrides,
    )


def generate_labels_and_risks(row_count, seed=0):
    """Return `row_count` random labels and the true risks that they were drawn from."""
    rng = np.random.default_rng(seed)
    risks = expit(rng.normal(-1.5, 0.9, row_count))
    return (rng.random(row_count) < risks).astype(np.int64), risks


class ParsedPage(HTMLParser):
    """The tags, attributes, text and embedded charts of an HTML page."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self._text = [], [], []
        self.feed(html)
        self.text = re.sub(r"\s+", " ", " ".join(self._text))
        self.charts = [b64decode(value.partition(",")[2]) for name, value in self.attributes if name == "src"]

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self._text.append(data)


@dataclass
class ParsedReport:
    page: ParsedPage
    metrics: dict

    @classmethod
    def read(cls, directory):
        html, metrics_json = (
            (directory / name).read_text(encoding="utf-8") for name in ("report.html", "metrics.json")
        )
        return cls(ParsedPage(html), json.loads(metrics_json))

    @classmethod
    def from_report_data(cls, report_data, directory):
        """Write the report on `report_data` to `directory`, and parse it."""
        write_report(report_data, directory)
        return cls.read(directory)
