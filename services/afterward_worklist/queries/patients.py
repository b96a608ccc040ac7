"""Queries for one patient's records."""

import re
from collections.abc import Collection

from sqlalchemy import Connection, Select, select

from afterward.database.access_scope import AccessScope
from afterward.database.repository import find_patient, read_by_columns, read_records
from afterward.database.tables import assessments, patients, tasks
from afterward.policy.entities import Assessment, PatientRecord, Task
from afterward.timestamps import Timestamp
from afterward_worklist.queries.name_search import build_name_filter


def resolve_survivor(connection: Connection, patient: str) -> str:
    """Return the id of the patient into which `patient` was merged, or `patient` if it was not merged."""
    patient_record = find_patient(connection, patient)
    return patient_record.survivor if patient_record else patient


def list_patient_tasks(connection: Connection, scope: AccessScope, patient: str) -> list[Task]:
    """Return the patient's tasks in `scope`, newest first."""
    query = select(tasks).where(tasks.c.patient == patient, scope.build_filter(tasks))
    return read_records(connection, Task, query.order_by(tasks.c.authored.desc(), tasks.c.id))


def list_patient_assessments(connection: Connection, scope: AccessScope, patient: str) -> list[Assessment]:
    """Return the patient's assessments in `scope`, newest first, excluding withdrawn ones."""
    column = assessments.c
    query = select(assessments).where(
        column.patient == patient, column.status != "entered-in-error", scope.build_filter(assessments)
    )
    return read_records(connection, Assessment, query.order_by(column.as_of.desc(), column.id))


def find_patients_by_record_number(
    connection: Connection, identifiers: Collection[tuple[str, str]]
) -> set[str]:
    """Return the survivor ids of the patients whose `(system, record number)` is in `identifiers`."""
    candidates = read_by_columns(
        connection, PatientRecord, patients, record_number={value for _, value in identifiers}
    )
    return {
        candidate.survivor
        for candidate in candidates
        if (candidate.record_system, candidate.record_number) in identifiers
    }


def select_by_record_number(token: str) -> Select[str]:
    """Return a query for the survivor ids of the patients with the record number `token`: `[SYSTEM|]NUMBER`.

    Without a system, former record numbers match too.
    """
    system, _, number = token.rpartition("|")
    columns = patients.c
    condition = columns.record_number == number
    if system:
        condition &= columns.record_system == system
    elif number:
        former = columns.former_record_numbers
        condition |= former.is_not(None) & former.regexp_match(f"(?:^|\n){re.escape(number)}(?:\n|$)")
    return select(columns.survivor).where(condition).distinct()


def search_scored_without_task(
    connection: Connection, scope: AccessScope, text: str, limit: int
) -> list[tuple[PatientRecord, Assessment]]:
    """Return up to `limit` patients who match the search `text`, and have an assessment but no open task.

    Only records in `scope` count. Each patient comes with their newest assessment.
    """
    scored_ids = select(assessments.c.patient).where(
        assessments.c.status != "entered-in-error",
        scope.build_filter(assessments),
    )
    open_task_ids = select(tasks.c.patient).where(tasks.c.closed.is_(None), scope.build_filter(tasks))
    query = select(patients).where(
        patients.c.id.in_(scored_ids),
        patients.c.id.not_in(open_task_ids),
        build_name_filter(text, patients.c.id),
    )
    matches = read_records(
        connection, PatientRecord, query.order_by(patients.c.name, patients.c.id).limit(limit)
    )
    return [
        (patient, assessment)
        for patient in matches
        for assessment in list_patient_assessments(connection, scope, patient.id)[:1]
    ]


def list_recently_discharged(
    connection: Connection, scope: AccessScope, since: Timestamp, *, limit: int, offset: int
) -> list[str]:
    """Return the ids of the patients last discharged at or after `since`, newest first.

    The discharge must be at a facility that `scope` includes on the transition pathway.
    """
    columns = patients.c
    query = select(columns.id).where(columns.last_discharge >= since)
    if (facilities := scope.facilities.get("transition", frozenset())) is not None:
        query = query.where(columns.last_discharge_facility.in_(sorted(facilities)))
    query = query.order_by(columns.last_discharge.desc(), columns.id).limit(limit).offset(offset)
    return list(connection.scalars(query))
