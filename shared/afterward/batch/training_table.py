"""The training table: one row for each prediction point of a program."""

from functools import partial
from itertools import chain
from pathlib import Path

import polars as pl

from afterward.batch.export_reader import FhirExport
from afterward.batch.training_rows import build_training_rows
from afterward.csv_io import escape_column
from afterward.features.registry import FEATURES
from afterward.programs.program import Program

_LEADING_COLUMNS = {"patient": pl.String, "encounter": pl.String, "as_of": pl.String, "label": pl.Int8}
_META_COLUMNS = {
    "meta_htest": pl.Int8,
    "meta_died_on": pl.String,
    "meta_died_in_horizon": pl.Int8,
    "meta_race": pl.String,
    "meta_payer": pl.String,
    "meta_disposition": pl.String,
    "meta_lace_amended": pl.Int8,
    "meta_died_in_hospital": pl.Int8,
    "meta_coding_time_assumed": pl.Int8,
}
_DTYPES_BY_KIND = {"number": pl.Float64, "flag": pl.Int8, "category": pl.String}


def build_training_table(export: FhirExport, program: Program) -> pl.DataFrame:
    """Return the table of identifiers, labels, features and `meta_*` columns of `program` in `export`."""
    schema = (
        _LEADING_COLUMNS
        | {name: _DTYPES_BY_KIND[FEATURES[name].kind] for name in program.features or FEATURES}
        | _META_COLUMNS
    )
    batches = chain([[]], export.map_charts(partial(build_training_rows, program)))
    return pl.concat([pl.from_dicts(batch, schema=schema) for batch in batches])


def write_table(table: pl.DataFrame, path: Path) -> None:
    """Write `table` to `path` as Parquet or CSV, by its suffix. An existing file is replaced atomically."""
    temporary_path = path.with_name(f".{path.name}.partial")
    try:
        with temporary_path.open("wb") as file:
            if path.suffix.lower() == ".parquet":
                table.write_parquet(file)
            else:
                table.with_columns(escape_column(pl.col(pl.String))).write_csv(file)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
