"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from afterward.errors import UserError


def _validate_table_path(path: Path) -> Path:
    if path.suffix.lower() not in (".csv", ".parquet") or path.is_dir():
        raise UserError(f"--out must name a .csv or .parquet file, not {path}.")
    return path


ProgramName = Annotated[str, Argument(metavar="PROGRAM", description="A program, such as heart-failure.")]
FhirPaths = Annotated[
    list[Path],
    Argument(
        metavar="PATH...",
        description="FHIR (.ndjson, .jsonl, .json) or HL7 v2 (.hl7) files, gzipped or not, or directories.",
    ),
]
SiteName = Annotated[
    str | None,
    Option("--site", envvar="AFTERWARD_SITE", metavar="FILE.toml", description="The site file, or 'mimic'."),
]
Until = Annotated[
    str | None,
    Option(
        metavar="TIME",
        description="The cut-off: the time to treat as now. Default: the latest event in the data.",
    ),
]
DataPath = Annotated[
    Path | None,
    Option("--data", metavar="DIR", description="The embedded data directory. Default: .afterward."),
]
ModelsPath = Annotated[
    Path, Option("--models", envvar="AFTERWARD_MODELS", metavar="DIR", description="The model directory.")
]
ServingModelsPath = Annotated[
    Path | None,
    Option(
        "--models",
        metavar="DIR",
        description="The model directory. Embedded default: the one that the server last used.",
    ),
]
TrainingPaths = Annotated[
    list[Path],
    Argument(metavar="PATH...", description="FHIR files or directories, or one .csv or .parquet table."),
]
VersionName = Annotated[
    str | None,
    Option(metavar="NAME", description="The model version. Default: the promoted one, else the newest."),
]
TableOutputPath = Annotated[
    Path,
    Option(
        "--out",
        metavar="FILE",
        callback=_validate_table_path,
        description="The .csv or .parquet file to write.",
    ),
]
