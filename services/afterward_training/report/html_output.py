"""Rendering of the report as one self-contained HTML file without scripts."""

from base64 import b64encode
from collections.abc import Sequence

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from afterward_training import formatting
from afterward_training.report.analysis import ReportAnalysis
from afterward_training.report.blocks import ReportSection
from afterward_training.report_data import HeatMap


def render_report_html(analysis: ReportAnalysis, sections: Sequence[ReportSection]) -> str:
    """Return the HTML page with each of `sections` that has blocks."""
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "kind": lambda block: type(block).__name__,
        "cell": formatting.format_cell,
        "shade_cells": _shade_cells,
        "base64": lambda content: b64encode(content).decode(),
    }
    return environment.get_template("report.html").render(
        report_data=analysis.report_data,
        score=analysis.selected.score,
        sections=[section for section in sections if section.blocks],
    )


def _shade_cells(heat_map: HeatMap) -> list[list[tuple[str, float]]]:
    """Return each cell's text and its colour intensity from 0 to 1, by row."""
    finite_values = heat_map.values[np.isfinite(heat_map.values)]
    low, high = (finite_values.min(), finite_values.max()) if len(finite_values) else (0, 0)
    intensities = np.nan_to_num((heat_map.values - low) / (high - low or 1))
    digits = 0 if high > 10 else 2
    return [
        [
            (formatting.format_decimal(value, digits), float(intensity))
            for value, intensity in zip(*row, strict=True)
        ]
        for row in zip(heat_map.values, intensities, strict=True)
    ]
