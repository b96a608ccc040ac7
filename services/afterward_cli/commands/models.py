"""The `models` commands, which manage the versions in the model directory."""

from typing import Annotated

from typer import Argument, Option, Typer, echo

from afterward.errors import UserError
from afterward_cli.commands.train import load_training_table, print_version_summary
from afterward_cli.options import ModelsPath, ProgramName, SiteName, TrainingPaths, Until, VersionName
lazy from afterward.models import promotion
lazy from afterward.models.formatting import describe_program, describe_validation, iter_version_warnings
lazy from afterward.models.registry import ModelRegistry
lazy from afterward.programs import PROGRAMS, get_program
lazy from afterward.site_config.loader import load_site
lazy from afterward_training import recalibration
lazy from afterward_training.progress import ProgressReporter

app = Typer()
models_app = Typer(
    description="List model versions, and select the one that raises alerts.", no_args_is_help=True
)
app.add_typer(models_app, name="models")


@models_app.command("list")
def list_versions(
    model_directory: ModelsPath,
    program_name: Annotated[
        str | None, Argument(metavar="[PROGRAM]", description="The program. Default: all.")
    ] = None,
) -> None:
    """List each program's versions with their test-set metrics."""
    if not model_directory.is_dir():
        raise UserError(f"There is no model directory {model_directory}.")
    for name in [get_program(program_name).name] if program_name else PROGRAMS:
        echo("\n".join(describe_program(ModelRegistry(model_directory), name)))


@models_app.command("promote")
def promote_model(
    program_name: ProgramName,
    model_directory: ModelsPath,
    version: Annotated[
        str | None, Argument(metavar="[VERSION]", description="The model version. Default: the newest.")
    ] = None,
    override_reason: Annotated[
        str | None,
        Option(
            "--because",
            metavar="TEXT",
            description="A reason to promote despite failed checks. The version stays not validated.",
        ),
    ] = None,
) -> None:
    """Make a version the serving model, which raises alerts, if it passes the promotion checks."""
    registry = ModelRegistry(model_directory)
    version = version or next(iter(registry.list_versions(get_program(program_name).name)), None)
    if version is None:
        raise UserError(
            f"{model_directory} holds no version of {program_name}. "
            f"Train one with 'afterward train {program_name}'."
        )
    promotion.promote_version(registry, get_program(program_name).name, version, override_reason)
    manifest = registry.read_manifest(program_name, version)
    echo(f"{program_name} {version} now raises alerts. {describe_validation(registry, manifest)}")
    for warning in (*manifest.concerns, *iter_version_warnings(manifest)):
        echo(warning)


@models_app.command("rollback")
def roll_back_model(program_name: ProgramName, model_directory: ModelsPath) -> None:
    """Undo the last promotion."""
    version = promotion.rollback_promotion(ModelRegistry(model_directory), get_program(program_name).name)
    echo(
        f"{program_name} {version} raises alerts again."
        if version
        else f"{program_name} now raises no alerts."
    )


@models_app.command("recalibrate")
def recalibrate_model(
    program_name: ProgramName,
    paths: TrainingPaths,
    model_directory: ModelsPath,
    site_name: SiteName = None,
    until: Until = None,
    version: VersionName = None,
) -> None:
    """Recalibrate a version, or LACE, to this site's outcomes as a new version. Needs ten events."""
    program, site = get_program(program_name), load_site(site_name)
    table = load_training_table(program, paths, site, until)
    new_version = recalibration.recalibrate_version(
        program, table, site, model_directory, version, ProgressReporter(enabled=True)
    )
    print_version_summary(model_directory, program_name, new_version)
