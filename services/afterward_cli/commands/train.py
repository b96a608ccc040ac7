"""The `train` command, and the helpers that it shares with `models recalibrate`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option, Typer, echo
lazy import polars as pl

from afterward.errors import UserError
from afterward_cli.options import ModelsPath, ProgramName, SiteName, TrainingPaths, Until
lazy from afterward.batch.export_reader import read_export
lazy from afterward.batch.training_table import build_training_table
lazy from afterward.models.formatting import describe_version, iter_version_warnings
lazy from afterward.models.promotion import find_objections
lazy from afterward.models.registry import ModelRegistry
lazy from afterward.programs import get_program
lazy from afterward.programs.program import Program
lazy from afterward.site_config.loader import load_site
lazy from afterward.site_config.schema import Site
lazy from afterward_training import pipeline
lazy from afterward_training.progress import ProgressReporter
lazy from afterward_training.recipe_types import TrainingOptions
lazy from afterward_training.tables.reader import is_table, read_table

app = Typer()


def _create_column_option(flag: str, description: str) -> object:
    return Option(flag, metavar="COLUMN", description=f"{description} May be repeated.")


@app.command("train")
def train_model(
    program_name: ProgramName,
    paths: TrainingPaths,
    model_directory: ModelsPath,
    site_name: SiteName = None,
    until: Until = None,
    quick: Annotated[
        bool,
        Option(
            "--quick",
            description="Shorten the hyperparameter search, and cross-validate once with three folds.",
        ),
    ] = False,
    seed: Annotated[
        int, Option(ge=0, le=2**30, description="The random seed. One seed always gives the same model.")
    ] = 0,
    objective: Annotated[
        Literal["log-loss", "f2", "average-precision"] | None,
        Option(description="The metric that searches optimise. Default: the recipe's."),
    ] = None,
    study_method: Annotated[
        bool,
        Option("--study-method", description="Select the study's method even if a simpler one does as well."),
    ] = False,
    ignored_columns: Annotated[
        list[str] | None, _create_column_option("--ignore", "Exclude this column.")
    ] = None,
    category_columns: Annotated[
        list[str] | None, _create_column_option("--category", "Treat this numeric column as categorical.")
    ] = None,
    extra_feature_columns: Annotated[
        list[str] | None,
        _create_column_option(
            "--also-feature", "Use this audit column, such as race or payer, as a feature."
        ),
    ] = None,
    diagnosis_columns: Annotated[
        list[str] | None,
        _create_column_option("--diagnosis", "Use this column to define subgroups or the cancer type."),
    ] = None,
) -> None:
    """Train a new version from FHIR or from one table, and write its report."""
    program, site = get_program(program_name), load_site(site_name)
    if diagnosis_columns and program.recipe not in ("cirrhosis", "mortality"):
        raise UserError("--diagnosis applies only to the cirrhosis programs and oncology-mortality.")
    options = TrainingOptions(
        seed=seed,
        quick=quick,
        study_method=study_method,
        objective=objective,
        ignored=tuple(ignored_columns or ()),
        categories=tuple(category_columns or ()),
        also_features=tuple(extra_feature_columns or ()),
        diagnoses=tuple(diagnosis_columns or ()),
    )
    table = load_training_table(program, paths, site, until)
    version = pipeline.train_version(
        program, table, site, model_directory, options, ProgressReporter(enabled=True)
    )
    print_version_summary(model_directory, program_name, version)


def load_training_table(program: Program, paths: list[Path], site: Site, until: str | None) -> pl.DataFrame:
    """Read the one table in `paths`, or build `program`'s training table from the FHIR files in `paths`.

    Raises `UserError` if a table is combined with other paths or with `until`.
    """
    if any(map(is_table, paths)):
        if len(paths) > 1:
            raise UserError(
                "Pass one table, or FHIR files and directories, but not several tables or both kinds."
            )
        if until:
            raise UserError("--until applies to FHIR. A table's labels are taken as they are.")
        return read_table(paths[0])
    export = read_export(paths, site, until)
    echo(export.format_summary())
    return build_training_table(export, program)


def print_version_summary(model_directory: Path, program_name: str, version: str) -> None:
    """Print a new version's metrics, warnings and report path, and whether it can be promoted."""
    registry = ModelRegistry(model_directory)
    manifest = registry.read_manifest(program_name, version)
    echo(f"Stored {program_name} {version}: {describe_version(manifest)}")
    for warning in iter_version_warnings(manifest):
        echo(warning)
    echo(f"Report: {registry.get_version_path(program_name, version) / 'report.html'}")
    try:
        objections = find_objections(registry, manifest)
    except UserError as error:  # The serving version is corrupt, but the new one was stored.
        objections = [str(error)]
    if objections:
        echo("It is not validated at this site, and 'models promote' would refuse it:")
        for objection in objections:
            echo(objection)
    echo(
        f"It runs as a shadow model until: afterward models promote {program_name} {version} "
        f"--models {model_directory}"
    )
