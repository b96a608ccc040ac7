"""Precomputes each month's histograms, so that the cost of a page does not grow with the database."""

import time
from collections import defaultdict
from datetime import date, tzinfo

from afterward.database.connection import Database
from afterward.database.tables import assessments, silent_assessments
from afterward.monitoring.aggregate_store import (
    AggregationState,
    delete_months_before,
    load_aggregation_states,
    replace_month,
)
from afterward.monitoring.assessment_queries import (
    AssessmentRow,
    count_assessments,
    iter_assessment_pages,
    list_encounter_assessments,
)
from afterward.monitoring.histograms import (
    UNKNOWN_OUTCOME,
    HistogramKey,
    ModelRole,
    RiskHistogram,
    get_age_band,
    get_risk_bin,
)
from afterward.monitoring.months import get_month_range, list_monitored_months
from afterward.programs import PROGRAMS
from afterward.timestamps import DAY, Timestamp, to_local_date

# The delay before a month is aggregated again is proportional to its size, which bounds the CPU share.
_DELAY_SECONDS_PER_ROW_IF_CHANGED = 0.05
_DELAY_SECONDS_PER_ROW_IF_UNCHANGED = 2.0


def aggregate_due_months(database: Database, zone: tzinfo, now: Timestamp) -> None:
    """Recompute and store the histograms of each monitored month that is due, and delete older months."""
    months = list_monitored_months(now, zone)
    with database.read() as connection:
        states = load_aggregation_states(connection)
        assessment_counts = {
            month: count_assessments(connection, *get_month_range(month, zone)) for month in months
        }
    for month in reversed(months):
        if _is_due(states.get(month), assessment_counts[month]):
            state = AggregationState(assessment_counts[month], time.time())
            histograms = _aggregate_month(database, month, zone)
            with database.write() as connection:
                replace_month(connection, month, state, histograms)
                delete_months_before(connection, months[0])


def _is_due(state: AggregationState | None, assessment_count: int) -> bool:
    """Return whether a month that now has `assessment_count` assessments must be aggregated again."""
    previous_count = state.assessment_count if state else 0
    has_changed = assessment_count != previous_count
    if state is None or not (assessment_count and previous_count):
        return has_changed
    delay_per_row = _DELAY_SECONDS_PER_ROW_IF_CHANGED if has_changed else _DELAY_SECONDS_PER_ROW_IF_UNCHANGED
    elapsed_seconds = time.time() - state.aggregated_at
    return not 0 <= elapsed_seconds < min(previous_count * delay_per_row, DAY)


def _aggregate_month(database: Database, month: date, zone: tzinfo) -> dict[HistogramKey, RiskHistogram]:
    """Return the histograms of the serving and shadow assessments of `month`."""
    histograms: defaultdict[HistogramKey, RiskHistogram] = defaultdict(RiskHistogram)

    def add_assessment(assessment: AssessmentRow, role: ModelRole, model: str) -> None:
        if assessment.program not in PROGRAMS:
            return
        sex, age = (
            str(assessment.row.get("sex", "unknown")).capitalize(),
            get_age_band(assessment.row.get("age")),
        )
        histogram = histograms[HistogramKey(assessment.program, assessment.facility, role, model, sex, age)]
        outcome = assessment.label if assessment.matured and assessment.label is not None else UNKNOWN_OUTCOME
        index = int(assessment.intervened), outcome, get_risk_bin(assessment.probability)
        histogram.risks[index] += 1
        histogram.expected[index] += assessment.probability
        histogram.days[:, to_local_date(assessment.as_of, zone).day - 1] += (
            1,
            assessment.probability >= assessment.threshold,
        )
        histogram.marks += (bool(assessment.missing), not assessment.enough_data, assessment.simulated)
        if role in ("serving", "alone"):
            histogram.add_inputs(assessment.row)

    for page in iter_assessment_pages(database, assessments, *get_month_range(month, zone)):
        for assessment in page:
            add_assessment(assessment, "serving", assessment.model)
    for page in iter_assessment_pages(database, silent_assessments, *get_month_range(month, zone)):
        with database.read() as connection:
            serving_rows = list_encounter_assessments(
                connection, assessments, {assessment.encounter for assessment in page}
            )
        serving_by_point = {(row.program, row.encounter): row for row in serving_rows}
        for assessment in page:
            serving = serving_by_point.get((assessment.program, assessment.encounter))
            if serving is None:
                add_assessment(assessment, "alone", assessment.model)
            elif serving.model != assessment.model:  # Otherwise the shadow model has since been promoted.
                add_assessment(assessment, "silent", assessment.model)
                add_assessment(serving._replace(as_of=assessment.as_of), "beside", assessment.model)
    return histograms
