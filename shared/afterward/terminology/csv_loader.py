"""Loading the bundled terminology tables, which are CSV files in `tables/`."""

from itertools import zip_longest
from pathlib import Path

from afterward.csv_io import create_csv_reader, open_csv


def read_bundled_table(name: str) -> list[dict[str, str]]:
    """Return the rows of `tables/{name}.csv`, keyed by column name. Omitted trailing cells are empty."""
    with open_csv(Path(__file__).parent / "tables" / f"{name}.csv") as file:
        header, *rows = create_csv_reader(file)
    return [dict(zip_longest(header, cells, fillvalue="")) for cells in rows if cells]
