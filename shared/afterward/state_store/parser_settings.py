"""Records which site settings the stored facts were parsed with, to detect that a rebuild is due."""

from msgspec import json

from afterward.site_config.fingerprint import SiteFingerprint, list_changed_settings
from afterward.state_store.base import CheckpointStore

REBUILD_ADVICE = (
    "Run `afterward rebuild`. In a cluster, first restart the services with the changed site file."
)

_CHECKPOINT = "site-fingerprint-1"
_MIXED = "mixed"
"""Replaces the digest of a setting of which the facts reflect several values. It equals no digest."""


def record_fingerprint(checkpoints: CheckpointStore, fingerprint: SiteFingerprint) -> None:
    """Record that facts are about to be stored that were parsed with the settings of `fingerprint`."""
    stored = _load_fingerprint(checkpoints)
    merged = fingerprint
    if stored is not None:
        merged = stored | dict.fromkeys(list_changed_settings(stored, fingerprint), _MIXED)
    if merged != stored:
        checkpoints.set_checkpoint(_CHECKPOINT, json.encode(merged).decode())


def clear_fingerprint(checkpoints: CheckpointStore) -> None:
    """Record that the store holds no facts."""
    checkpoints.set_checkpoint(_CHECKPOINT, "")


def get_rebuild_warning(checkpoints: CheckpointStore, fingerprint: SiteFingerprint) -> str | None:
    """Return a warning if any stored fact was parsed with other settings than those of `fingerprint`."""
    stored = _load_fingerprint(checkpoints)
    if stored is None or not (changed := list_changed_settings(stored, fingerprint)):
        return None
    return (
        f"A rebuild is due: the site file's {', '.join(f'`{name}`' for name in changed)} changed after "
        "events were stored, and their charts still reflect the old settings."
    )


def _load_fingerprint(checkpoints: CheckpointStore) -> SiteFingerprint | None:
    text = checkpoints.get_checkpoint(_CHECKPOINT)
    return json.decode(text, type=dict[str, str]) if text else None
