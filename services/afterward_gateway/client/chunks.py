"""Splitting files into chunks, each of which is uploaded and acknowledged as a unit."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from afterward.batch.export_files import iter_blocks
from afterward.hl7v2.splitting import count_lines, is_hl7v2

_MAX_CHUNK_LINES = 5000
_MAX_CHUNK_BYTES = 4 * 2**20


@dataclass
class UploadChunk:
    """Consecutive documents of one file."""

    file: Path
    is_hl7v2: bool = False
    documents: list[tuple[int, bytes]] = field(default_factory=list)
    """(line number, document) pairs."""

    @property
    def is_ndjson(self) -> bool:
        return not self.file.name.lower().removesuffix(".gz").endswith(".json")

    @property
    def origin(self) -> str:
        return str(self.file)

    @property
    def first_line(self) -> int:
        return self.documents[0][0]

    def build_body(self) -> bytes:
        """Return the documents as one request body, restoring blank lines so that line numbers match the
        file.
        """
        if self.is_hl7v2:
            return self._join_messages()
        lines = [b""] * (self.documents[-1][0] - self.first_line + 1)
        for line_number, document in self.documents:
            lines[line_number - self.first_line] = document.rstrip()
        return b"\n".join(lines)

    def _join_messages(self) -> bytes:
        """Return the HL7 v2 messages on their own line numbers, each after an MLLP start byte."""
        parts, current_line = [], self.first_line
        for line_number, message in self.documents:
            parts += [b"\r" * (line_number - current_line), b"\x0b", message]
            current_line = line_number + count_lines(message)
        return b"".join(parts)


def iter_upload_chunks(file: Path) -> Iterator[UploadChunk]:
    """Yield the documents of `file` in chunks of at most `_MAX_CHUNK_LINES` and `_MAX_CHUNK_BYTES`.

    A single larger document gets a chunk of its own. Stray text in an HL7 v2 file starts a chunk, since it
    would otherwise be read as part of the preceding message.
    """
    chunk, chunk_bytes = UploadChunk(file), 0
    for block in iter_blocks([file]):
        for line_number, document in block.iter_documents():
            if chunk.documents and (
                line_number - chunk.first_line >= _MAX_CHUNK_LINES
                or chunk_bytes + len(document) > _MAX_CHUNK_BYTES
                or (block.is_hl7v2 and not is_hl7v2(document))
            ):
                yield chunk
                chunk, chunk_bytes = UploadChunk(file), 0
            chunk.is_hl7v2 = block.is_hl7v2
            chunk.documents.append((line_number, document))
            chunk_bytes += len(document)
    if chunk.documents:
        yield chunk
