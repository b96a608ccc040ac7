"""The database's guarantees through PgBouncer in transaction mode."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial

import psycopg
import pytest
from sqlalchemy import text

from afterward.database import connection as connection_module
from afterward.database.connection import Database, is_schema_current, lock_patients
from afterward.errors import TransientError
from tests.support.alerting_harness import AlertingHarness, build_scored_point, build_stay
from tests.support.pgbouncer import PgBouncer
from tests.support.servers import run_server, wait_until

pytestmark = pytest.mark.stack

ADVISORY_LOCKS = (
    "SELECT granted, backend_xmin FROM pg_locks JOIN pg_stat_activity USING (pid) "
    "WHERE locktype = 'advisory' AND datname = current_database() ORDER BY granted"
)


@pytest.fixture(scope="module")
def pgbouncer(postgres_server):
    with run_server(partial(PgBouncer, postgres=postgres_server)) as server:
        yield server


@pytest.fixture
def pooled_url(pgbouncer):
    """The URL of a new database, for which PgBouncer already has three server connections."""
    url = pgbouncer.create_database()
    with ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(psycopg.connect(url)).execute("SELECT 1")
    return url


@pytest.fixture
def databases(pooled_url):
    with closing(Database(pooled_url)) as first, closing(Database(pooled_url)) as second:
        yield first, second


def list_advisory_locks(database):
    with database.read() as connection:
        return [tuple(row) for row in connection.exec_driver_sql(ADVISORY_LOCKS)]


def test_concurrent_migrations_succeed_and_tasks_are_stored(databases):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(Database.migrate, databases))
    with databases[0].read() as connection:
        assert is_schema_current(connection)
    harness = AlertingHarness(databases[0])
    for index in range(10):  # psycopg's default is to prepare a statement after its fifth execution
        stay = build_stay(encounter=f"e{index}")
        harness.handle(harness.build_event(5, [stay], build_scored_point(stay), patient=f"p{index}"))
    assert sorted(task.patient for task in harness.tasks) == [f"p{index}" for index in range(10)]


def test_no_state_remains_on_server_connections(databases, pooled_url):
    backend_ids = set()
    for _ in range(12):
        with databases[0].try_writeback_lock() as is_acquired, databases[0].write() as connection:
            assert is_acquired
            assert connection.scalar(text("SHOW idle_in_transaction_session_timeout")) == "1min"
            backend_ids.add(connection.scalar(text("SELECT pg_backend_pid()")))
    assert len(backend_ids) > 1
    assert list_advisory_locks(databases[0]) == []
    with psycopg.connect(pooled_url, autocommit=True) as connection:
        for _ in range(3):
            assert connection.execute("SHOW idle_in_transaction_session_timeout").fetchone() == ("0",)
            assert connection.execute("SELECT count(*) FROM pg_prepared_statements").fetchone() == (0,)


def test_the_writeback_lock_is_exclusive_beyond_the_idle_timeout(databases, monkeypatch):
    first, second = databases
    with ExitStack() as stack:
        with monkeypatch.context() as patch:
            patch.setattr(connection_module, "IDLE_TIMEOUT_MS", 1000)
            assert stack.enter_context(first.try_writeback_lock())
        time.sleep(1.2)
        assert list_advisory_locks(second) == [(True, None)]  # no snapshot delays vacuuming
        for _ in range(4):
            with second.try_writeback_lock() as is_acquired:
                assert not is_acquired
    with second.try_writeback_lock() as is_acquired:
        assert is_acquired


def test_a_patient_lock_blocks_other_writers_until_commit(databases):
    first, second = databases

    def lock_patient():
        with second.write() as connection:
            lock_patients(connection, ["p1"])

    with ThreadPoolExecutor(1) as pool:
        with first.write() as connection:
            lock_patients(connection, ["p1"])
            future = pool.submit(lock_patient)
            wait_until(lambda: len(list_advisory_locks(first)) == 2, "the second writer to block")
            assert not future.done()
        future.result()


def test_a_hung_writer_loses_its_patient_locks(databases, monkeypatch):
    first, second = databases
    with pytest.raises(TransientError), ExitStack() as stack:
        with monkeypatch.context() as patch:
            patch.setattr(connection_module, "IDLE_TIMEOUT_MS", 1000)
            lock_patients(stack.enter_context(first.write()), ["p1"])
        with second.write() as connection:
            lock_patients(connection, ["p1"])
    assert list_advisory_locks(first) == []
