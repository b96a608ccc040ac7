"""Validate a table's labels, ids and times, and select its labelled rows."""

from datetime import date, datetime, tzinfo

import numpy as np
import polars as pl

from afterward.errors import UserError
from afterward.models.arrays import FloatArray
from afterward_training.dataset import Dataset
from afterward_training.tables.numeric_parsing import format_first_row
from afterward_training.tables.repeats import drop_repeats


def build_labeled_dataset(table: pl.DataFrame, zone: tzinfo, *, keep_repeats: bool = False) -> Dataset:
    """Return the labelled rows of a normalized `table`, as a dataset with no inputs yet.

    Rows are sorted by patient and time. Unless `keep_repeats` is set, there is one row per encounter. `zone`
    applies to times without an offset. Raises `UserError` if a label, id or time is invalid.
    """
    for name, content in (("label", "0, 1 or empty"), ("patient", "the same id on all of a patient's rows")):
        if name not in table.columns:
            raise UserError(
                f"The table has no column '{name}' ({content}). Its first line must be the header."
            )
    label = table["label"]
    _require_flag(label)
    # Only the report reads these two columns. Validate them now to fail before training.
    if "meta_died_in_horizon" in table.columns:
        _require_flag(table["meta_died_in_horizon"])
    if "meta_died_on" in table.columns:
        _require_dates(table["meta_died_on"])
    if (lacks_patient := label.is_not_null() & table["patient"].is_null()).any():
        raise UserError(
            f"Row {format_first_row(lacks_patient)} has no patient, so it cannot be assigned to one side "
            "of a split."
        )
    rows = np.flatnonzero(label.is_not_null().to_numpy())
    if "encounter" in table and not keep_repeats:
        rows = drop_repeats(table, rows, ["patient", "encounter"], table.drop("as_of", strict=False).columns)
    dataset = Dataset(
        inputs=(),
        x=np.empty((len(rows), 0), dtype=np.float32),
        label=label.gather(rows).cast(pl.Int64).to_numpy(),
        patient=table["patient"].gather(rows).rank("dense").cast(pl.Int64).to_numpy() - 1,
        as_of=_parse_as_of_times(table, rows.tolist(), zone),
        table=table,
        row_indices=rows,
    )
    # Sort, so that the table's row order cannot affect the model.
    return dataset.take(np.lexsort((rows if dataset.as_of is None else dataset.as_of, dataset.patient)))


def _require_flag(column: pl.Series) -> None:
    """Raise `UserError` unless every value of `column` is 0, 1 or missing."""
    is_valid = column.cast(pl.Float64, strict=False).is_in([0.0, 1.0]).fill_null(False)
    if (is_invalid := column.is_not_null() & ~is_valid).any():
        raise UserError(
            f"Column '{column.name}' must hold 0, 1 or nothing, but row "
            f"{format_first_row(is_invalid)} does not."
        )


def _require_dates(column: pl.Series) -> None:
    """Raise `UserError` unless every non-missing value of `column` starts with an ISO 8601 date."""
    for value in column.drop_nulls().unique(maintain_order=True):
        try:
            date.fromisoformat(str(value)[:10])
        except ValueError:
            raise UserError(
                f"Column '{column.name}', row {format_first_row(column == value)}, is not a date such as "
                "2025-01-31."
            ) from None


def _parse_as_of_times(table: pl.DataFrame, rows: list[int], zone: tzinfo) -> FloatArray | None:
    """Parse `as_of` in `rows` to Unix timestamps, or return None if the column is absent or empty."""
    if "as_of" not in table.columns or table["as_of"].is_null().all():
        return None
    texts, timestamps = table["as_of"].to_list(), []
    for row in rows:
        try:
            time = datetime.fromisoformat(texts[row] or "")
        except ValueError:
            raise UserError(
                f"Column 'as_of', row {row + 1:,}, is not an ISO 8601 time such as 2025-01-31T14:00:00Z. "
                "Write all of them so, or remove the column."
            ) from None
        timestamps.append(time.replace(tzinfo=time.tzinfo or zone).timestamp())
    return np.array(timestamps)
