"""The keys under which sources store their checkpoints.

Every string here is stored data, not display text. Changing one changes the key, and each deployment would
then reload that source from its start as a backfill.
"""

from hashlib import sha256

from msgspec import json

from afterward.site_config.sources import SourceSettings

PATIENT_SCHEDULE_CHECKPOINT_ID = "the patient schedule"


def build_search_checkpoint_id(search: str) -> str:
    """Return the id of the checkpoint of one polled search."""
    return f"the search {search}"


def build_export_checkpoint_id(source: SourceSettings) -> str:
    """Return the id of the checkpoint of the bulk export of `source`."""
    return f"the export of {source.group or 'everything'}: {sorted(source.searches)}"


def build_deletion_checkpoint_id(resource_type: str) -> str:
    """Return the id of the checkpoint of the deletion sync of `resource_type`."""
    return f"{resource_type}/_history"


def compute_checkpoint_key(source: SourceSettings, checkpoint_id: str) -> str:
    """Return the store key of `checkpoint_id`, hashed with the settings whose change requires a reload."""
    identity = (source.url, source.mode, source.load, source.history_from, checkpoint_id)
    return f"source:{sha256(json.encode(identity)).hexdigest()[:32]}"
