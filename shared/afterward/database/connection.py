"""Connections, transactions, locks and migrations for SQLite and PostgreSQL.

No PostgreSQL state outlives a transaction (no session lock, `SET`, startup option or prepared statement),
because a pooler such as PgBouncer may run each transaction on a different server connection.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zlib import crc32

from msgspec import json
from sqlalchemy import (
    Connection,
    Engine,
    ExceptionContext,
    create_engine,
    event,
    exc,
    func,
    make_url,
    select,
    text,
)
lazy from alembic import command
lazy from alembic.config import Config
lazy from alembic.migration import MigrationContext
lazy from alembic.script import ScriptDirectory

from afterward.errors import TransientError, UserError

MIGRATIONS = Path(__file__).parent / "migrations"

# PostgreSQL's lock table is small, so patients share a fixed number of locks.
_PATIENT_LOCK_COUNT = 1024
_LOCK_NAMESPACE = 0x41465457
_MIGRATION_LOCK_ID = -1
_WRITEBACK_LOCK_ID = -2
_IDLE_TIMEOUT_PARAMETER = "idle_in_transaction_session_timeout"
IDLE_TIMEOUT_MS = 60_000


class DatabaseError(Exception):
    """The database rejected a statement. The driver's message is omitted, since it quotes patient data."""


class Database:
    """A connection pool whose errors are translated to `TransientError`, `UserError` or `DatabaseError`."""

    def __init__(self, url: str) -> None:
        self.engine = _create_database_engine(url)

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Yield a connection for queries, which never blocks on a writer."""
        with _translate_errors(), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """Yield a connection in a transaction that commits when the block ends. SQLite serializes writers."""
        with _translate_errors(), self.engine.begin() as connection:
            if connection.dialect.name == "sqlite":
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def try_writeback_lock(self) -> Iterator[bool]:
        """Try to acquire the write-back lock for the block, without waiting, and yield whether it was
        acquired.

        The lock belongs to a transaction that stays open for the block, so it works behind a transaction
        pooler, and is released if the process dies. On SQLite it is always acquired.
        """
        if self.engine.dialect.name == "sqlite":
            yield True
            return
        with self.write() as connection:
            is_acquired = connection.scalar(
                select(func.pg_try_advisory_xact_lock(_LOCK_NAMESPACE, _WRITEBACK_LOCK_ID))
            )
            # A timeout would admit a second writer during a slow batch. This statement also closes the
            # query's portal, whose snapshot would delay vacuuming.
            connection.exec_driver_sql(f"SET LOCAL {_IDLE_TIMEOUT_PARAMETER} = 0")
            yield bool(is_acquired)

    def read_server_time(self) -> float:
        """Return PostgreSQL's current time, in seconds since the epoch."""
        with self.read() as connection:
            return float(
                connection.exec_driver_sql("SELECT extract(epoch FROM clock_timestamp())").scalar_one()
            )

    def migrate(self) -> None:
        """Apply all pending migrations. Any number of services may call this concurrently."""
        config = Config()
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        with self.write() as connection:
            _acquire_advisory_locks(connection, [_MIGRATION_LOCK_ID])
            if not is_schema_current(connection):
                config.attributes["connection"] = connection
                command.upgrade(config, "heads")

    def vacuum(self) -> None:
        """On SQLite, remove deleted rows from free pages and the write-ahead log."""
        if self.engine.dialect.name == "sqlite":
            with self.read() as connection:
                connection.exec_driver_sql("VACUUM")
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").close()

    def close(self) -> None:
        self.engine.dispose()


def is_schema_current(connection: Connection) -> bool:
    """Return whether all migrations are applied. Raises `UserError` if a newer release wrote the schema."""
    scripts = ScriptDirectory(str(MIGRATIONS))
    applied = set(MigrationContext.configure(connection).get_current_heads())
    for revision in applied - {script.revision for script in scripts.walk_revisions()}:
        raise UserError(
            f"A newer Afterward wrote the database (schema revision '{revision}'). Upgrade this installation."
        )
    return applied == {script.revision for script in scripts.get_revisions("heads")}


@contextmanager
def begin_savepoint(connection: Connection) -> Iterator[None]:
    """Run the block in a savepoint within `Database.write`, so that an error rolls back only the block.

    Errors are translated as in `Database.write`.
    """
    with _translate_errors(), connection.begin_nested():
        yield


