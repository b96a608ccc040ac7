"""The `explain` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer, echo

from afterward.errors import UserError
from afterward_cli.options import DataPath, ServingModelsPath, SiteName, Until
lazy from afterward.explain.lookup import normalize_query
lazy from afterward.settings import load_settings
lazy from afterward.site_config.loader import load_site
lazy from afterward_cli.explanations import explain_from_deployment, explain_from_files
lazy from afterward_cli.wiring.factory import open_deployment

app = Typer()


@app.command("explain")
def explain_patient(
    patient: Annotated[str, Argument(metavar="PATIENT", description="A patient id or record number.")],
    paths: Annotated[
        list[Path] | None,
        Argument(metavar="[PATH...]", description="Files or directories. Default: the running system."),
    ] = None,
    include_all: Annotated[
        bool, Option("--all", description="Show every stay and encounter, not only the newest.")
    ] = False,
    scan: Annotated[
        int,
        Option(ge=0, metavar="N", description="How many of the running system's newest messages to search."),
    ] = 1_000_000,
    data: DataPath = None,
    models: ServingModelsPath = None,
    site_name: SiteName = None,
    until: Until = None,
) -> None:
    """Show why a patient has or lacks an assessment and a Task. The output is patient data."""
    if not (query := normalize_query(patient)) or not query.isprintable():
        raise UserError("PATIENT must be a patient id or a record number.")
    if paths and data:
        raise UserError("Pass either PATH or --data, not both.")
    if until and not paths:
        raise UserError("--until needs a PATH: the running system is explained as it is now.")
    if paths:
        site, model_directory = load_site(site_name), load_settings(models=models).models
        echo(explain_from_files(query, paths, site, model_directory, until, include_all=include_all))
        return
    with open_deployment(data, site_name, models) as deployment:
        echo(explain_from_deployment(query, deployment, scan, include_all=include_all))
