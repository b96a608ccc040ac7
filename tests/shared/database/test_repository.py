from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from msgspec.structs import replace
from sqlalchemy import text

from afterward.database import tables
from afterward.database.connection import Database, DatabaseError
from afterward.database.repository import save_records
from afterward.database.task_updates import TaskConflictError
from afterward.errors import TransientError, UserError
from afterward.events import PatientIdentity, Reason
from afterward.policy.entities import RecordSet
from tests.support.alerting_harness import build_scored_point, build_stay

DISCHARGED_STAY = build_stay()


def test_migrations_match_declared_tables_and_are_idempotent(database):
    database.migrate()
    options = {"include_name": lambda name, kind, _: kind != "table" or name in tables.metadata.tables}
    with database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection, opts=options), tables.metadata) == []


def test_newer_schema_is_rejected_with_its_revision(database):
    with database.write() as connection:
        connection.execute(text("INSERT INTO alembic_version VALUES ('9999')"))
    try:
        with pytest.raises(UserError, match="9999"):
            database.migrate()
    finally:
        with database.write() as connection:
            connection.execute(text("DELETE FROM alembic_version WHERE version_num = '9999'"))


def test_records_round_trip(alerting_harness):
    reasons = (Reason(feature="sex", label="Sex", value="fémale", effect=0.1),)
    point_fields = {"row": {"sodium_last": 128.1, "site": "'; DROP TABLE tasks; --"}}
    saved = alerting_harness.process_event(
        5.00001,
        [DISCHARGED_STAY],
        build_scored_point(
            DISCHARGED_STAY, 1 / 3, point_fields=point_fields, reasons=reasons, notes=("A note.",)
        ),
    )
    assert (alerting_harness.assessments, alerting_harness.tasks) == (saved.assessments, saved.tasks)


def test_nul_in_name_is_replaced_with_space(alerting_harness):
    point_fields = {"clinician_name": "Dr\0Oak", "row": {"site": "a\0b"}}
    alerting_harness.process_event(
        5,
        [DISCHARGED_STAY],
        build_scored_point(DISCHARGED_STAY, point_fields=point_fields),
        identity=PatientIdentity(name="Ann\0Ash", record_number="1\0"),
    )
    assert alerting_harness.open_task.name == "Ann Ash"


def test_unique_index_rejects_second_open_task_without_leaking_patient_data(alerting_harness, database):
    alerting_harness.process_event(5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY))
    task = alerting_harness.open_task
    with pytest.raises(DatabaseError) as error, database.write() as connection:
        save_records(connection, RecordSet(tasks=[replace(task, id="task-other")]))
    assert "p1" not in str(error.value)
    assert alerting_harness.tasks == [task]


def test_concurrent_task_update_raises_conflict(alerting_harness):
    alerting_harness.process_event(5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY))
    task = alerting_harness.open_task
    with ThreadPoolExecutor(2) as pool:
        attempts = [pool.submit(alerting_harness.update_task, task, owner=name) for name in ("ann", "bob")]
    (conflict,) = [attempt.exception() for attempt in attempts if attempt.exception()]
    assert isinstance(conflict, TaskConflictError)
    assert conflict.current == alerting_harness.open_task


def test_concurrent_merge_events_leave_one_task(alerting_harness):
    def handle_with_retry(event):
        while True:
            try:
                return alerting_harness.handle(event)
            except TransientError:  # PostgreSQL ends one side of a deadlock, and the runtime tries again.
                continue

    events = []
    for index in range(8):
        stay, old, new = build_stay(encounter=f"e{index}"), f"a{index}", f"b{index}"
        events += [alerting_harness.build_event(5, [stay], build_scored_point(stay), patient=old)] * 2
        events += [
            alerting_harness.build_event(5, [stay], build_scored_point(stay), patient=new, merged=(old,))
        ] * 2
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(handle_with_retry, events))
    assert [(task.patient, task.is_open) for task in alerting_harness.tasks] == [
        (f"b{index}", True) for index in range(8)
    ]


@pytest.mark.stack
def test_writeback_lock_is_exclusive(postgres_url):
    with closing(Database(postgres_url)) as first, closing(Database(postgres_url)) as second:
        with first.try_writeback_lock() as first_acquired, second.try_writeback_lock() as second_acquired:
            assert (first_acquired, second_acquired) == (True, False)
        with second.try_writeback_lock() as second_acquired:
            assert second_acquired


def test_corrupt_database_file_raises_user_error(tmp_path):
    (tmp_path / "ledger.db").write_text("not a database, though long enough to have a header" * 10)
    with (
        closing(Database(f"sqlite:///{tmp_path}/ledger.db")) as database,
        pytest.raises(UserError, match="corrupt"),
    ):
        database.migrate()