def lock_patients(connection: Connection, keys: Iterable[str]) -> None:
    """Lock `keys` (patient or encounter ids) until the transaction ends, waiting for any other holder."""
    _acquire_advisory_locks(connection, sorted({crc32(key.encode()) % _PATIENT_LOCK_COUNT for key in keys}))


def _acquire_advisory_locks(connection: Connection, lock_ids: list[int]) -> None:
    """Acquire the PostgreSQL advisory locks `lock_ids`, in order, for the transaction. Does nothing on
    SQLite.
    """
    if connection.dialect.name == "postgresql":
        connection.execute(
            text("SELECT pg_advisory_xact_lock(:space, n) FROM unnest(CAST(:numbers AS integer[])) AS n"),
            {"space": _LOCK_NAMESPACE, "numbers": lock_ids},
        )


def _create_database_engine(database_url: str) -> Engine:
    """Create the SQLAlchemy engine for `database_url`. Raises `UserError` unless it is for SQLite or
    PostgreSQL.
    """
    try:
        url = make_url(database_url)
    except exc.ArgumentError, ValueError:
        url = None
    if url is None or url.get_backend_name() not in ("sqlite", "postgresql", "postgres"):
        raise UserError("The database URL must be sqlite:///FILE or postgresql://USER@HOST/DATABASE.")
    engine_options: dict[str, Any] = {
        "hide_parameters": True,
        "json_serializer": lambda value: json.encode(value).decode(),
        "json_deserializer": json.decode,
    }
    if url.get_backend_name() == "sqlite":
        # With the driver's own transactions off, `write` alone begins one, and it covers DDL too.
        engine = create_engine(url, connect_args={"timeout": 30, "isolation_level": None}, **engine_options)
        event.listen(engine, "connect", _configure_sqlite)
        return engine
    defaults = {
        "connect_timeout": "10",
        "keepalives_idle": "30",
        "target_session_attrs": "primary",
    }
    url = url.set(drivername="postgresql+psycopg", query={**defaults, **url.query})
    # Connections are recycled, since a former primary may go on accepting writes.
    engine = create_engine(
        url, connect_args={"prepare_threshold": None}, pool_pre_ping=True, pool_recycle=60, **engine_options
    )
    event.listen(engine, "handle_error", _disconnect_if_read_only)
    if _IDLE_TIMEOUT_PARAMETER not in str(url.query.get("options")):
        event.listen(engine, "begin", _set_idle_timeout)
    return engine


def _set_idle_timeout(connection: Connection) -> None:
    """Limit the idle time of the new transaction, so that a hung service releases its locks."""
    connection.exec_driver_sql(f"SET LOCAL {_IDLE_TIMEOUT_PARAMETER} = {IDLE_TIMEOUT_MS}")


def _disconnect_if_read_only(context: ExceptionContext) -> None:
    """Invalidate the connection pool if a statement failed because the server is read-only.

    After a failover the host name resolves to the new primary, but pooled connections stay on the old one.
    """
    if type(context.original_exception).__name__ == "ReadOnlySqlTransaction":
        context.is_disconnect = True  # invalidates the whole pool


def _configure_sqlite(connection: Any, _: object) -> None:
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA synchronous=FULL")


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Translate SQLAlchemy errors in the block into errors whose messages contain no patient data.

    Raises `TransientError` if a retry may succeed, `UserError` for a corrupt file, else `DatabaseError`.
    """
    try:
        yield
    except exc.TimeoutError:
        raise TransientError("The database connection pool has no free connection.") from None
    except exc.StatementError as error:
        error_name = getattr(error.orig, "sqlite_errorname", None) or type(error.orig).__name__
        is_disconnected = isinstance(error, exc.DBAPIError) and error.connection_invalidated
        is_unavailable = (
            isinstance(error, exc.OperationalError | exc.InterfaceError) and error_name != "SQLITE_ERROR"
        )
        if is_disconnected or is_unavailable:
            # A connection error precedes any statement, so its text contains no patient data.
            detail = error_name if error.statement else str(error.orig).partition("\n")[0]
            raise TransientError(f"The database is unavailable ({detail}).") from None
        if error_name in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
            raise UserError(
                "The database file is corrupt or is not a SQLite database. Restore it from a backup."
            ) from None
        raise DatabaseError(f"The database rejected a statement ({error_name}).") from None
