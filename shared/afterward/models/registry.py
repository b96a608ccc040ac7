"""The model registry: a directory of immutable versions, with a promotion log for each program.

PROGRAM/v3/manifest.json, predictor/, tested/, training-rows.npy, report.html, metrics.json
PROGRAM/promotions.jsonl
"""

import os
import re
import shutil
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from time import time
from uuid import uuid4

import msgspec

from afterward.errors import UserError
from afterward.models.lace import LACE, LACE_MANIFEST
from afterward.models.manifest import MODEL_FORMAT, Manifest
from afterward.timestamps import to_iso

PREDICTOR_DIRECTORY = "predictor"
TESTED_PREDICTOR_DIRECTORY = "tested"
"""The same method, fitted without the held-out patients. Later versions are compared to it."""
TRAINING_ROWS = "training-rows.npy"
"""Digests that identify the rows that the served predictor was fitted on."""
_MANIFEST_CHECKSUM_FILE = "manifest.sha256"


class PromotionRecord(msgspec.Struct, frozen=True):
    """A line of `promotions.jsonl`. Field names are its keys."""

    at: str
    """The time of the change, in ISO 8601."""
    promoted: str | None
    """The promoted version, or None for a rollback."""
    why: str | None = None
    """The reason given with `--because`."""
    overridden: bool = False
    """Whether the version was promoted despite objections."""


