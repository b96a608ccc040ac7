"""CSV download responses."""

import csv
import io
from collections.abc import Iterable, Sequence

from starlette.responses import Response


def build_csv_response(filename: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Response:
    """Return `columns` and `rows` as a CSV attachment. The caller must apply `escape_cell` to text cells."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows([columns, *rows])
    # Without the byte order mark, Excel garbles names that are not ASCII.
    return Response(
        buffer.getvalue().encode("utf-8-sig"),
        media_type="text/csv",
        headers={"Content-Disposition": f'attachment; filename="{filename}"'},
    )
