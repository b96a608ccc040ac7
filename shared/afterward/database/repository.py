"""Batched reads and writes of patients, assessments and tasks."""

from collections.abc import Collection, Iterator, Sequence
from itertools import batched
from typing import Any

from msgspec import Struct, convert
from msgspec.structs import replace
from sqlalchemy import ColumnElement, Connection, Executable, Table, select, update
from sqlalchemy.dialects import postgresql, sqlite

from afterward.database import tables
from afterward.database.connection import lock_patients
from afterward.events import Pathway
from afterward.policy.entities import Assessment, PatientRecord, RecordSet, Task
from afterward.policy.thresholds import PastRisk
from afterward.timestamps import Timestamp

_MAX_VALUES_PER_QUERY = 5000


def read_records[R: Struct](connection: Connection, record_type: type[R], query: Executable) -> list[R]:
    """Execute `query`, such as `select(tables.tasks).where(...)`, and convert each row to `record_type`."""
    result = connection.execute(query)
    names = list(map(str, result.keys()))  # msgspec takes no subclass of str as a key.
    return [convert(dict(zip(names, row, strict=True)), record_type) for row in result]


def find_patient(connection: Connection, patient: str) -> PatientRecord | None:
    return next(iter(read_by_columns(connection, PatientRecord, tables.patients, id=[patient])), None)


def read_task(connection: Connection, task_id: str) -> Task | None:
    return next(iter(read_by_columns(connection, Task, tables.tasks, id=[task_id])), None)


def has_open_task(connection: Connection, patient: str, pathway: Pathway) -> bool:
    tasks = read_by_columns(connection, Task, tables.tasks, patient=[patient])
    return any(task.is_open and task.pathway == pathway for task in tasks)


def read_assessment(connection: Connection, assessment_id: str) -> Assessment | None:
    return next(iter(read_by_columns(connection, Assessment, tables.assessments, id=[assessment_id])), None)


def read_by_columns[R: Struct](
    connection: Connection, record_type: type[R], table: Table, **values_by_column: Collection[str]
) -> list[R]:
    """Return the records of `table` in which any column named in `values_by_column` has one of its values."""
    records_by_id: dict[str, Any] = {}
    for column, values in values_by_column.items():
        for condition in _iter_in_conditions(table.c[column], values):
            # Most rows match on several columns, so exclude those that are already loaded.
            if records_by_id and len(records_by_id) <= _MAX_VALUES_PER_QUERY:
                condition &= table.c.id.not_in(records_by_id)
            records: list[Any] = read_records(connection, record_type, select(table).where(condition))
            records_by_id.update((record.id, record) for record in records)
    return list(records_by_id.values())


def lock_and_load(connection: Connection, patients: set[str], encounters: set[str]) -> RecordSet:
    """Lock `patients` and `encounters` until the transaction ends, and return all of their records."""
    lock_patients(connection, patients | encounters)
    while True:
        assessments = read_by_columns(
            connection, Assessment, tables.assessments, patient=patients, encounter=encounters
        )
        shadow_assessments = read_by_columns(
            connection, Assessment, tables.silent_assessments, patient=patients, encounter=encounters
        )
        assessments += [replace(record, silent=True) for record in shadow_assessments]
        tasks = read_by_columns(
            connection, Task, tables.tasks, patient=patients, encounter=encounters, raised_for=encounters
        )
        patient_records = read_by_columns(
            connection, PatientRecord, tables.patients, id=patients, survivor=patients
        )
        # After a merge or a moved stay, some records belong to other patients, which must be locked too.
        unlocked_ids = {assessment.patient for assessment in assessments} | {task.patient for task in tasks}
        unlocked_ids = (
            unlocked_ids.union(*((patient.id, patient.survivor) for patient in patient_records)) - patients
        )
        if not unlocked_ids:
            return RecordSet(patient_records, assessments, tasks)
        lock_patients(connection, unlocked_ids)
        patients = patients | unlocked_ids


def save_records(connection: Connection, records: RecordSet) -> None:
    """Insert or update all of `records`."""
    # The `one_open_task` index is checked row by row, so mark all changed tasks closed before the upsert.
    for condition in _iter_in_conditions(tables.tasks.c.id, [task.id for task in records.tasks]):
        connection.execute(update(tables.tasks).where(condition).values(closed=0))
    _upsert_records(connection, tables.patients, records.patients)
    _upsert_records(
        connection, tables.assessments, [record for record in records.assessments if not record.silent]
    )
    _upsert_records(
        connection, tables.silent_assessments, [record for record in records.assessments if record.silent]
    )
    _upsert_records(connection, tables.tasks, records.tasks)


def load_past_risks(
    connection: Connection, pathway: Pathway, start: Timestamp, end: Timestamp
) -> list[PastRisk]:
    """Return the serving assessments of `pathway` with `start <= as_of < end`, except withdrawn ones."""
    column = tables.assessments.c
    query = select(*(column[name] for name in PastRisk._fields)).where(
        column.pathway == pathway,
        column.as_of >= start,
        column.as_of < end,
        column.status != "entered-in-error",
    )
    return [PastRisk(*row) for row in connection.execute(query)]


def build_upsert(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """Return an INSERT into `table` in the connection's dialect, which supports ON CONFLICT clauses."""
    return postgresql.insert(table) if connection.dialect.name == "postgresql" else sqlite.insert(table)


def _upsert_records(connection: Connection, table: Table, records: Sequence[Struct]) -> None:
    """Insert `records` into `table`, replacing the rows that have the same id."""
    if records:
        names = table.c.keys()
        insert = build_upsert(connection, table)
        connection.execute(
            insert.on_conflict_do_update(
                index_elements=["id"], set_={name: insert.excluded[name] for name in names if name != "id"}
            ),
            [{name: getattr(record, name) for name in names} for record in records],
        )


def _iter_in_conditions(column: ColumnElement[str], values: Collection[str]) -> Iterator[ColumnElement[bool]]:
    """Yield `column IN (...)` conditions that cover `values`, each within the bind parameter limit."""
    for batch in batched(sorted(values), _MAX_VALUES_PER_QUERY, strict=False):
        yield column.in_(batch)
