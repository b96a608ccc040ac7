"""The chart data that the patient page displays."""

from collections.abc import Sequence
from typing import NamedTuple

from afterward.chart.facts import PatientFact
from afterward.chart.model import Chart, Measurement
from afterward.chart.phones import format_current_phones
from afterward.chart.stays import Stay
from afterward.policy.entities import Assessment
from afterward.terminology.analytes import ANALYTES, Analyte
from afterward.timestamps import DAY, Timestamp
from afterward_worklist.formatting import get_reason_analyte
from afterward_worklist.pages.plots import PlotFrame, fit_plot_frame

_DEFAULT_ANALYTES = ("sodium", "creatinine", "hemoglobin", "albumin", "bun", "platelets", "systolic_bp")
_MAX_TRENDS = 6
_MAX_MEASUREMENTS = 60
_MAX_STAYS = 8
TREND_DAYS = 90


class LabTrend(NamedTuple):
    """Recent measurements of one analyte, oldest first, with the frame of their plot."""

    analyte: Analyte
    measurements: list[Measurement]
    frame: PlotFrame


class ChartSummary(NamedTuple):
    """A patient's demographics, recent stays (newest first) and lab trends."""

    person: PatientFact | None
    phone: str | None
    age: int | None
    is_dead: bool
    stays: list[Stay]
    labs: list[LabTrend]


def summarize_chart(
    chart: Chart | None, assessments: Sequence[Assessment], now: Timestamp
) -> ChartSummary | None:
    """Return the summary of `chart` at `now`, or None if `chart` is None.

    Trends of the analytes named in the reasons of `assessments` precede the default analytes.
    """
    if chart is None:
        return None
    reasons = (reason for assessment in assessments for reason in assessment.reasons)
    reason_analytes = filter(None, map(get_reason_analyte, reasons))
    analyte_names = dict.fromkeys([*reason_analytes, *_DEFAULT_ANALYTES])
    trends = (_build_lab_trend(chart, name, now) for name in analyte_names)
    return ChartSummary(
        chart.person,
        format_current_phones(chart.person, now) if chart.person else None,
        chart.get_age(now),
        chart.is_dead_at(now),
        chart.get_stays(now)[::-1][:_MAX_STAYS],
        [trend for trend in trends if trend][:_MAX_TRENDS],
    )


def _build_lab_trend(chart: Chart, analyte_name: str, now: Timestamp) -> LabTrend | None:
    """Return the analyte's trend over the `TREND_DAYS` before `now`, or None if it has no measurement."""
    since = now - TREND_DAYS * DAY
    measurements = [
        measurement
        for measurement in chart.results.get(analyte_name, ())
        if measurement.available_at <= now and measurement.effective >= since
    ][-_MAX_MEASUREMENTS:]
    if not measurements:
        return None
    analyte = ANALYTES[analyte_name]
    normal_bounds = [bound for bound in (analyte.normal_low, analyte.normal_high) if bound is not None]
    times = [measurement.effective for measurement in measurements]
    values = [measurement.value for measurement in measurements] + normal_bounds
    return LabTrend(analyte, measurements, fit_plot_frame(260, 96, times, values))
