"""The `rows` command, which writes a training table."""

from typer import Typer, echo

from afterward_cli.options import FhirPaths, ProgramName, SiteName, TableOutputPath, Until
lazy from afterward.batch.export_reader import read_export
lazy from afterward.batch.training_table import build_training_table, write_table
lazy from afterward.programs import get_program
lazy from afterward.site_config.loader import load_site

app = Typer()


@app.command("rows")
def write_rows(
    program_name: ProgramName,
    paths: FhirPaths,
    output_path: TableOutputPath,
    site_name: SiteName = None,
    until: Until = None,
) -> None:
    """Write a program's training table from FHIR files."""
    program = get_program(program_name)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    export = read_export(paths, load_site(site_name), until)
    table = build_training_table(export, program)
    write_table(table, output_path)
    labels = table["label"]
    echo(export.format_summary())
    echo(
        f"Wrote {len(table):,} rows to {output_path}: "
        f"{labels.count():,} with a label, {labels.sum():,} of them 1."
    )
