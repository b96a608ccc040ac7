"""Rendering of `metrics.json`. An undefined metric is null, and `x_interval` is the 95% interval of `x`."""

import json
from collections.abc import Sequence
from dataclasses import is_dataclass
from math import isfinite

import numpy as np

from afterward_training.bootstrap import IntervalEstimate
from afterward_training.report.blocks import ReportSection


def render_metrics_json(sections: Sequence[ReportSection]) -> str:
    """Return the metrics of all `sections` as one JSON object."""
    metrics = {name: value for section in sections for name, value in section.metrics.items()}
    return json.dumps(_to_json_value(metrics), indent=2, allow_nan=False) + "\n"


def _to_json_value(value: object) -> object:
    """Convert `value` recursively to JSON types, with None for a float that is not finite."""
    if is_dataclass(value):
        return _to_json_value(vars(value))
    if isinstance(value, np.ndarray | np.generic):
        return _to_json_value(value.tolist())
    if isinstance(value, list):
        return [_to_json_value(item) for item in value]
    if isinstance(value, dict):
        converted: dict[str, object] = {}
        for name, item in value.items():
            if isinstance(item, IntervalEstimate):
                converted |= {
                    name: _to_json_value(item.value),
                    f"{name}_interval": _to_json_value([item.low, item.high]),
                }
            else:
                converted[name] = _to_json_value(item)
        return converted
    return None if isinstance(value, float) and not isfinite(value) else value
