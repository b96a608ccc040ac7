"""Records the embedded server's site file and model directory, so that other commands use the same ones."""

from pathlib import Path

from msgspec import MsgspecError, Struct, json

from afterward.errors import UserError
from afterward.site_config.fingerprint import SiteFingerprint

_STATE_FILE = "served.json"


class ServerState(Struct):
    """The content of `served.json`: the `--site` and `--models` values of the last `afterward serve`."""

    site: str | None = None
    models: str | None = None
    fingerprint: dict[str, str] | None = None
    """The fingerprint of the site file when that server started."""


def save_server_state(
    data_directory: Path,
    site_name: str | None,
    model_directory: Path | None,
    fingerprint: SiteFingerprint | None = None,
) -> None:
    """Atomically write `served.json` in `data_directory`, with absolute paths."""
    if site_name and Path(site_name).is_file():  # Otherwise it names a built-in site.
        site_name = str(Path(site_name).absolute())
    temporary_path = data_directory / f"{_STATE_FILE}.new"
    temporary_path.write_bytes(
        json.encode(
            ServerState(site_name, str(model_directory.absolute()) if model_directory else None, fingerprint)
        )
    )
    temporary_path.replace(data_directory / _STATE_FILE)


def load_server_state(data_directory: Path) -> ServerState:
    """Read `served.json`, or return an empty state if it is missing. Raises `UserError` if it is corrupt."""
    try:
        return json.decode((data_directory / _STATE_FILE).read_bytes(), type=ServerState)
    except FileNotFoundError:
        return ServerState()
    except MsgspecError:
        raise UserError(
            f"{data_directory / _STATE_FILE} is corrupt. Start the server to rewrite it."
        ) from None
