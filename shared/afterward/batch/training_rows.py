"""Labeled feature rows for training. Worker processes import this module, so it avoids Polars."""

from collections.abc import Iterable
from math import inf

from afterward.chart.model import Chart
from afterward.features.registry import build_feature_row
from afterward.programs.program import Program
from afterward.snapshots.labels import compute_death_label, compute_label
from afterward.snapshots.late_coding import get_coding_state
from afterward.snapshots.prediction_points import PredictionPoint, find_prediction_points
from afterward.timestamps import to_iso, to_local_date

type TrainingRow = dict[str, float | str | None]


def build_training_rows(program: Program, charts: Iterable[Chart]) -> list[TrainingRow]:
    """Return a row for each prediction point of `program` in `charts`, up to each chart's watermark."""
    return [
        _build_training_row(chart, point)
        for chart in charts
        for point in find_prediction_points(chart, program, chart.watermark)
        if point.as_of <= chart.watermark
    ]


def _build_training_row(chart: Chart, point: PredictionPoint) -> TrainingRow:
    """Return the features, identifiers, label and `meta_*` columns of one prediction point."""
    now, horizon_end = chart.watermark, point.horizon_end
    active_coverages = [
        coverage
        for coverage in chart.coverages
        if (coverage.start or -inf) <= point.as_of <= (coverage.end or inf)
    ]
    row = build_feature_row(point.build_view(chart))
    coding = get_coding_state(chart, point, row, now)
    lace = (coding.lace_amendments or {}).get("lace", row.get("lace"))
    in_hospital = chart.died_in_hospital
    died_in_horizon = None
    if horizon_end is not None and horizon_end - 1 <= now:
        died_in_horizon = compute_death_label(chart, horizon_end)
    latest_coverage = max(
        active_coverages, key=lambda coverage: (coverage.start or -inf, coverage.resource), default=None
    )
    return {
        **row,
        "patient": chart.patient,
        "encounter": point.encounter,
        "as_of": to_iso(point.as_of),
        "label": compute_label(chart, point, now),
        "meta_htest": int(chart.simulated),
        "meta_died_on": _format_death_date(chart),
        "meta_died_in_horizon": died_in_horizon,
        "meta_race": chart.person.race if chart.person else None,
        "meta_payer": latest_coverage.payer if latest_coverage else None,
        "meta_disposition": point.stay.disposition if point.stay else None,
        "meta_lace_amended": lace if point.program.moment == "discharge" else None,
        "meta_died_in_hospital": None if in_hospital is None else int(in_hospital),
        "meta_coding_time_assumed": None if coding.is_time_assumed is None else int(coding.is_time_assumed),
    }


def _format_death_date(chart: Chart) -> str | None:
    """Return the ISO date of death, or None unless the death is known and dated to a single day."""
    death, zone = chart.death, chart.site.zone
    if death is None or death.available_at > chart.watermark or death.latest == inf:
        return None
    day = to_local_date(death.latest, zone)
    return day.isoformat() if day == to_local_date(death.earliest, zone) else None
