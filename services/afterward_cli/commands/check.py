"""The `check` command, which profiles an export or the feed of the running system."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer, echo

from afterward.errors import UserError
from afterward_cli.options import DataPath, SiteName, Until
lazy from afterward.batch.export_reader import read_export
lazy from afterward.monitoring.live_report import load_live_report
lazy from afterward.site_config.loader import load_site
lazy from afterward_cli.profiling.report import format_check_report
lazy from afterward_cli.wiring.factory import open_deployment

app = Typer()


@app.command("check")
def check_feed(
    paths: Annotated[
        list[Path] | None,
        Argument(
            metavar="[PATH...]",
            description="FHIR or HL7 v2 files, or directories. Default: the running system.",
        ),
    ] = None,
    site_name: SiteName = None,
    until: Until = None,
    max_codes: Annotated[
        int | None,
        Option(
            "--top",
            metavar="N",
            ge=1,
            description="List only the N most frequent unmapped codes of each kind.",
        ),
    ] = None,
    show_locations: Annotated[
        bool,
        Option(
            "--places", description="Show the file and line of the first record rejected for each reason."
        ),
    ] = False,
    data_directory: DataPath = None,
) -> None:
    """Report which codes of a feed are recognised, and print site-file lines to map the rest."""
    if not paths:
        if until or show_locations:
            raise UserError("--until and --places need a PATH. `afterward rejected list` shows locations.")
        with open_deployment(data_directory, site_name) as deployment:
            report = load_live_report(deployment.store, deployment.database, deployment.site, max_codes)
        echo(report.format_text())
        return
    if data_directory:
        raise UserError("Give either PATH, to check files, or --data, to check the running system.")
    export = read_export(paths, load_site(site_name), until)
    echo(format_check_report(export, max_codes=max_codes, show_locations=show_locations))
