"""An export's manifest and files: resources, deletions and errors."""

from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct, json

from afterward.errors import InvalidRecordError, UserError
from afterward.fhir.bundles import Rejection
from afterward.fhir.decoding import decode_document
from afterward.fhir.limits import MAX_LINE_BYTES
from afterward.timestamps import Timestamp, to_iso
from afterward_gateway.request_body import enumerate_nonblank_lines
from afterward_gateway.responses import FHIR_NDJSON
from afterward_gateway.sources.context import (
    OperationOutcome,
    RequestRejectedError,
    SourceContext,
    get_fetch_order,
)

type ExportFileRole = Literal["deleted", "output", "error"]

_CHUNK_BYTES = 4 * 2**20
_OUTCOME_DECODER = json.Decoder(OperationOutcome)


class _File(Struct):
    url: str
    type: str = ""


class ExportManifest(Struct, rename="camel"):
    """The response of a completed export, which lists its files."""

    transaction_time: Annotated[datetime, Meta(tz=True)]
    requires_access_token: bool | Literal["true", "false"] = True
    """Epic sends a string."""
    output: tuple[_File, ...] = ()
    deleted: tuple[_File, ...] = ()
    error: tuple[_File, ...] = ()
    outcome: tuple[_File, ...] = ()
    """The name of `error` in the Bulk Data guide's draft after version 3."""

    @property
    def transaction_timestamp(self) -> Timestamp:
        return self.transaction_time.timestamp()

    @property
    def files(self) -> list[tuple[ExportFileRole, _File]]:
        """The (role, file) pairs in processing order: deletions, output with Encounters last, then errors."""
        output = sorted(self.output, key=lambda file: (get_fetch_order(file.type), file.type))
        roles: dict[ExportFileRole, list[_File]] = {
            "deleted": [*self.deleted],
            "output": output,
            "error": [*self.error, *self.outcome],
        }
        return [(role, file) for role, files in roles.items() for file in files]


def download_export_file(
    context: SourceContext, manifest: ExportManifest, index: int, *, is_backfill: bool
) -> bool:
    """Download and publish file `index` of `manifest`.

    Returns False if it is an error file that reports a failure, so that the export is incomplete.
    """
    role, file = manifest.files[index]
    first_line, is_complete = 1, True
    authenticate = manifest.requires_access_token in (True, "true")
    for lines in _download_lines(context, file.url, authenticate=authenticate):
        batch = context.create_batch(f"$export, file {index + 1}", is_backfill=is_backfill)
        for line_number, line in enumerate_nonblank_lines(lines, first_line):
            if role != "error":
                # Without a date, a deletion would also supersede a version written after this export.
                batch.add_document(line, line_number, deleted_by=to_iso(manifest.transaction_timestamp))
            elif _is_failure(line):
                batch.add_rejection(Rejection("the server could not export everything", line), line_number)
                is_complete = False
        context.publish(batch)
        first_line += len(lines)
    return is_complete


def _is_failure(line: bytes) -> bool:
    """Return whether the error-file `line` is an OperationOutcome with an error, or is invalid."""
    try:
        return decode_document(_OUTCOME_DECODER, line).is_failure
    except InvalidRecordError:
        return True


def _download_lines(context: SourceContext, url: str, *, authenticate: bool) -> Iterator[list[bytes]]:
    """Download `url`, yielding its lines in lists of about `_CHUNK_BYTES`.

    `authenticate` says whether to send the access token. Raises `UserError` for a line over `MAX_LINE_BYTES`.
    """
    with context.client.stream(
        "GET", url, headers={"Accept": FHIR_NDJSON}, authenticate=authenticate
    ) as response:
        if response.status_code != 200:
            raise RequestRejectedError(response.status_code, "the download of an export file")
        partial_line = b""
        for chunk in response.iter_bytes(_CHUNK_BYTES):
            context.wait()
            *lines, partial_line = (partial_line + chunk).split(b"\n")
            if len(partial_line) > MAX_LINE_BYTES:
                raise UserError(f"a line of an export file exceeds the limit of {MAX_LINE_BYTES >> 20} MiB")
            yield lines
        yield [partial_line]
