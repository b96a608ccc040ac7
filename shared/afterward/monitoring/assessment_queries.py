"""Queries for stored assessments. They are paginated, to bound memory and the duration of each read."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, func, select, tuple_

from afterward.database.connection import Database
from afterward.database.tables import assessments, silent_assessments, tasks
from afterward.events import FeatureRow
from afterward.policy.entities import UNDELIVERED_OUTCOMES
from afterward.policy.thresholds import PATHWAYS
from afterward.timestamps import Timestamp

_PAGE_SIZE = 500


class AssessmentRow(NamedTuple):
    """The columns of an assessment that monitoring needs, and whether the patient received the
    intervention.
    """

    id: str
    patient: str
    program: str
    encounter: str
    facility: str | None
    as_of: Timestamp
    model: str
    probability: float
    threshold: float
    enough_data: bool
    missing: list[str]
    simulated: bool
    matured: bool
    label: int | None
    row: FeatureRow
    intervened: bool


def count_assessments(connection: Connection, start: Timestamp, end: Timestamp) -> int:
    """Return the number of serving and shadow assessments with `start <= as_of < end`."""
    return sum(
        connection.execute(
            select(func.count()).where(
                table.c.pathway.in_(PATHWAYS), table.c.as_of >= start, table.c.as_of < end
            )
        ).scalar_one()
        for table in (assessments, silent_assessments)
    )


def iter_assessment_pages(
    database: Database, table: Table, start: Timestamp, end: Timestamp
) -> Iterator[list[AssessmentRow]]:
    """Yield pages of the assessments in `table` with `start <= as_of < end`, except withdrawn ones."""
    columns = table.c
    for pathway in PATHWAYS:
        cursor = (start, "")
        while True:
            is_after_cursor = (columns.as_of >= cursor[0]) & (tuple_(columns.as_of, columns.id) > cursor)
            condition = (columns.pathway == pathway) & is_after_cursor & (columns.as_of < end)
            with database.read() as connection:
                page = _read_assessment_rows(connection, table, condition, _PAGE_SIZE)
            if not page:
                break
            yield page
            cursor = (page[-1].as_of, page[-1].id)


def list_encounter_assessments(
    connection: Connection, table: Table, encounters: Collection[str]
) -> list[AssessmentRow]:
    return _read_assessment_rows(connection, table, table.c.encounter.in_(encounters))


def list_patient_assessments(connection: Connection, patients: Collection[str]) -> list[AssessmentRow]:
    """Return one assessment for each prediction point of `patients`: the serving one, else the newest
    shadow one.
    """
    shadow_columns = silent_assessments.c
    modified_by_id = dict(
        connection.execute(
            select(shadow_columns.id, shadow_columns.modified).where(shadow_columns.patient.in_(patients))
        ).all()
    )
    rows = _read_assessment_rows(connection, silent_assessments, shadow_columns.patient.in_(patients))
    rows.sort(key=lambda row: modified_by_id.get(row.id, 0))
    rows += _read_assessment_rows(connection, assessments, assessments.c.patient.in_(patients))
    return list({(row.program, row.encounter): row for row in rows}.values())


def _read_assessment_rows(
    connection: Connection, table: Table, condition: ColumnElement[bool], limit: int | None = None
) -> list[AssessmentRow]:
    """Return up to `limit` assessments in `table` that match `condition` and are not withdrawn, oldest
    first.
    """
    query = (
        select(*(table.c[name] for name in AssessmentRow._fields[:-1]), _build_intervention_condition(table))
        .where(condition, table.c.status != "entered-in-error")
        .order_by(table.c.as_of, table.c.id)
        .limit(limit)
    )
    return list(map(AssessmentRow._make, connection.execute(query)))


def _build_intervention_condition(table: Table) -> ColumnElement[bool]:
    """Return a SQL condition that is true for the assessments whose patient received the intervention.

    That means a task was completed before the horizon's end, with an outcome not in `UNDELIVERED_OUTCOMES`. A
    completed conversation also counts for the patient's other encounters.
    """
    task, assessment = tasks.c, table.c
    return (
        select(task.id)
        .where(
            task.patient == assessment.patient, task.pathway == assessment.pathway, task.status == "completed"
        )
        .where(func.coalesce(task.outcome, "").not_in(UNDELIVERED_OUTCOMES))
        .where(assessment.horizon_end.is_(None) | (task.closed < assessment.horizon_end))
        .where((task.encounter == assessment.encounter) | (assessment.pathway == "conversation"))
        .exists()
    )
