"""Discharges as the feed reports them, before the rules for stays are applied."""

from afterward.chart.facts import EncounterFact
from afterward.chart.model import Chart


def find_last_reported_discharge(chart: Chart) -> EncounterFact | None:
    """Return the inpatient, observation or unclassified visit with the latest end, or None.

    A part of an admission is skipped. So is an end after the watermark, unless the visit is finished.
    """
    visits = (
        visit
        for visit in chart.visits.all
        if visit.kind in ("inpatient", "observation", "unknown")
        and visit.end is not None
        and (visit.end <= chart.watermark or visit.state == "finished")
        and chart.visits.get_admission(visit) in (None, visit)
    )
    return max(visits, key=lambda visit: visit.end or 0.0, default=None)
