"""Detects training-serving skew: recomputes served feature rows from an export, and compares them."""

from collections.abc import Iterator
from itertools import batched
from math import isclose
from typing import NamedTuple

from afterward.batch.export_reader import FhirExport
from afterward.chart.model import Chart
from afterward.database.connection import Database
from afterward.features.registry import build_feature_row
from afterward.monitoring.assessment_queries import AssessmentRow, list_patient_assessments
from afterward.programs import PROGRAMS
from afterward.snapshots.prediction_points import find_prediction_points
from afterward.timestamps import to_iso

_CHART_BATCH_SIZE = 100


class Mismatch(NamedTuple):
    feature: str
    """A feature name, `as_of`, or `moment` if the export has no such prediction point."""
    served: float | str | None
    recomputed: float | str | None


def find_feature_skew(
    export: FhirExport, database: Database
) -> Iterator[tuple[AssessmentRow, list[Mismatch] | None]]:
    """Yield each stored assessment of the export's patients, with the features that differ when recomputed.

    The mismatches are None for an assessment that is later than `export.until`.
    """
    for charts in batched(export.iter_charts(), _CHART_BATCH_SIZE, strict=False):
        charts_by_id = {
            patient_id: chart for chart in charts for patient_id in (*chart.merged, chart.patient)
        }
        with database.read() as connection:
            rows = list_patient_assessments(connection, list(charts_by_id))
        for served in rows:
            if served.program not in PROGRAMS:
                continue
            if served.as_of > export.until:
                yield served, None
            else:
                yield served, _find_mismatches(served, charts_by_id[served.patient])


def _find_mismatches(served: AssessmentRow, chart: Chart) -> list[Mismatch]:
    """Recompute the feature row of `served` from `chart`, and return the values that differ."""
    points = find_prediction_points(chart, PROGRAMS[served.program], chart.watermark)
    point = next((candidate for candidate in points if candidate.encounter == served.encounter), None)
    if point is None:
        return [Mismatch("moment", to_iso(served.as_of), None)]
    served_values = {"as_of": to_iso(served.as_of), **served.row}
    recomputed_values = {"as_of": to_iso(point.as_of), **build_feature_row(point.build_view(chart))}
    pairs = (
        Mismatch(name, served_values.get(name), recomputed_values.get(name))
        for name in served_values | recomputed_values
    )
    return [pair for pair in pairs if not _are_values_equal(pair.served, pair.recomputed)]


def _are_values_equal(left: float | str | None, right: float | str | None) -> bool:
    if isinstance(left, int | float) and isinstance(right, int | float):
        return isclose(left, right, rel_tol=1e-9, abs_tol=1e-9)
    return left == right
