"""Loading and validating a site file."""

import tomllib
from pathlib import Path

from pydantic import ValidationError

from afterward.errors import UserError, get_validation_message
from afterward.site_config.schema import Site
from afterward.site_config.vendor_presets import VENDORS, apply_preset

_PRESETS_DIRECTORY = Path(__file__).parent / "presets"


def load_site(name: str | None) -> Site:
    """Return the preset called `name`, else the site file at that path, or the defaults if `name` is None.

    Raises `UserError` if the file is unreadable or invalid.
    """
    if name is None:
        return Site()
    presets = {path.stem: path for path in _PRESETS_DIRECTORY.glob("*.toml")}
    path = presets.get(name, Path(name))
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if name in VENDORS:
            settings = {"preset": name}
        if (vendor := settings.get("preset")) in VENDORS:
            settings = apply_preset(settings, tomllib.loads(presets[vendor].read_text(encoding="utf-8")))
        return Site.model_validate(settings, context={"directory": path.parent})
    except OSError as error:
        raise UserError(
            f"Cannot read the site file {path}: {error.strerror}. Built-in sites: {', '.join(presets)}."
        ) from None
    except UnicodeDecodeError:
        raise UserError(f"The site file {path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"The site file {path} is not valid TOML: {error}") from None
    except ValidationError as error:
        lines = [f"The site file {path} cannot be used:"]
        for details in error.errors():
            key_path = ".".join(map(str, details["loc"])) or "top level"
            lines.append(f"  {key_path}: {get_validation_message(details)}")
        raise UserError("\n".join(lines)) from None
