"""Outcome labels of prediction points."""

from datetime import timedelta

from afterward.chart.admission import is_unplanned
from afterward.chart.model import Chart
from afterward.snapshots.prediction_points import PredictionPoint
from afterward.timestamps import Timestamp, get_day_start


def compute_label(chart: Chart, point: PredictionPoint, now: Timestamp) -> int | None:
    """Return 1 if the program's outcome occurred within the horizon of `point`, 0 if not, else None.

    The label is None until the horizon has passed at `now`, since keeping only early outcomes would inflate
    the event rate. It is also None for readmission without a discharge, and if death data is incomplete.
    """
    horizon_end = point.horizon_end
    if horizon_end is None or now < horizon_end - 1:
        return None
    if point.program.outcome == "death":
        complete_through = chart.site.deaths_complete_through
        if complete_through and horizon_end > get_day_start(
            complete_through + timedelta(days=1), chart.site.zone
        ):
            return None
        return compute_death_label(chart, horizon_end)
    if not (point.stay and point.stay.discharged):
        return None
    next_stay = point.next_stay
    if next_stay is None or next_stay.start >= horizon_end:
        return 0
    return int(is_unplanned(chart, next_stay, now, in_hindsight=True))


def compute_death_label(chart: Chart, time: Timestamp) -> int | None:
    """Return 1 if the patient died before `time`, 0 if not, or None if the date is too imprecise to tell."""
    if chart.death is None or chart.death.earliest >= time:
        return 0
    return 1 if chart.death.latest < time else None
