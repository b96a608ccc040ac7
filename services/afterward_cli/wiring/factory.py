"""Selects the deployment that a command operates on."""

from pathlib import Path

from afterward.errors import UserError
from afterward.settings import load_settings
from afterward.site_config.loader import load_site
from afterward_cli.wiring.deployment import Deployment
from afterward_cli.wiring.embedded import BUS_FILE, DataDirectory, EmbeddedDeployment
from afterward_cli.wiring.server_state import load_server_state
lazy from afterward_cli.wiring.cluster import ClusterDeployment


def open_deployment(
    data_directory: Path | None,
    site_name: str | None,
    model_directory: Path | None = None,
    *,
    exclusive: bool = False,
    allow_corrupt: bool = False,
    run_migrations: bool = False,
    needs_site: bool = True,
) -> Deployment:
    """Return the cluster that the environment configures, or else the embedded data directory.

    Passing `data_directory` selects embedded mode, where `site_name` and `model_directory` default to those
    that the server last used. `exclusive` locks the data directory, so its server must be stopped.
    `allow_corrupt` accepts a directory that lacks some SQLite files. `needs_site=False` skips loading the
    embedded server's site file. `run_migrations` lets a cluster's database be migrated.

    Raises `UserError` if the directory is not a data directory.
    """
    settings = load_settings(data=data_directory, models=model_directory)
    if settings.kafka_servers and not data_directory:
        return ClusterDeployment(settings, load_site(site_name), run_migrations=run_migrations)
    if not any(settings.data.glob("*.sqlite" if allow_corrupt else BUS_FILE)):
        raise UserError(
            f"{settings.data} is not a data directory. Pass --data, or set AFTERWARD_KAFKA_SERVERS."
        )
    server_state = load_server_state(settings.data)
    settings = load_settings(data=data_directory, models=settings.models or server_state.models)
    site = load_site((site_name or server_state.site) if needs_site else None)
    return EmbeddedDeployment(settings, site) if exclusive else DataDirectory(settings, site)
