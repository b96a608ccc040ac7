"""The base class and helpers that all sections of the site file share."""

from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo, model_validator


def format_suggestion(value: str, choices: list[str]) -> str:
    """Return "did you mean ...?" with the choice closest to `value`, or "" if there are no `choices`."""
    if not choices:
        return ""
    [closest] = get_close_matches(value, choices, n=1, cutoff=0)
    return f"did you mean '{closest}'?"


class SiteSection(BaseModel):
    """A table of the site file. A field's docstring is its entry in the manual."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, data: Any) -> Any:
        """Raise `ValueError`, suggesting the closest field, if `data` has an unknown key."""
        if isinstance(data, dict):
            keys = [field.alias or name for name, field in cls.model_fields.items()]
            for key in data:
                if key not in keys:
                    raise ValueError(f"unknown key '{key}': {format_suggestion(key, keys)}")
        return data


def _resolve_site_path(path: Path, info: ValidationInfo) -> Path:
    """Resolve `path` against the site file's directory, which the validation context provides."""
    directory: Path = (info.context or {}).get("directory", Path())
    return directory / path


SitePath = Annotated[Path, AfterValidator(_resolve_site_path)]
"""A path relative to the site file."""
