"""Summaries and trends of laboratory results and vital signs."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from math import inf, sqrt
from operator import mul

from afterward.chart.model import Measurement
from afterward.events import FeatureRow
from afterward.features.definition import Feature
from afterward.features.point_in_time import PointInTimeView
from afterward.terminology.analytes import ANALYTES, Analyte
from afterward.timestamps import DAY, HOUR

_MIN_TREND_SECONDS = 12 * HOUR
_SUMMARIZED_ANALYTES = {name: analyte for name, analyte in ANALYTES.items() if name != "lives_alone"}


def _iter_analyte_features(analyte: Analyte) -> Iterator[Feature]:
    """Yield the summary features of `analyte`."""
    name, label, unit = analyte.name, analyte.label, analyte.unit
    yield Feature(f"{name}_first", f"First {label}", unit)
    yield Feature(f"{name}_last", f"Latest {label}", unit)
    yield Feature(f"{name}_min", f"Lowest {label}", unit)
    yield Feature(f"{name}_max", f"Highest {label}", unit)
    yield Feature(f"{name}_mean", f"Mean {label}", unit)
    yield Feature(f"{name}_median", f"Median {label}", unit)
    yield Feature(f"{name}_sd", f"Variation in {label}", unit)
    yield Feature(f"{name}_count", f"Measurements of {label}")
    yield Feature(f"{name}_slope", f"Daily change in {label}", f"{unit}/d")
    if analyte.normal_low is not None or analyte.normal_high is not None:
        yield Feature(f"{name}_abnormal", f"Out-of-range measurements of {label}")


FEATURES = [
    feature for analyte in _SUMMARIZED_ANALYTES.values() for feature in _iter_analyte_features(analyte)
]

_COLUMNS = {
    name: [feature.name for feature in _iter_analyte_features(analyte)]
    for name, analyte in _SUMMARIZED_ANALYTES.items()
}
_ZERO_COUNTS: FeatureRow = {f"{name}_count": 0 for name in _SUMMARIZED_ANALYTES}


def add_observation_features(view: PointInTimeView, row: FeatureRow) -> None:
    """Add summary statistics of each analyte measured since `view.since` to `row`."""
    row.update(_ZERO_COUNTS)
    for name in view.analytes:
        if name in _SUMMARIZED_ANALYTES and (measurements := view.get_measurements(name, view.since)):
            for column, value in zip(
                _COLUMNS[name],
                _summarize_measurements(measurements, _SUMMARIZED_ANALYTES[name]),
                strict=False,
            ):
                if value is not None:
                    row[column] = value


def _summarize_measurements(measurements: list[Measurement], analyte: Analyte) -> tuple[float | None, ...]:
    """Return the statistics of the time-ordered `measurements`, in the order of `_iter_analyte_features`.

    The standard deviation needs two values, and the least-squares slope (per day) a span of 12 hours.
    Otherwise they are None.
    """
    values = [measurement.value for measurement in measurements]
    sorted_values, count = sorted(values), len(values)
    mean = sum(values) / count
    median = (sorted_values[(count - 1) // 2] + sorted_values[count // 2]) / 2
    low = -inf if analyte.normal_low is None else analyte.normal_low
    high = inf if analyte.normal_high is None else analyte.normal_high
    abnormal_count = bisect_left(sorted_values, low) + count - bisect_right(sorted_values, high)
    sd = slope = None
    if count > 1:
        deviations = [value - mean for value in values]
        sd = sqrt(sum(map(mul, deviations, deviations, strict=True)) / (count - 1))
        start = measurements[0].effective
        if measurements[-1].effective - start >= _MIN_TREND_SECONDS:
            times = [measurement.effective - start for measurement in measurements]
            slope = (
                DAY
                * sum(map(mul, times, deviations, strict=True))
                / (sum(map(mul, times, times, strict=True)) - sum(times) ** 2 / count)
            )
    return (
        values[0],
        values[-1],
        sorted_values[0],
        sorted_values[-1],
        mean,
        median,
        sd,
        count,
        slope,
        abnormal_count,
    )
