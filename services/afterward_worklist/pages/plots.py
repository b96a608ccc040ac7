"""Plot geometry. Templates render the plots as SVG, which needs no script or inline style."""

from collections.abc import Sequence
from dataclasses import dataclass

from afterward.timestamps import DAY, Timestamp

_LEFT_MARGIN, _TOP_MARGIN, _BOTTOM_MARGIN, _RIGHT_MARGIN = 40, 8, 20, 8


@dataclass(frozen=True)
class PlotFrame:
    """A mapping from times in [`start`, `end`] and values in [`low`, `high`] to SVG coordinates."""

    width: int
    height: int
    start: Timestamp
    end: Timestamp
    low: float
    high: float

    def to_x(self, timestamp: Timestamp) -> float:
        """Return the x coordinate of `timestamp`, clamped to the plot area."""
        fraction = min(1.0, max(0.0, (timestamp - self.start) / (self.end - self.start)))
        return round(_LEFT_MARGIN + fraction * (self.width - _LEFT_MARGIN - _RIGHT_MARGIN), 1)

    def to_y(self, value: float) -> float:
        """Return the y coordinate of `value`, clamped to the plot area."""
        fraction = min(1.0, max(0.0, (value - self.low) / (self.high - self.low)))
        return round(_TOP_MARGIN + (1 - fraction) * (self.height - _TOP_MARGIN - _BOTTOM_MARGIN), 1)


def fit_plot_frame(width: int, height: int, times: Sequence[Timestamp], values: Sequence[float]) -> PlotFrame:
    """Return a frame of `width` by `height` SVG units that spans `times`, with a margin, and `values`."""
    start, end, low, high = min(times), max(times), min(values), max(values)
    margin_seconds = max(0.04 * (end - start), DAY if start == end else 0)
    return PlotFrame(
        width, height, start - margin_seconds, end + margin_seconds, low, high if high > low else low + 1
    )
