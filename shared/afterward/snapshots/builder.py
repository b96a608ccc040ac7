"""Build a patient's snapshot at a given time, for both the feature service and `replay`."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import inf

from msgspec import Struct, structs

from afterward.chart.encounters import EncounterIndex
from afterward.chart.interval_index import IntervalIndex
from afterward.chart.model import Chart
from afterward.chart.phones import format_current_phones, list_phone_changes
from afterward.chart.stays import Stay, find_undone_discharges
from afterward.events import (
    FeatureRow,
    LabeledPredictionPoint,
    OpenPredictionPoint,
    PatientIdentity,
    Snapshot,
    StayState,
)
from afterward.features.registry import build_feature_row
from afterward.programs import PROGRAMS
from afterward.programs.program import Program
from afterward.snapshots.labels import compute_label
from afterward.snapshots.late_coding import CodingState, get_coding_state
from afterward.snapshots.prediction_points import PredictionPoint, find_prediction_points
from afterward.timestamps import DAY, Timestamp

_LABELED_POINT_RETENTION_SECONDS = 120 * DAY
"""How long a labeled prediction point stays in snapshots, so that a late outcome reaches its assessment."""


class SnapshotResult(Struct, frozen=True):
    """A snapshot with the time of its next scheduled change."""

    snapshot: Snapshot
    next_due: Timestamp | None
    """When the snapshot will next change, if nothing new arrives."""


def build_snapshot(chart: Chart, now: Timestamp) -> SnapshotResult:
    """Return the snapshot of `chart` at `now` for all programs, and the time at which it next changes."""
    return _SnapshotBuilder(chart, PROGRAMS.values()).evaluate_at(now)


def iter_snapshots(
    chart: Chart, until: Timestamp, programs: Iterable[Program] | None = None
) -> Iterator[Snapshot]:
    """Yield a snapshot at each time before `until` at which it can change, and a final one at `until`.

    `programs` defaults to all programs. An unchanged feature row is the same object in every snapshot.
    """
    builder = _SnapshotBuilder(chart, PROGRAMS.values() if programs is None else programs)
    due = builder.first_due
    while due is not None and due < until:
        result = builder.evaluate_at(due)
        yield result.snapshot
        due = result.next_due
    yield builder.evaluate_at(until).snapshot


def build_discharge_preview(chart: Chart, now: Timestamp) -> Snapshot:
    """Return the snapshot that `chart` would have if its open stay, if any, ended at `now`."""
    stays = chart.get_stays(now)
    if stays and stays[-1].end is None:
        open_resources = {
            visit.resource for visit in stays[-1].visits if visit.state == "open" or (visit.end or inf) > now
        }
        visits = [
            structs.replace(visit, state="finished", end=now) if visit.resource in open_resources else visit
            for visit in chart.visits.all
        ]
        chart = replace(chart, visits=EncounterIndex(visits, {}))
    return build_snapshot(chart, now).snapshot


class _SnapshotBuilder:
    """Builds snapshots of one chart at any time, and caches their feature rows."""

    def __init__(self, chart: Chart, programs: Iterable[Program]) -> None:
        self._chart = chart
        programs = list(programs)
        self._stay_programs = [program for program in programs if program.moment != "contact"]
        outpatient_points = [
            list(find_prediction_points(chart, program, inf))
            for program in programs
            if program.moment == "contact"
        ]
        self._outpatient_points = [
            IntervalIndex(points, lambda point: (point.as_of,)) for points in outpatient_points
        ]
        self._change_times = sorted(
            {*chart.stay_change_times, *(point.as_of for points in outpatient_points for point in points)}
        )
        self.first_due = self._change_times[0] if self._change_times else None
        self._rows: dict[tuple[str, Timestamp, Timestamp], FeatureRow] = {}
        max_horizon_days = max((program.horizon_days for program in programs), default=0)
        self._lookback_seconds = _LABELED_POINT_RETENTION_SECONDS + (max_horizon_days + 2) * DAY

    def evaluate_at(self, now: Timestamp) -> SnapshotResult:
        """Return the snapshot at `now`, and the time at which it next changes."""
        chart, covers_from = self._chart, now - _LABELED_POINT_RETENTION_SECONDS
        since = now - self._lookback_seconds
        prediction_points = [
            point
            for program in self._stay_programs
            for point in find_prediction_points(chart, program, now, since)
        ]
        prediction_points += (
            point
            for index in self._outpatient_points
            for point in index.find_candidates(since, now)
            if since <= point.as_of <= now
        )
        next_index = bisect_right(self._change_times, now)
        future_times = self._change_times[next_index : next_index + 1]
        open_points, labeled_points = [], []
        for point in prediction_points:
            end = point.horizon_end
            if point.as_of > now:
                future_times.append(point.as_of)
            elif end is None or end > now:
                row = self._get_row(point)
                coding = get_coding_state(chart, point, row, now)
                open_points.append(self._build_open_point(point, row, coding))
                future_times += (time for time in (end, coding.next_change) if time is not None)
            elif end >= covers_from:
                name, label = point.program.name, compute_label(chart, point, now)
                labeled_points.append(
                    LabeledPredictionPoint(
                        program=name, encounter=point.encounter, horizon_end=end, label=label
                    )
                )

        stays = chart.get_stays(now, covers_from)
        # An accepted Task outlives its prediction point when a discharge is undone, and follows a merge.
        may_have_task = bool(open_points or chart.merged or (stays and stays[-1].end is None))
        if may_have_task:
            future_times += list_phone_changes(chart.person, now)
        # The last stay is always included, since a discharge to hospice counts however long ago it was.
        recent_stays = [stay for stay in stays[:-1] if (stay.end or inf) >= covers_from] + stays[-1:]
        snapshot = Snapshot(
            patient=chart.patient,
            now=now,
            merged=chart.merged,
            identity=_build_identity(chart, now) if may_have_task else None,
            simulated=chart.simulated,
            dead=chart.is_dead_at(now),
            stays=tuple(build_stay_state(stay, chart, now) for stay in recent_stays),
            moments=tuple(open_points),
            closed=tuple(labeled_points),
            covers_from=covers_from,
        )
        return SnapshotResult(snapshot, min(future_times, default=None))

    def _get_row(self, point: PredictionPoint) -> FeatureRow:
        """Return the feature row of `point`, cached by visit, prediction time and end of the view."""
        stay, as_of = point.stay, point.as_of
        cache_key = (point.visit.resource, as_of, min(as_of, stay.end or inf) if stay else as_of)
        if cache_key not in self._rows:
            self._rows[cache_key] = build_feature_row(point.build_view(self._chart))
        return self._rows[cache_key]

    def _build_open_point(
        self, point: PredictionPoint, row: FeatureRow, coding: CodingState
    ) -> OpenPredictionPoint:
        """Convert `point` to its snapshot form, with its features, clinician and coding state."""
        stay, as_of = point.stay, point.as_of
        last_visit = stay.last if stay else point.visit
        return OpenPredictionPoint(
            program=point.program.name,
            kind=point.program.moment,
            encounter=point.encounter,
            as_of=as_of,
            horizon_end=point.horizon_end,
            row=row,
            facility=last_visit.facility or point.visit.facility,
            clinician=last_visit.clinician,
            clinician_name=last_visit.clinician_name,
            history=last_visit.is_backfill,
            is_coded=coding.is_coded,
            lace_amendments=coding.lace_amendments,
            coding_lag_hours=None if last_visit.is_backfill else coding.lag_hours,
        )


def build_stay_state(stay: Stay, chart: Chart, now: Timestamp) -> StayState:
    """Convert `stay` to its snapshot form, with the discharges that were undone by `now`."""
    return StayState(
        encounter=stay.encounter,
        start=stay.start,
        end=stay.end,
        discharged=stay.discharged,
        disposition=stay.disposition,
        destination=stay.destination,
        undone_discharges=find_undone_discharges(stay, chart.visits, now),
        unmapped_disposition=stay.unmapped_disposition,
    )


def _build_identity(chart: Chart, now: Timestamp) -> PatientIdentity | None:
    """Return the name, identifiers and phones valid at `now`, or None if the chart has no Patient."""
    if (person := chart.person) is None:
        return None
    return PatientIdentity(
        name=person.name,
        record_number=person.record_number,
        record_system=person.record_system,
        phone=format_current_phones(person, now),
        birth_date=person.born,
        sex=person.sex,
        former_record_numbers=chart.former_record_numbers,
    )
