"""Shared chart style and SVG rendering. Lines differ by dash as well as colour, for greyscale printing."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import MaxNLocator

from afterward_training.report.analysis import ReportAnalysis
from afterward_training.report.blocks import Figure
from afterward_training.report.thresholding import Ranking

SELECTED_MODEL_STYLE: dict[str, Any] = {"color": "#0b5c8a", "linewidth": 2.2, "zorder": 4}
TREAT_ALL_STYLE: dict[str, Any] = {"color": "#555555", "linewidth": 1.1, "linestyle": "--"}
TREAT_NONE_STYLE: dict[str, Any] = {"color": "#555555", "linewidth": 1.1, "linestyle": ":"}
THRESHOLD_MARKER_STYLE: dict[str, Any] = SELECTED_MODEL_STYLE | {
    "marker": "o",
    "markersize": 7,
    "markerfacecolor": "white",
    "linestyle": "",
}
_BASELINE_STYLES = (("#c2570c", "-."), ("#3b7d3b", (0, (5, 1))), ("#7b4f9d", (0, (1, 1))))
_STYLE: dict[Any, Any] = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.edgecolor": "#777777",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e9e9e9",
    "font.size": 9,
    "font.sans-serif": ["Helvetica Neue", "Arial", "Liberation Sans", "DejaVu Sans"],
    "legend.frameon": False,
    "legend.borderaxespad": 0,
    "legend.fontsize": 8.5,
    "svg.fonttype": "none",
    "svg.hashsalt": "afterward",
    # A user's column name may hold dollar signs.
    "text.parse_math": False,
}
_INVALID_XML_CHARACTERS = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


def iter_score_lines(analysis: ReportAnalysis) -> Iterator[tuple[Ranking, dict[str, Any]]]:
    """Yield the selected score and up to three baselines, each with its line style and legend label."""
    title = "The model" if analysis.report_data.version else analysis.selected.score.title
    yield analysis.selected, SELECTED_MODEL_STYLE | {"label": truncate_label(title)}
    for baseline, (colour, dash) in zip(analysis.baselines, _BASELINE_STYLES, strict=False):
        yield (
            baseline,
            {
                "color": colour,
                "linestyle": dash,
                "linewidth": 1.3,
                "label": truncate_label(baseline.score.title),
            },
        )


def truncate_label(title: str, max_length: int = 22) -> str:
    """Return `title` as a valid legend label of at most `max_length` characters.

    A leading underscore gets a space before it, since matplotlib hides such labels.
    """
    title = _INVALID_XML_CHARACTERS.sub(
        " ", title if len(title) <= max_length else f"{title[: max_length - 1]}…"
    )
    return f" {title}" if title.startswith("_") else title


@contextmanager
def use_plot_style() -> Iterator[None]:
    """Apply the report's matplotlib style within the context. Draw all charts inside it."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        # The browser renders the text with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def create_axes(x_title: str, y_title: str = "", left: float = 0.17) -> Axes:
    """Create a chart with room for a legend above, and a left margin of `left` of its width.

    Margins are fixed, since automatic layout takes longer than drawing.
    """
    return Canvas(figsize=(4.2, 3.4)).add_axes(
        (left, 0.14, 0.965 - left, 0.73), xlabel=x_title, ylabel=y_title
    )


def format_ticks(axes: Axes, format_x: Callable[[float], str], format_y: Callable[[float], str]) -> None:
    """Label the ticks of `axes` with the formatters `format_x` and `format_y`."""
    axes.xaxis.set_major_formatter(lambda value, _: format_x(value))
    axes.yaxis.set_major_formatter(lambda value, _: format_y(value))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))


def format_percent_tick(value: float) -> str:
    return f"{100 * value:z.3g}%"


def render_figure(axes: Axes, caption: str) -> Figure:
    """Add a legend to `axes` if any line is labelled, and render its figure as SVG."""
    if axes.get_legend_handles_labels()[1]:
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, columnspacing=1, handletextpad=0.5)
    canvas, svg = axes.get_figure(root=True), BytesIO()
    assert canvas is not None
    canvas.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return Figure(caption, svg.getvalue())
