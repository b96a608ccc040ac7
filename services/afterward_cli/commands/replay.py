"""The `replay` and `capacity` commands, which run the pipeline offline over an export."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option, Typer, echo

from afterward.errors import UserError
from afterward_cli.options import FhirPaths, SiteName, Until
lazy from afterward.batch.export_reader import read_export
lazy from afterward.policy.thresholds import PATHWAYS
lazy from afterward.site_config.loader import load_site
lazy from afterward.site_config.schema import Site
lazy from afterward_alerting.capacity import format_capacity_report
lazy from afterward_alerting.export import write_replay
lazy from afterward_alerting.replay import collect_past_risks, filter_past_risks
lazy from afterward_scoring.handler import ScoringHandler

app = Typer()

OptionalModelsPath = Annotated[
    Path | None,
    Option(
        "--models",
        envvar="AFTERWARD_MODELS",
        metavar="DIR",
        description="The model directory. Without it, only LACE scores.",
    ),
]


@app.command("replay")
def replay_export(
    paths: FhirPaths,
    output_directory: Annotated[Path, Option("--out", metavar="DIR", description="The output directory.")],
    model_directory: OptionalModelsPath = None,
    site_name: SiteName = None,
    until: Until = None,
) -> None:
    """Write the assessments, Flags and Tasks that the live system would have produced."""
    if output_directory.exists() and not output_directory.is_dir():
        raise UserError(f"--out must be a directory, but {output_directory} is a file.")
    site = load_site(site_name)
    scorer = ScoringHandler(model_directory, site, live=False)
    export = read_export(paths, site, until)
    result = write_replay(export, scorer, output_directory)
    echo(export.format_summary())
    _print_disabled_programs_and_pathways(scorer, site)
    echo(result.format_summary())
    echo(f"Written to {output_directory}.")


@app.command("capacity")
def report_capacity(
    paths: FhirPaths,
    weeks: Annotated[int, Option(ge=1, le=520, metavar="N", description="How many weeks to look back.")] = 12,
    model_directory: OptionalModelsPath = None,
    site_name: SiteName = None,
    until: Until = None,
) -> None:
    """Compute the threshold that would have filled each team's weekly capacity."""
    site = load_site(site_name)
    scorer = ScoringHandler(model_directory, site, live=False)
    export = read_export(paths, site, until)
    report = format_capacity_report(
        site, partial(filter_past_risks, collect_past_risks(export, scorer)), export.until, weeks
    )
    echo(export.format_summary())
    _print_disabled_programs_and_pathways(scorer, site)
    echo(report)


def _print_disabled_programs_and_pathways(scorer: ScoringHandler, site: Site) -> None:
    """Print the programs that have no model and the pathways that are paused."""
    if disabled_programs := scorer.list_disabled_programs():
        echo(f"Disabled because they have no model: {', '.join(disabled_programs)}.")
    for pathway in PATHWAYS:
        if site.pathways.get_settings(pathway).paused:
            echo(f"The {pathway} pathway is paused, and raises no task.")
