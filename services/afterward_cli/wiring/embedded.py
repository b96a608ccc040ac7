"""A deployment that runs every service in one process, on SQLite files in one data directory."""

import secrets
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Self
from urllib.parse import quote

from sqlalchemy import URL

from afterward.bus.base import FHIR_EVENTS, FHIR_REJECTED, MAX_BATCH_MESSAGES, Message
from afterward.bus.sqlite import SqliteBus
from afterward.errors import UserError
from afterward.runtime.supervisor import Supervisor, WorkerStep
from afterward.settings import TOKEN_FILE, URL_FILE, Settings
from afterward.site_config.schema import Site
from afterward.state_store.sqlite import SqliteStore
from afterward.timestamps import DAY, HOUR
from afterward_cli.wiring.deployment import Deployment
from afterward_cli.wiring.services import load_consumer_services
from afterward_cli.wiring.services.base import ConsumerService
lazy from afterward.runtime import http_server
lazy from afterward.runtime.logs import configure_json_logging
lazy from afterward_cli.wiring.services.gateway import start_gateway
lazy from afterward_cli.wiring.services.worklist import build_worklist_app

BUS_FILE, STORE_FILE, DATABASE_FILE = "bus.sqlite", "charts.sqlite", "ledger.sqlite"

_LOOPBACK_HOST = "127.0.0.1"
_MIN_TOKEN_LENGTH = 16


class DataDirectory(Deployment):
    """The SQLite files of a data directory, without its lock, so that a server may be running on them."""

    def __init__(self, settings: Settings, site: Site) -> None:
        super().__init__(settings, site)
        self.model_directory = settings.models or settings.data / "models"

    def open_bus(self) -> SqliteBus:
        return SqliteBus(self.settings.data / BUS_FILE)

    def open_store(self) -> SqliteStore:
        return SqliteStore(self.settings.data / STORE_FILE)

    def get_database_url(self) -> str:
        path = self.settings.data / DATABASE_FILE
        path.touch(mode=0o600)
        return URL.create("sqlite", database=str(path.resolve())).render_as_string()


class EmbeddedDeployment(DataDirectory):
    """All services on one data directory, which it locks exclusively while it is entered."""

    bus: SqliteBus

    def __enter__(self) -> Self:
        data_directory = self.settings.data
        if data_directory.exists() and not data_directory.is_dir():
            raise UserError(f"--data must be a directory, but {data_directory} is a file.")
        data_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.resources.enter_context(closing(acquire_directory_lock(data_directory)))
        if self.settings.models is None:
            (data_directory / "models").mkdir(exist_ok=True)
        # After a crash the file is stale, and another process may now own its port.
        (data_directory / URL_FILE).unlink(missing_ok=True)
        return self

    @cached_property
    def _consumer_steps(self) -> dict[ConsumerService, WorkerStep]:
        return {service: service.build_step(self) for service in load_consumer_services()}

    def publish(self, messages: Iterable[Message]) -> None:
        """Publish `messages` to `fhir.events` in batches."""
        for batch in batched(messages, MAX_BATCH_MESSAGES[FHIR_EVENTS], strict=False):
            self.bus.publish(FHIR_EVENTS, batch)

    def drain(self) -> None:
        """Run each consumer in this thread until it has no more work. Do not call this while serving."""
        for step in self._consumer_steps.values():
            while step(0):
                pass

    def serve(self) -> None:
        """Start all services, print the worklist's URL, and block until SIGTERM or Ctrl-C."""
        supervisor, token = Supervisor(), self._get_or_create_token()
        with (
            http_server.open_listener(_LOOPBACK_HOST, self.settings.port) as listener,
            configure_json_logging("embedded"),
        ):
            http_server.stop_on_signals(supervisor)
            load_consumer_services()  # Finish importing before the first worker thread starts.
            app = build_worklist_app(self, token)
            app.include_router(start_gateway(self, token, supervisor, _LOOPBACK_HOST))
            app.include_router(http_server.create_health_router(supervisor))
            for service, step in self._consumer_steps.items():
                service.start_workers(self, supervisor, step)
            supervisor.start_loop("retention", lambda _: self.trim_topics(), HOUR)

            url = f"http://{_LOOPBACK_HOST}:{listener.getsockname()[1]}"
            url_file = self.settings.data / URL_FILE
            url_file.write_text(url, encoding="utf-8")
            self.resources.callback(url_file.unlink, missing_ok=True)
            print(f"The worklist is at {url}/?token={quote(token)}", flush=True)
            print(f"Send FHIR to {url}/ingest with that token as a bearer token. Ctrl-C stops.", flush=True)
            http_server.serve_http(app, listener, supervisor)

    def trim_topics(self) -> None:
        """Delete events and dead letters older than `retention.events_days`, except unconsumed events."""
        # AFTERWARD_NOW does not apply to record timestamps.
        now = time.time() if self.settings.now else self.features_clock()
        cutoff = now - self.site.retention.events_days * DAY
        self.bus.trim(FHIR_EVENTS, cutoff, self.store.get_offsets().get(0, 0))
        self.bus.trim(FHIR_REJECTED, cutoff, self.bus.get_end_offsets(FHIR_REJECTED)[0])

    def _get_or_create_token(self) -> str:
        """Return `AFTERWARD_TOKEN`, or else the token file's content, generating it if it is too short."""
        if self.settings.token:
            return self.settings.token.get_secret_value()
        path = self.settings.data / TOKEN_FILE
        path.touch(mode=0o600)
        path.chmod(0o600)
        token = path.read_text(encoding="utf-8-sig").strip()
        if len(token) < _MIN_TOKEN_LENGTH:
            token = secrets.token_urlsafe(24)
            path.write_text(token, encoding="utf-8")
        return token


@contextmanager
def open_sqlite_file(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield a plain connection to `path` for backup or vacuuming, raising SQLite's errors as `UserError`."""
    try:
        with closing(sqlite3.connect(path, timeout=30)) as connection:
            yield connection
    except sqlite3.DatabaseError as error:
        raise UserError(f"Cannot use {path}: {error}.") from None


def acquire_directory_lock(
    data_directory: Path, file_name: str = "lock", busy_message: str | None = None
) -> sqlite3.Connection:
    """Lock `file_name` in `data_directory` until the returned connection is closed.

    Raises `UserError`, with `busy_message` if given, if it is locked already.
    An SQLite lock works the same on every platform and is released when the process exits.
    """
    try:
        with ExitStack() as close_on_error:
            connection = sqlite3.connect(
                data_directory / file_name, timeout=0, isolation_level=None, check_same_thread=False
            )
            close_on_error.callback(connection.close)
            connection.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
            close_on_error.pop_all()
    except sqlite3.Error as error:
        if error.sqlite_errorname == "SQLITE_BUSY":
            raise UserError(
                busy_message or f"A server is running on {data_directory}. Stop it, or choose another --data."
            ) from None
        raise UserError(f"Cannot use the data directory {data_directory}: {error}.") from None
    return connection
