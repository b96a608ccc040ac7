"""Decides whether an embedded data directory may be rebuilt now, which it may while its server runs."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from afterward.errors import UserError
from afterward.settings import URL_FILE
from afterward.site_config.fingerprint import MAPPING_SETTINGS, compute_fingerprint, list_changed_settings
from afterward.site_config.loader import load_site
from afterward_cli.wiring.deployment import Deployment
from afterward_cli.wiring.embedded import DataDirectory, acquire_directory_lock
from afterward_cli.wiring.server_state import ServerState, load_server_state


@contextmanager
def lock_for_rebuild(deployment: Deployment) -> Iterator[None]:
    """Exclude other rebuilds of an embedded `deployment`, and lock its directory unless a server has.

    Raises `UserError` if another command holds a lock, or if the running server would not parse with the
    settings of `deployment.site`. A cluster needs no lock.
    """
    with ExitStack() as locks:
        if isinstance(deployment, DataDirectory):
            directory = deployment.settings.data
            busy_message = f"Another rebuild of {directory} is running."
            locks.enter_context(closing(acquire_directory_lock(directory, "rebuild-lock", busy_message)))
            try:
                locks.enter_context(closing(acquire_directory_lock(directory)))
            except UserError:
                server_state = load_server_state(directory)
                if server_state.fingerprint is None or not (directory / URL_FILE).exists():
                    raise
                _require_reloadable_site(deployment, server_state)
        yield


def _require_reloadable_site(deployment: Deployment, server_state: ServerState) -> None:
    """Raise `UserError` unless reloading its mappings gives the server the settings of `deployment.site`."""
    fingerprint = compute_fingerprint(deployment.site)
    changed = {
        *list_changed_settings(fingerprint, compute_fingerprint(load_site(server_state.site))),
        *set(list_changed_settings(fingerprint, server_state.fingerprint or {})) - MAPPING_SETTINGS,
    }
    if changed:
        raise UserError(
            f"The running server differs in {', '.join(f'`{name}`' for name in sorted(changed))}. "
            "Restart it with this site file, and then rebuild."
        )
