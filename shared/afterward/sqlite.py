"""A SQLite connection that threads share, for the embedded bus and state store."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from afterward.errors import TransientError, UserError


class SqliteDatabase:
    """A locked connection to the file at `path`, which is created and given `schema` if necessary."""

    def __init__(self, path: Path, schema: str) -> None:
        self._path = path
        self._lock = threading.Lock()
        path.touch(mode=0o600)
        self._connection = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
        with ExitStack() as on_failure, self._lock_and_translate_errors():
            on_failure.callback(self._connection.close)
            self._connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -65536;"
                "PRAGMA journal_size_limit = 67108864;" + schema
            )
            on_failure.pop_all()

    @contextmanager
    def _lock_and_translate_errors(self) -> Iterator[None]:
        """Hold the lock, raising `TransientError` if SQLite is unavailable and `UserError` if it is
        corrupt.
        """
        try:
            with self._lock:
                yield
        except sqlite3.OperationalError as error:
            raise TransientError(f"Cannot use {self._path}: {error}.") from None
        except sqlite3.DatabaseError as error:
            if type(error) is not sqlite3.DatabaseError:
                raise
            raise UserError(f"{self._path} is damaged: {error}. Restore it from a backup.") from None

    @contextmanager
    def transaction(self, *, write: bool = True) -> Iterator[sqlite3.Connection]:
        """Run the block in an atomic transaction, which is durable once the block exits.

        If `write` is true, the write lock is acquired at the start.
        """
        with self._lock_and_translate_errors(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield self._connection

    def close(self) -> None:
        with self._lock:
            self._connection.close()
