"""Discovery of an export's files, and reading them in blocks of lines."""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from io import BufferedIOBase
from os import fstat
from pathlib import Path

from msgspec import Struct

from afterward.errors import UserError
from afterward.fhir.decoding import remove_bom
from afterward.fhir.limits import MAX_DOCUMENT_BYTES, MAX_LINE_BYTES
from afterward.hl7v2.splitting import count_lines, find_last_boundary, is_hl7v2, iter_numbered_messages

BLOCK_BYTES = 8 * 2**20

_TYPICAL_COMPRESSION_RATIO = 15
_SUFFIXES = (".ndjson", ".jsonl", ".json")
_HL7V2_SUFFIX = ".hl7"
_DETECTION_BYTES = 256
_SUFFIX_DESCRIPTION = ".ndjson, .jsonl or .json (or .hl7 for HL7 v2), gzipped or not"


def _get_uncompressed_name(path: Path) -> str:
    """Return the lowercase file name without any `.gz` suffix."""
    return path.name.lower().removesuffix(".gz")


def _is_gzipped(path: Path) -> bool:
    return path.name.lower().endswith(".gz")


def _is_single_document(path: Path) -> bool:
    return _get_uncompressed_name(path).endswith(".json")


def is_hl7v2_file(path: Path) -> bool:
    """Return whether `path` has the extension `.hl7`, or has no FHIR extension and begins as HL7 v2 does."""
    name = _get_uncompressed_name(path)
    if name.endswith((*_SUFFIXES, _HL7V2_SUFFIX)) or not path.is_file():
        return name.endswith(_HL7V2_SUFFIX)
    try:
        with gzip.open(path) if _is_gzipped(path) else path.open("rb") as stream:
            return is_hl7v2(stream.read(_DETECTION_BYTES))
    except OSError, EOFError, zlib.error:
        return False


def is_fhir_file(path: Path) -> bool:
    """Return whether `path` has a FHIR file extension or holds HL7 v2, and is not a macOS metadata file."""
    # macOS leaves a "._" file beside each one that it copies.
    return not path.name.startswith("._") and (
        _get_uncompressed_name(path).endswith(_SUFFIXES) or is_hl7v2_file(path)
    )


def find_fhir_files(paths: Iterable[Path]) -> list[Path]:
    """Return the FHIR files in `paths`, searching directories recursively.

    Files are deduplicated and sorted by resolved path, which defines their order of arrival. Raises
    `UserError` if a path is missing, has the wrong extension, or is a directory without FHIR files.
    """
    files_by_resolved_path: dict[Path, Path] = {}
    for path in paths:
        if path.is_dir():
            files = [file for file in path.rglob("*") if is_fhir_file(file) and file.is_file()]
            if not files:
                raise UserError(f"The directory {path} contains no FHIR file: {_SUFFIX_DESCRIPTION}.")
        elif not path.exists():
            raise UserError(f"There is no file or directory {path}.")
        elif not is_fhir_file(path):
            raise UserError(f"{path} does not have a FHIR file extension: {_SUFFIX_DESCRIPTION}.")
        else:
            files = [path]
        files_by_resolved_path.update((file.resolve(), file) for file in files)
    return [files_by_resolved_path[resolved_path] for resolved_path in sorted(files_by_resolved_path)]


def estimate_uncompressed_size(files: Iterable[Path]) -> int:
    """Estimate the total size of `files` in bytes, assuming a typical gzip compression ratio."""
    return sum(
        path.stat().st_size * (_TYPICAL_COMPRESSION_RATIO if _is_gzipped(path) else 1) for path in files
    )


class _FileRange(Struct):
    """A byte range of an uncompressed regular file, which another process can read again."""

    path: Path
    inode: int
    offset: int
    size: int

    def read(self) -> bytes:
        """Return the bytes of the range. Raises `UserError` if the file was replaced or truncated."""
        with self.path.open("rb") as file:
            file.seek(self.offset)
            text = file.read(self.size)
            if (fstat(file.fileno()).st_ino, len(text)) != (self.inode, self.size):
                raise UserError(f"{self.path} changed while it was being read.")
        return text


