"""Digests of the site settings that the parser applies, and that therefore shape stored facts."""

import json
from hashlib import sha256

from afterward.site_config.schema import Site

type SiteFingerprint = dict[str, str]
"""The digest of each setting that shapes facts and is not at its default, by its top-level key."""

MAPPING_SETTINGS = frozenset({"codes", "encounters", "observation_is_stay"})
"""The settings that only the feature service applies, so that it can reload them without a restart."""
_OTHER_PARSER_SETTINGS = frozenset(
    {"timezone", "base_urls", "dates_shifted", "record_number_systems", "placeholder_record_numbers", "hl7v2"}
)


def compute_fingerprint(site: Site) -> SiteFingerprint:
    """Return the fingerprint of `site`.

    It covers the content of the mapping files, but not their paths, nor comments or the order of keys.
    """
    settings = site.model_dump(
        mode="json", include=set(MAPPING_SETTINGS | _OTHER_PARSER_SETTINGS) - {"codes"}, exclude_defaults=True
    )
    settings["codes"] = {
        name: _serialize_entries(entries) for name, entries in vars(site.codes.mappings).items() if entries
    }
    return {
        name: sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
        for name, value in settings.items()
        if value
    }


def list_changed_settings(first: SiteFingerprint, second: SiteFingerprint) -> list[str]:
    """Return the sorted keys of the settings that differ between two fingerprints."""
    return sorted({name for name, _ in first.items() ^ second.items()})


def _serialize_entries(entries: dict[object, object] | set[object]) -> list[str]:
    """Return each item of `entries` as JSON, in an order that is the same in every process."""
    items = entries.items() if isinstance(entries, dict) else entries
    return sorted(map(json.JSONEncoder(default=sorted).encode, items))
