"""Replay: computes what the live system would have done with an export, using the data's timestamps."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Protocol

from msgspec.structs import replace

from afterward.batch.export_reader import FhirExport
from afterward.chart.model import Chart
from afterward.events import OpenPredictionPoint, Pathway, Risk, RiskEvent, Snapshot
from afterward.policy.entities import RecordSet
from afterward.policy.thresholds import PastRisk, Thresholds
from afterward.programs import PROGRAMS
from afterward.snapshots.builder import iter_snapshots
from afterward.timestamps import Timestamp
from afterward_alerting.working_set import WorkingSet

SNAPSHOT_BATCH_SIZE = 4000
_EVICTION_INTERVAL_EVENTS = 50

_get_as_of = attrgetter("as_of")
_get_coding = attrgetter("is_coded", "lace_amendments")


class SnapshotScorer(Protocol):
    def score(self, snapshots: Sequence[Snapshot]) -> list[RiskEvent]: ...
    def list_disabled_programs(self) -> list[str]: ...


def replay_export[T](
    export: FhirExport, scorer: SnapshotScorer, summarize: Callable[[Iterator[RecordSet]], T]
) -> Iterator[T]:
    """Replay `export`, and yield `summarize(final_records)` for each batch of patients.

    `summarize` receives one `RecordSet` per patient, and may run in another process.
    """
    return export.map_charts(partial(_replay_charts, scorer, compute_thresholds(export, scorer), summarize))


def replay_chart(chart: Chart, scorer: SnapshotScorer, thresholds: Thresholds) -> RecordSet:
    """Replay one patient's `chart`, and return the final records."""
    return _replay_charts(scorer, thresholds, next, [chart])


def compute_thresholds(export: FhirExport, scorer: SnapshotScorer) -> Thresholds:
    """Return the alert thresholds for the period of `export`."""
    thresholds = Thresholds(export.site)
    if thresholds.needs_past_risks:
        # A week's threshold depends on all patients, so it needs a separate pass.
        risks = collect_past_risks(export, scorer)
        thresholds.precompute(
            partial(filter_past_risks, risks), risks[0].as_of if risks else export.until, export.until
        )
    return thresholds


def _replay_charts[T](
    scorer: SnapshotScorer,
    thresholds: Thresholds,
    summarize: Callable[[Iterator[RecordSet]], T],
    charts: Iterable[Chart],
) -> T:
    """Replay one batch of `charts`, and return the result of `summarize` for their final records."""
    return summarize(
        _compute_final_records(events, thresholds) for events in _iter_risk_events(charts, scorer)
    )


def _compute_final_records(events: list[RiskEvent], thresholds: Thresholds) -> RecordSet:
    """Apply one patient's `events` in order, each at its snapshot's time, and return the final records."""
    working_set = WorkingSet(thresholds.site, thresholds, RecordSet())
    for event_count, event in enumerate(events, 1):
        working_set.apply_event(event, event.snapshot.now)
        if event_count % _EVICTION_INTERVAL_EVENTS == 0:
            working_set.evict_records(event.snapshot)
    return working_set.changes


def collect_past_risks(export: FhirExport, scorer: SnapshotScorer) -> list[PastRisk]:
    """Score `export`, and return the final serving risk of every prediction point, oldest first."""
    return sorted(
        chain.from_iterable(export.map_charts(partial(_collect_final_risks, scorer))), key=_get_as_of
    )


def filter_past_risks(
    risks: list[PastRisk], pathway: Pathway, start: Timestamp, end: Timestamp
) -> list[PastRisk]:
    """Return the `risks` of `pathway` with `start <= as_of < end`. `risks` must be sorted by `as_of`."""
    span = risks[bisect_left(risks, start, key=_get_as_of) : bisect_left(risks, end, key=_get_as_of)]
    return [risk for risk in span if PROGRAMS[risk.program].pathway == pathway]


def _collect_final_risks(scorer: SnapshotScorer, charts: Iterable[Chart]) -> list[PastRisk]:
    """Score `charts`, and return the last serving risk of each prediction point."""
    latest = {}
    for event in chain.from_iterable(_iter_risk_events(charts, scorer)):
        points = {(point.program, point.encounter): point for point in event.snapshot.moments}
        for risk in event.risks:
            if risk.may_alert:
                key = risk.program, risk.encounter
                latest[key] = PastRisk(
                    event.snapshot.patient, risk.encounter, risk.program, points[key].facility,
                    points[key].as_of, risk.probability, risk.enough_data,
                )  # fmt: skip
    return list(latest.values())


def _iter_risk_events(charts: Iterable[Chart], scorer: SnapshotScorer) -> Iterator[list[RiskEvent]]:
    """Yield the list of risk events of each chart. Charts are scored in batches, which is much faster."""
    disabled = scorer.list_disabled_programs()
    programs = [program for name, program in PROGRAMS.items() if name not in disabled]
    batch: list[list[Snapshot]] = []
    snapshot_count = 0
    for chart in charts:
        batch.append(list(iter_snapshots(chart, chart.watermark, programs)))
        snapshot_count += len(batch[-1])
        if snapshot_count >= SNAPSHOT_BATCH_SIZE:
            yield from _score_snapshots(batch, scorer)
            batch, snapshot_count = [], 0
    yield from _score_snapshots(batch, scorer)


def _score_snapshots(
    snapshots_by_patient: list[list[Snapshot]], scorer: SnapshotScorer
) -> Iterator[list[RiskEvent]]:
    """Score each patient's series of snapshots in one call, and yield each patient's risk events.

    Only changed prediction points are scored. The others reuse their previous risks.
    """
    scored_events = iter(
        scorer.score(
            [snapshot for series in snapshots_by_patient for snapshot in _drop_unchanged_points(series)]
        )
    )
    for series in snapshots_by_patient:
        events = []
        risks: dict[tuple[str, str], list[Risk]] = {}
        for snapshot in series:
            scored = next(scored_events)
            risks.update({(point.program, point.encounter): [] for point in scored.snapshot.moments})
            for risk in scored.risks:
                risks[risk.program, risk.encounter].append(risk)
            snapshot_risks = tuple(
                risk for point in snapshot.moments for risk in risks[point.program, point.encounter]
            )
            events.append(RiskEvent(snapshot=snapshot, risks=snapshot_risks))
        yield events


def _drop_unchanged_points(series: Iterable[Snapshot]) -> Iterator[Snapshot]:
    """Yield each snapshot of `series` with only the prediction points of encounters that changed.

    An encounter's points are scored together, since one program's risk can bound another's.
    """
    seen: dict[tuple[str, str], OpenPredictionPoint] = {}
    for snapshot in series:
        changed_encounters = set()
        for point in snapshot.moments:
            previous = seen.get((point.program, point.encounter))
            if (
                previous is None
                or previous.row is not point.row
                or _get_coding(previous) != _get_coding(point)
            ):
                seen[point.program, point.encounter] = point
                changed_encounters.add(point.encounter)
        yield replace(
            snapshot,
            moments=tuple(point for point in snapshot.moments if point.encounter in changed_encounters),
        )