class FileBlock(Struct):
    """Consecutive complete lines of one file, starting at line number `first_line`."""

    path: Path
    first_line: int
    text: bytes
    file_range: _FileRange | None = None
    is_hl7v2: bool = False

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle without the text if possible: reading the file again is much faster than using a pipe."""
        return FileBlock, (
            self.path,
            self.first_line,
            b"" if self.file_range else self.text,
            self.file_range,
            self.is_hl7v2,
        )

    def iter_documents(self) -> Iterator[tuple[int, bytes]]:
        """Yield `(line number, document)` for each JSON document or HL7 v2 message of the block."""
        text = self.file_range.read() if self.file_range and not self.text else self.text
        if self.is_hl7v2:
            yield from iter_numbered_messages(text, self.first_line)
            return
        lines = [text] if _is_single_document(self.path) else text.split(b"\n")
        for line_number, line in enumerate(lines, self.first_line):
            # Concatenated files have a byte-order mark on later lines too.
            if line[:1] == b"{" or (line := remove_bom(line).strip()):
                yield line_number, line


def iter_blocks(files: Iterable[Path]) -> Iterator[FileBlock]:
    """Yield the contents of `files` in blocks. Raises `UserError` for a corrupt gzip file."""
    for path in files:
        try:
            with gzip.open(path) if _is_gzipped(path) else path.open("rb") as stream:
                yield from (_iter_message_blocks if is_hl7v2_file(path) else _iter_file_blocks)(path, stream)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise UserError(f"{path} is not a valid gzip file: {error}") from None


def _iter_file_blocks(path: Path, stream: BufferedIOBase) -> Iterator[FileBlock]:
    """Split `stream`, the contents of `path`, into blocks of about `BLOCK_BYTES` that end at a line end.

    A `.json` file is one block. Raises `UserError` if the text is not UTF-8 or exceeds the size limit.
    """
    line_number, is_single_document = 1, _is_single_document(path)
    max_bytes = MAX_DOCUMENT_BYTES if is_single_document else MAX_LINE_BYTES
    is_plain, inode = path.is_file() and not _is_gzipped(path), fstat(stream.fileno()).st_ino
    while text := stream.read(BLOCK_BYTES):
        if line_number == 1 and b"\0" in text[:4]:
            raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.")
        text += stream.read(max_bytes) if is_single_document else stream.readline(max_bytes)
        last_line_offset = 0 if is_single_document else text.rfind(b"\n", 0, -1) + 1
        if len(text) - last_line_offset > max_bytes:
            line_number += text.count(b"\n", 0, last_line_offset)
            raise UserError(f"{path}, line {line_number}, exceeds the limit of {max_bytes >> 20} MiB.")
        file_range = (
            _FileRange(path.absolute(), inode, stream.tell() - len(text), len(text)) if is_plain else None
        )
        yield FileBlock(path, line_number, text, file_range)
        line_number += text.count(b"\n")


def _iter_message_blocks(path: Path, stream: BufferedIOBase) -> Iterator[FileBlock]:
    """Split `stream`, the HL7 v2 file `path`, into blocks of about `BLOCK_BYTES` that end between messages.

    Raises `UserError` if the text is UTF-16 or UTF-32, or a message exceeds the size limit.
    """
    line_number, text = 1, stream.read(BLOCK_BYTES)
    if b"\0" in text[:4]:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    while next_text := stream.read(BLOCK_BYTES):
        if end := find_last_boundary(text):
            yield FileBlock(path, line_number, text[:end], is_hl7v2=True)
            line_number += count_lines(text[:end])
        elif len(text) > MAX_LINE_BYTES:
            raise UserError(f"{path}, line {line_number}, exceeds the limit of {MAX_LINE_BYTES >> 20} MiB.")
        text = text[end:] + next_text
    yield FileBlock(path, line_number, text, is_hl7v2=True)


def iter_documents(paths: Iterable[Path]) -> Iterator[tuple[Path, int, bytes]]:
    """Yield `(file, line number, document)` for each JSON document or HL7 v2 message in `paths`."""
    for block in iter_blocks(find_fhir_files(paths)):
        for line_number, document in block.iter_documents():
            yield block.path, line_number, document
