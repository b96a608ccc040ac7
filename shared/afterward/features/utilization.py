"""Features of the current stay and of earlier use of care."""

from afterward.events import FeatureRow
from afterward.features.definition import Feature
from afterward.features.point_in_time import PointInTimeView
from afterward.timestamps import DAY

FEATURES = [
    Feature("length_of_stay_days", "Length of stay", "days"),
    Feature("urgent", "Unplanned admission", kind="flag"),
    Feature("through_emergency", "Admitted through the emergency department", kind="flag"),
    Feature("disposition", "Discharged to", kind="category"),
    Feature("ed_visits_30d", "Emergency visits in the month before"),
    Feature("ed_visits_180d", "Emergency visits in the six months before"),
    Feature("admissions_30d", "Admissions in the month before"),
    Feature("admissions_90d", "Admissions in the three months before"),
    Feature("admissions_365d", "Admissions in the year before"),
    Feature("hospital_days_365d", "Time in hospital in the year before", "days"),
    Feature("days_since_last_stay", "Time since the last stay, if within a year", "days"),
    Feature("outpatient_visits_90d", "Clinic visits in the three months before"),
]


def add_utilization_features(view: PointInTimeView, row: FeatureRow) -> None:
    """Add the stay's length, urgency and disposition, and counts of earlier visits and stays, to `row`."""
    start = view.visit.start
    if view.in_stay:
        row["length_of_stay_days"] = (view.end - start) / DAY
        row["urgent"] = int(view.unplanned)
        row["through_emergency"] = int(bool(view.preceding_ed_visits) or view.visit.from_emergency)
    if view.disposition:
        row["disposition"] = view.disposition

    for days in (30, 180):
        row[f"ed_visits_{days}d"] = len(view.get_prior_ed_visits(start - days * DAY))
    year_start = start - 365 * DAY
    stays = view.get_prior_stays(year_start)
    for days in (30, 90, 365):
        row[f"admissions_{days}d"] = sum(start - days * DAY <= stay.start for stay in stays)
    row["outpatient_visits_90d"] = sum(
        visit.kind == "outpatient" for visit in view.get_prior_encounters(start - 90 * DAY)
    )

    spans = [(max(year_start, stay.start), min(start, stay.recorded_end or start)) for stay in stays]
    row["hospital_days_365d"] = sum(span_end - span_start for span_start, span_end in spans) / DAY
    if spans:
        row["days_since_last_stay"] = (start - spans[-1][1]) / DAY
