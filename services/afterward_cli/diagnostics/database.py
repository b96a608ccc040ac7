"""Checks the database's connection, settings and schema."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from sqlalchemy import Connection

from afterward.database.connection import Database, is_schema_current
from afterward_cli.diagnostics.check_result import (
    CheckResult,
    check_clock_skew,
    report_error,
    report_ok,
    report_warning,
)
from afterward_cli.wiring.deployment import Deployment


def check_database(deployment: Deployment) -> Iterator[CheckResult]:
    """Check that the database is reachable, safely configured and migrated, without migrating it."""
    with closing(Database(deployment.get_database_url())) as database, database.read() as connection:
        if connection.dialect.name == "postgresql":
            yield from _check_postgresql(connection)
        if is_schema_current(connection):
            yield report_ok("Its schema is up to date.")
        else:
            yield report_error(
                "Its schema is missing or older than this release.", "Run `afterward migrate`."
            )


def _check_postgresql(connection: Connection) -> Iterator[CheckResult]:
    """Check PostgreSQL's clock, TLS, writability, encoding and durability settings."""

    def get_setting(name: str) -> str:
        return str(connection.exec_driver_sql(f"SHOW {name}").scalar_one())

    yield report_ok(f"Connected to PostgreSQL {get_setting('server_version').split()[0]}.")
    server_time = connection.exec_driver_sql("SELECT extract(epoch FROM clock_timestamp())").scalar_one()
    yield check_clock_skew(float(server_time))
    driver_connection: Any = connection.connection.driver_connection
    if not driver_connection.pgconn.ssl_in_use:
        yield report_warning(
            "Patient data travels unencrypted.", "Outside one host, add ?sslmode=verify-full."
        )
    elif not connection.exec_driver_sql("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()").scalar():
        yield report_warning(
            "Patient data travels unencrypted between the connection pooler and PostgreSQL.",
            "Outside one host, set `server_tls_sslmode = verify-full` in PgBouncer.",
        )
    if get_setting("transaction_read_only") == "on":
        yield report_error("It is read-only.", "Set AFTERWARD_DATABASE_URL to the primary.")
    if get_setting("server_encoding") != "UTF8":
        yield report_error("Its encoding is not UTF8.", "Create the database with ENCODING 'UTF8'.")
    if get_setting("synchronous_commit") == "off":
        yield report_error("A crash would lose committed tasks.", "Set `synchronous_commit = on`.")
    if get_setting("fsync") == "off":
        yield report_warning("A power failure would lose tasks, or corrupt it.", "Set `fsync = on`.")
