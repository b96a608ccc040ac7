"""Builds small risk events, and applies them with a real `AlertingHandler` to a real database."""

from datetime import UTC, datetime
from itertools import count

from sqlalchemy import select

from afterward.database import tables
from afterward.database.repository import read_records
from afterward.database.task_updates import apply_task_update
from afterward.events import (
    LabeledPredictionPoint,
    OpenPredictionPoint,
    PatientIdentity,
    Risk,
    RiskEvent,
    Snapshot,
    StayState,
)
from afterward.policy.entities import Assessment, Task
from afterward.programs import PROGRAMS
from afterward.site_config.schema import Site
from afterward.timestamps import DAY, HOUR, compute_horizon_end
from afterward_alerting.handler import AlertingHandler

HIGH, LOW = 0.4, 0.05


def to_timestamp(day):
    """Return the timestamp of `day`. Day 0 is noon UTC on Monday, 4 March 2024."""
    return datetime(2024, 3, 4, 12, tzinfo=UTC).timestamp() + day * DAY


def build_stay(start=0, end=5, encounter="e1", **fields):
    """Return a stay from day `start` to day `end`, or one in progress if `end` is None."""
    fields = {"discharged": end is not None} | fields
    return StayState(
        encounter=encounter,
        start=to_timestamp(start),
        end=None if end is None else to_timestamp(end),
        **fields,
    )


def build_scored_point(
    stay, probability=HIGH, program="general-discharge", *, point_fields=None, **risk_fields
):
    """Return the `(prediction point, risk)` pair of `program` for `stay`.

    `point_fields` and `risk_fields` override defaults. The risk is None if `probability` is None.
    """
    definition = PROGRAMS[program]
    as_of = stay.start + 48 * HOUR if definition.moment == "in-hospital" else stay.end
    end = None if stay.end is None else compute_horizon_end(stay.end, definition.horizon_days, UTC)
    return _build_scored_pair(program, stay.encounter, as_of, end, probability, point_fields, risk_fields)


def build_scored_contact(day, probability=HIGH, *, point_fields=None, **risk_fields):
    """Return the `(prediction point, risk)` pair of an oncology encounter on `day`."""
    end = compute_horizon_end(to_timestamp(day), 30, UTC)
    return _build_scored_pair(
        "oncology-mortality", f"c{day}", to_timestamp(day), end, probability, point_fields, risk_fields
    )


def _build_scored_pair(program, encounter, as_of, end, probability, point_fields, risk_fields):
    key_fields = {"program": program, "encounter": encounter}
    default_fields = {
        "kind": PROGRAMS[program].moment,
        "as_of": as_of,
        "horizon_end": end,
        "row": {"age": 70.0},
    }
    return (
        OpenPredictionPoint(**key_fields, **default_fields | (point_fields or {})),
        None
        if probability is None
        else Risk(**key_fields, probability=probability, **{"model": "v1"} | risk_fields),
    )


class AlertingHarness:
    def __init__(self, database, **settings):
        self.database = database
        self.site = Site.model_validate(settings)
        self.now = to_timestamp(0)
        self._revisions = count(1)

    def build_event(self, day, stays=(), *pairs, patient="p1", label=0, **snapshot_fields):
        """Return the patient's risk event on `day`, from `(prediction point, risk)` `pairs`.

        A prediction point whose horizon has passed by then gets `label`.
        """
        now = to_timestamp(day)
        open_pairs = [
            (point, risk) for point, risk in pairs if point.horizon_end is None or point.horizon_end > now
        ]
        closed = tuple(
            LabeledPredictionPoint(
                program=point.program, encounter=point.encounter, horizon_end=point.horizon_end, label=label
            )
            for point, risk in pairs
            if (point, risk) not in open_pairs and point.horizon_end >= now - 120 * DAY
        )
        identity = PatientIdentity(
            name=f"Name {patient}", record_number=f"n-{patient}", record_system="urn:test:mrn"
        )
        return RiskEvent(
            snapshot=Snapshot(
                patient=patient,
                now=now,
                revision=next(self._revisions),
                stays=tuple(stays),
                moments=tuple(point for point, _ in open_pairs),
                closed=closed,
                covers_from=now - 120 * DAY,
                **{"identity": identity if open_pairs else None} | snapshot_fields,
            ),
            risks=tuple(risk for _, risk in open_pairs if risk),
        )

    def handle(self, *events):
        self.now = max(self.now, *(event.snapshot.now for event in events))
        return AlertingHandler(self.database, self.site).handle(events, self.now)

    def process_event(self, *arguments, **options):
        return self.handle(self.build_event(*arguments, **options))

    def update_task(self, task=None, **change):
        """Apply `change` as a nurse to `task`, by default the only open task."""
        task = task or self.open_task
        with self.database.write() as connection:
            return apply_task_update(
                connection, self.site, task.id, version=task.version, by="nurse", now=self.now, **change
            )

    def _read_all(self, record_type, table, *order):
        with self.database.read() as connection:
            return read_records(connection, record_type, select(table).order_by(*order))

    @property
    def tasks(self):
        return self._read_all(Task, tables.tasks, "authored", "patient", "raised_for")

    @property
    def assessments(self):
        return self._read_all(Assessment, tables.assessments, "as_of", "program")

    @property
    def silent_assessments(self):
        return self._read_all(Assessment, tables.silent_assessments, "model")

    @property
    def statuses(self):
        return [task.status for task in self.tasks]

    @property
    def open_task(self):
        (task,) = [task for task in self.tasks if task.is_open]
        return task
