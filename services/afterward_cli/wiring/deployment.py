"""The base class that gives services and commands their bus, state store, database and clocks."""

from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path
from typing import Self

from afterward.bus.base import Bus
from afterward.errors import UserError
from afterward.runtime.clock_guard import ClockGuard
from afterward.runtime.logs import log
from afterward.settings import Settings
from afterward.site_config.fingerprint import MAPPING_SETTINGS
from afterward.site_config.loader import load_site
from afterward.site_config.schema import Site
from afterward.state_store.base import StateStore
lazy from afterward.database.connection import Database
lazy from afterward_scoring.handler import ScoringHandler


class Deployment:
    """A context manager that opens each adapter on first use and closes all of them on exit.

    A service therefore connects only to the servers that it uses. Opening an adapter may raise
    `TransientError`, and the next access retries. Access each adapter in the main thread first: opening it
    may resolve a lazy import.
    """

    model_directory: Path | None
    site_name: str | None = None
    """The site file that `reload_site` reads. Only the embedded server sets it."""

    def __init__(self, settings: Settings, site: Site) -> None:
        self.settings, self.site = settings, site
        self._latest_site = site
        self.resources = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.resources.close()

    def reload_site(self) -> Site:
        """Return the current content of the site file `site_name`, or else the last valid site."""
        if self.site_name:
            try:
                self._latest_site = load_site(self.site_name)
            except UserError as error:
                log.error(
                    "The site file cannot be reloaded, so its last valid content applies", cause=str(error)
                )
        return self._latest_site

    def reload_mappings(self) -> Site:
        """Return `site` with the `MAPPING_SETTINGS` of `reload_site`. Other settings need a restart."""
        latest_site = self.reload_site()
        return self.site.model_copy(update={name: getattr(latest_site, name) for name in MAPPING_SETTINGS})

    def open_bus(self) -> Bus:
        raise NotImplementedError

    def open_store(self) -> StateStore:
        raise NotImplementedError

    def get_database_url(self) -> str:
        raise NotImplementedError

    def prepare_database(self, database: Database) -> None:
        """Make the newly opened `database` usable by applying pending migrations."""
        database.migrate()

    @cached_property
    def bus(self) -> Bus:
        return self.resources.enter_context(closing(self.open_bus()))

    @cached_property
    def store(self) -> StateStore:
        return self.resources.enter_context(closing(self.open_store()))

    @cached_property
    def database(self) -> Database:
        with ExitStack() as close_on_error:
            database = close_on_error.enter_context(closing(Database(self.get_database_url())))
            self.prepare_database(database)
            self.resources.push(close_on_error.pop_all())
        return database

    @cached_property
    def features_clock(self) -> ClockGuard:
        return ClockGuard(self.settings, self.store, None)

    @cached_property
    def alerting_clock(self) -> ClockGuard:
        return self.features_clock

    @cached_property
    def gateway_clock(self) -> ClockGuard:
        return self.features_clock

    @cached_property
    def scorer(self) -> ScoringHandler:
        return ScoringHandler(self.model_directory, self.site, live=True)