class ModelRegistry:
    """Reads and writes the model versions under the directory `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def get_version_path(self, program: str, version: str) -> Path:
        return self.root / program / version

    def list_versions(self, program: str) -> list[str]:
        """Return the stored versions of `program`, newest first."""
        program_directory = self.root / program
        if not program_directory.is_dir():
            return []
        versions = [
            path.name for path in program_directory.iterdir() if re.fullmatch(r"v[1-9]\d*", path.name)
        ]
        return sorted(versions, key=parse_version_number, reverse=True)

    def read_promotion_log(self, program: str) -> list[PromotionRecord]:
        """Return the promotions and rollbacks of `program`, oldest first. Raises `UserError` if corrupt."""
        path = self.root / program / "promotions.jsonl"
        if not path.exists():
            return []
        try:
            return msgspec.json.Decoder(PromotionRecord).decode_lines(path.read_bytes())
        except msgspec.DecodeError as error:
            raise UserError(f"{path} is corrupt ({error}). Restore it from a backup.") from None

    def list_promoted_versions(self, program: str) -> list[str]:
        """Return the serving version, followed by those that successive rollbacks would restore."""
        stack: list[str] = []
        for record in self.read_promotion_log(program):
            stack = [record.promoted, *stack] if record.promoted else stack[1:]
        return stack

    def list_preferred_versions(self, program: str, *, live: bool) -> list[str]:
        """Return the versions that may raise alerts, in order of preference.

        If none is promoted and `live` is false, all stored versions qualify, newest first.
        """
        versions = self.list_promoted_versions(program) or ([] if live else self.list_versions(program))
        return [*versions, LACE] if program == LACE_MANIFEST.program else versions

    def append_promotion(
        self, program: str, promoted: str | None, reason: str | None = None, *, overridden: bool = False
    ) -> None:
        """Append a promotion to the log, or a rollback if `promoted` is None.

        The record is appended in one write, so that concurrent changes are both kept.
        """
        with (self.root / program / "promotions.jsonl").open("ab", buffering=0) as file:
            file.write(
                msgspec.json.encode(PromotionRecord(to_iso(round(time())), promoted, reason, overridden))
                + b"\n"
            )
            os.fsync(file.fileno())

    def read_manifest(self, program: str, version: str) -> Manifest:
        """Return the manifest of `version`, upgraded to the current format.

        Raises `UserError` if it is missing, fails its checksum, has an unsupported format or belongs to
        another program.
        """
        if (program, version) == (LACE_MANIFEST.program, LACE):
            return LACE_MANIFEST
        if version not in (versions := self.list_versions(program)):
            raise UserError(
                f"{self.root} holds no {program} '{version}'. It has: {', '.join(versions) or 'none'}."
            )
        directory = self.get_version_path(program, version)
        checksum_path = directory / _MANIFEST_CHECKSUM_FILE
        _verify_checksum(
            directory / "manifest.json",
            checksum_path.read_text(errors="replace") if checksum_path.exists() else "",
        )
        manifest_json = msgspec.json.decode((directory / "manifest.json").read_bytes())
        if manifest_json["format"] not in range(1, MODEL_FORMAT + 1):
            raise UserError(
                f"{directory} has model format {manifest_json['format']}, and this Afterward reads formats "
                f"up to {MODEL_FORMAT}. Use the release that stored it, or train it again."
            )
        if manifest_json["program"] != program:
            raise UserError(f"{directory} holds a model of {manifest_json['program']}, not of {program}.")
        if manifest_json["format"] == 1:  # Format 1 stored no evidence for these two fields.
            manifest_json |= {"validated_here": False, "comparisons": {}}
        return msgspec.convert(manifest_json | {"version": version}, Manifest)

    def verify_checksums(self, manifest: Manifest) -> None:
        """Raise `UserError` if a file listed in `manifest.checksums` is missing or modified."""
        for name, checksum in manifest.checksums.items():
            _verify_checksum(self.get_version_path(manifest.program, manifest.version) / name, checksum)

    def add_version(self, manifest: Manifest, write_files: Callable[[Path, str], None]) -> str:
        """Store a new version atomically, and return its name.

        `write_files(directory, version)` writes its files to a staging directory. It is called again if a
        concurrent run takes the version number first.
        """
        while True:
            numbers = map(parse_version_number, self.list_versions(manifest.program))
            version = f"v{max(numbers, default=0) + 1}"
            staging_directory = self.get_version_path(manifest.program, f".draft-{uuid4().hex}")
            staging_directory.mkdir(parents=True)
            try:
                write_files(staging_directory, version)
                _write_manifest(staging_directory, msgspec.structs.replace(manifest, version=version))
                staging_directory.rename(self.get_version_path(manifest.program, version))
                return version
            except OSError:
                # Retry only if a concurrent run took the version number.
                if version not in self.list_versions(manifest.program):
                    raise
            finally:
                shutil.rmtree(staging_directory, ignore_errors=True)


def parse_version_number(version: str) -> int:
    """Return the number in a version name such as "v3", or 0 for LACE."""
    return 0 if version == LACE else int(version[1:])


def _compute_checksum(path: Path) -> str:
    return sha256(path.read_bytes()).hexdigest()


def _verify_checksum(path: Path, checksum: str) -> None:
    """Raise `UserError` unless `path` is a file whose SHA-256 digest is `checksum`."""
    if not path.is_file() or _compute_checksum(path) != checksum:
        raise UserError(
            f"{path} is missing or has changed since it was stored. "
            "Restore the version from a backup, roll back, or train again."
        )


def _write_manifest(directory: Path, manifest: Manifest) -> None:
    """Write `manifest` to `directory` with the model files' checksums, and then its own checksum."""
    paths = [
        directory / TRAINING_ROWS,
        *(directory / PREDICTOR_DIRECTORY).rglob("*"),
        *(directory / TESTED_PREDICTOR_DIRECTORY).rglob("*"),
    ]
    files = sorted(path for path in paths if path.is_file())
    checksums = {path.relative_to(directory).as_posix(): _compute_checksum(path) for path in files}
    encoded = msgspec.json.encode(msgspec.structs.replace(manifest, checksums=checksums))
    (directory / "manifest.json").write_bytes(msgspec.json.format(encoded))
    (directory / _MANIFEST_CHECKSUM_FILE).write_text(_compute_checksum(directory / "manifest.json"))
