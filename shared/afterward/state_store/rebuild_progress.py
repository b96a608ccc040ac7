"""Tracks a rebuild from its start until the feature services have read `fhir.events` again."""

from afterward.errors import TransientError
from afterward.state_store.base import StateStore

REBUILD_ID = "rebuild-id"
"""A checkpoint that every rebuild changes, so that a running feature service detects even a brief one."""
COMPLETED_REBUILD_ID = "completed-rebuild-id"
"""A checkpoint with the last `REBUILD_ID` after which the store reached the end of the topic."""


def require_complete_charts(store: StateStore) -> None:
    """Raise `TransientError` while a rebuild leaves charts partial, since they would give wrong risks."""
    store.get_offsets()  # Raises until the `rebuild` command has finished
    if store.get_checkpoint(REBUILD_ID) != store.get_checkpoint(COMPLETED_REBUILD_ID):
        raise TransientError(
            "The charts are being rebuilt: the feature service has not yet read every event."
        )
