"""Deletion of expired records, and erasure of a patient's records."""

from collections.abc import Callable, Collection

from sqlalchemy import ColumnElement, Connection, Table, delete, func, select, update

from afterward.database.connection import Database, lock_patients
from afterward.database.tables import assessments, outbox, patients, silent_assessments, tasks
from afterward.database.worklist_tables import activity, audit, cards, drafts
from afterward.timestamps import DAY, Timestamp


def purge_expired(database: Database, now: Timestamp, retention_days: int) -> None:
    """Delete the records that ended more than `retention_days` ago.

    The period counts back from the earlier of `now` and the newest snapshot, so that one wrong clock cannot
    delete current records.
    """
    with database.read() as connection:
        newest_snapshot = connection.scalar(select(func.max(patients.c.seen)))
    if newest_snapshot is not None:
        purge_expired_records(database, min(now, newest_snapshot) - retention_days * DAY)


def purge_expired_records(database: Database, before: Timestamp) -> None:
    """Delete the tasks, assessments, cards and unreferenced patients that ended before the time `before`.

    The audit trail is kept.
    """
    with database.write() as connection:
        _delete_with_dependents(connection, tasks, tasks.c.closed < before)
        for table in (assessments, silent_assessments):
            has_end = table.c.horizon_end.is_not(None) | (table.c.status == "entered-in-error")
            ended = has_end & (func.coalesce(table.c.horizon_end, table.c.as_of) < before)
            _delete_with_dependents(connection, table, ended & table.c.id.not_in(select(tasks.c.assessment)))
        connection.execute(delete(cards).where(cards.c.shown < before))
        unused = (
            ~select(table.c.id).where(table.c.patient == patients.c.survivor).exists()
            for table in (tasks, assessments, silent_assessments)
        )
        connection.execute(delete(patients).where(patients.c.seen < before, *unused))


def erase_patient(database: Database, patient_ids: Collection[str]) -> int:
    """Delete all records of `patient_ids` and of the patients merged with them, and return the row count.

    Audit entries keep their actor, action and time, but lose the patient, record and detail.
    """
    with database.write() as connection:
        survivors = select(patients.c.survivor).where(patients.c.id.in_(patient_ids))
        linked_ids = {
            *patient_ids,
            *connection.scalars(select(patients.c.id).where(patients.c.survivor.in_(survivors))),
        }
        lock_patients(connection, linked_ids)
        cleared_columns = {"patient": None, "record": None, "detail": None}
        connection.execute(update(audit).where(audit.c.patient.in_(linked_ids)).values(cleared_columns))
        deleted_count = connection.execute(delete(patients).where(patients.c.id.in_(linked_ids))).rowcount
        for table in (tasks, assessments, silent_assessments, cards):
            deleted_count += _delete_with_dependents(connection, table, table.c.patient.in_(linked_ids))
    return deleted_count


def erase_restored_patients(database: Database, is_erased: Callable[[str, int], bool]) -> None:
    """Erase again each patient for whom `is_erased(patient_id, revision)` is true, then vacuum the database.

    A database restored from a backup may predate an erasure.
    """
    with database.read() as connection:
        rows = connection.execute(select(patients.c.id, patients.c.revision))
        ids = [patient_id for patient_id, revision in rows if is_erased(patient_id, revision)]
    if ids:
        erase_patient(database, ids)
        database.vacuum()


def _delete_with_dependents(connection: Connection, table: Table, condition: ColumnElement[bool]) -> int:
    """Delete the rows of `table` that match `condition`, with their outbox, activity and draft rows.

    Returns the number of rows deleted from `table`.
    """
    ids = select(table.c.id).where(condition)
    connection.execute(delete(outbox).where(outbox.c.id.in_(ids)))
    connection.execute(delete(activity).where(activity.c.task.in_(ids)))
    connection.execute(delete(drafts).where(drafts.c.task.in_(ids)))
    return connection.execute(delete(table).where(condition)).rowcount
