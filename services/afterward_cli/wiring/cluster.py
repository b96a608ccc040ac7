"""A deployment on Kafka, Redis and PostgreSQL, in which each process runs one service."""

from collections.abc import Callable
from functools import cached_property

from fastapi import FastAPI

from afterward.bus.kafka import KafkaBus
from afterward.bus.kafka_topics import create_topics
from afterward.errors import TransientError, UserError
from afterward.runtime import http_server
from afterward.runtime.clock_guard import ClockError, ClockGuard, ServerClock
from afterward.runtime.logs import configure_json_logging
from afterward.runtime.supervisor import Supervisor
from afterward.settings import Settings
from afterward.site_config.schema import Site
from afterward.state_store.redis import EvictionPolicyError, RedisStore
from afterward_cli.wiring.deployment import Deployment
from afterward_cli.wiring.services import ServiceName, load_service
lazy from afterward.bus.faust import FaustBus
lazy from afterward.database.connection import Database, is_schema_current


def select_bus_class(settings: Settings) -> type[KafkaBus]:
    """Return the bus class for `settings.runtime`. Raises `UserError` if Faust is not installed."""
    if settings.runtime == "native":
        return KafkaBus
    try:
        return FaustBus
    except ModuleNotFoundError:
        raise UserError('AFTERWARD_RUNTIME=faust needs the extra: pip install ".[faust]"') from None


def _ignore_unreachable(check: Callable[[], object]) -> None:
    """Call `check`, ignoring connection errors but not an eviction policy or clock error.

    The gateway and the worklist do most of their work while Redis is down.
    """
    try:
        check()
    except EvictionPolicyError, ClockError:
        raise
    except TransientError:
        return


class ClusterDeployment(Deployment):
    """The adapters for Kafka, Redis and PostgreSQL.

    If `run_migrations` is false, opening the database only checks that its schema is current.
    """

    store: RedisStore

    def __init__(self, settings: Settings, site: Site, *, run_migrations: bool = True) -> None:
        super().__init__(settings, site)
        self.model_directory, self._run_migrations = settings.models, run_migrations

    def open_bus(self) -> KafkaBus:
        create_topics(self.settings, self.site.retention)
        return select_bus_class(self.settings)(self.settings)

    def open_store(self) -> RedisStore:
        settings = self.settings
        return RedisStore(
            settings.get_required("redis_url"), settings.kafka_prefix, settings.takeover_seconds
        )

    def get_database_url(self) -> str:
        return self.settings.get_required("database_url")

    @cached_property
    def features_clock(self) -> ClockGuard:
        return ClockGuard(self.settings, self.store, ServerClock("Redis", self.store.read_server_time))

    @cached_property
    def alerting_clock(self) -> ClockGuard:
        """The alerting service's clock. It is verified against PostgreSQL's and stores no checkpoint."""
        return ClockGuard(
            self.settings, checkpoints=None, server=ServerClock("PostgreSQL", self.database.read_server_time)
        )

    @cached_property
    def gateway_clock(self) -> ClockGuard:
        return ClockGuard(self.settings, None, ServerClock("Redis", self.store.read_server_time))

    def prepare_database(self, database: Database) -> None:
        """Migrate `database`, or raise `UserError` if migrations are disabled and its schema is not current.

        A command from a newer release must not migrate the database while older services are running.
        """
        if self._run_migrations:
            database.migrate()
            return
        with database.read() as connection:
            if not is_schema_current(connection):
                raise UserError(
                    "The database schema is missing or older than this release. "
                    "Use the services' release, or upgrade with `afterward migrate`."
                )

    def check_eviction_policy(self) -> None:
        """Raise `EvictionPolicyError` if Redis is reachable and may evict keys."""
        _ignore_unreachable(self.store.require_no_eviction_policy)

    def check_gateway_clock(self) -> None:
        """Raise `ClockError` if Redis is reachable and its clock disagrees with this host's."""
        _ignore_unreachable(self.gateway_clock)

    def serve(self, service_name: ServiceName) -> None:
        """Run one service until SIGTERM or Ctrl-C, retrying its startup until the servers are reachable."""
        service = load_service(service_name)
        for setting_name in service.required_settings:
            self.settings.get_required(setting_name)
        supervisor = Supervisor()
        http_server.stop_on_signals(supervisor)

        def start_service() -> FastAPI:
            return service.start_in_cluster(self, supervisor) or http_server.create_base_app()

        with (
            http_server.open_listener(self.settings.host, self.settings.port) as listener,
            configure_json_logging(service_name.value),
        ):
            if app := supervisor.run_with_retry("start", start_service):
                app.include_router(http_server.create_health_router(supervisor))
                http_server.serve_http(app, listener, supervisor)
