"""The `evaluate` command, which reports on any column of scores."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer, echo

from afterward.errors import UserError
from afterward_cli.options import SiteName
lazy from afterward.programs import get_program
lazy from afterward.site_config.loader import load_site
lazy from afterward_training.external_scores import build_score_report_data
lazy from afterward_training.report import METRICS_FILE, write_report
lazy from afterward_training.tables.reader import read_table

app = Typer()


@app.command("evaluate")
def evaluate_scores(
    table_path: Annotated[
        Path, Argument(metavar="TABLE", description="A .csv or .parquet table with a column 'label'.")
    ],
    score_columns: Annotated[
        list[str],
        Option(
            "--score",
            metavar="COLUMN",
            description="The column that holds the score. Repeat it to compare several.",
        ),
    ],
    output_directory: Annotated[
        Path,
        Option("--out", metavar="DIR", description="The output directory for report.html and metrics.json."),
    ],
    program_name: Annotated[
        str,
        Option(
            "--program",
            metavar="PROGRAM",
            description="The program that defines the label and the intervention.",
        ),
    ] = "general-discharge",
    scale: Annotated[
        Literal["probability", "percent", "points"] | None,
        Option(description="The score's scale. Default: inferred from the column's name and values."),
    ] = None,
    lower_is_riskier: Annotated[
        bool, Option("--lower-is-riskier", description="Treat lower scores as higher risk.")
    ] = False,
    per_week: Annotated[
        float | None,
        Option(metavar="N", description="Rows in a typical week. Default: counted from 'as_of'."),
    ] = None,
    site_name: SiteName = None,
) -> None:
    """Write an evaluation report for any score column, such as a vendor's."""
    if (output_directory / "manifest.json").exists():
        raise UserError(
            f"{output_directory} holds a stored version, whose report would be overwritten. "
            "Choose another --out."
        )
    program, site = get_program(program_name), load_site(site_name)
    report_data = build_score_report_data(
        read_table(table_path),
        score_columns,
        program,
        site,
        scale=scale,
        lower_is_riskier=lower_is_riskier,
        per_week=per_week,
    )
    report_path = write_report(report_data, output_directory)
    for limitation in report_data.limits:
        echo(limitation)
    echo(
        f"Wrote {report_path} and {output_directory / METRICS_FILE}, "
        f"taking the label as {program.outcome} within {program.horizon_days} days."
    )
