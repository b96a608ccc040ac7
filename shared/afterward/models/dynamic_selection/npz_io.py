"""Storage of dataclasses of arrays and scalars in NumPy's `.npz` format."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np


def write_arrays(record: Any, path: Path) -> None:
    """Write the dataclass `record` to `path`, with one member per field, named after the field."""
    np.savez(path, **{field.name: getattr(record, field.name) for field in fields(record)})


def read_arrays[Record](record_type: type[Record], path: Path) -> Record:
    """Read a `record_type` instance that `write_arrays` wrote to `path`."""
    with np.load(path, allow_pickle=False) as archive:
        return record_type(**{name: array if array.ndim else array.item() for name, array in archive.items()})
