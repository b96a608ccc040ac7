"""Merging a site file with the preset of its EHR vendor."""

from typing import Any

VENDORS = ("epic", "cerner")


def apply_preset(settings: dict[str, Any], preset: dict[str, Any]) -> dict[str, Any]:
    """Return `settings` with each unset key taken from `preset`.

    The preset's `defaults` table applies only to sources (by mode) and write-back that `settings` declares.
    Values of the wrong type are left for validation to report.
    """
    defaults = preset["defaults"]
    merged = _merge_tables({key: value for key, value in preset.items() if key != "defaults"}, settings)
    if isinstance(sources := merged.get("sources"), list):
        merged["sources"] = [
            _merge_tables(defaults["sources"].get(str(source.get("mode", "patient")), {}), source)
            if isinstance(source, dict)
            else source
            for source in sources
        ]
    if isinstance(writeback := merged.get("writeback"), dict) and isinstance(
        observations := writeback.get("observations"), list
    ):
        observations = [_merge_tables(defaults.get("observations", {}), table) for table in observations]
        merged["writeback"] = writeback | {"observations": observations}
    return dict(merged)


def _merge_tables(base: Any, override: Any) -> Any:
    """Return `override`, with the missing keys of each nested table taken from `base`."""
    if not (isinstance(base, dict) and isinstance(override, dict)):
        return override
    return base | {key: _merge_tables(base.get(key), value) for key, value in override.items()}
