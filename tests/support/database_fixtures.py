"""Database fixtures. Every test that uses them runs on both SQLite and PostgreSQL."""

from contextlib import closing

import pytest

from afterward.database import tables
from afterward.database.connection import Database
from tests.support.alerting_harness import AlertingHarness


@pytest.fixture(scope="session", params=["sqlite", pytest.param("postgresql", marks=pytest.mark.stack)])
def migrated_database(request, tmp_path_factory):
    if request.param == "sqlite":
        url = f"sqlite:///{tmp_path_factory.mktemp('ledger')}/ledger.db"
    else:
        url = request.getfixturevalue("postgres_server").create_database()
    with closing(Database(url)) as database:
        database.migrate()
        yield database


@pytest.fixture
def database(migrated_database):
    with migrated_database.write() as connection:
        for table in reversed(tables.metadata.sorted_tables):
            connection.execute(table.delete())
    return migrated_database


@pytest.fixture
def alerting_harness(database):
    return AlertingHarness(database)
