"""The `predict` command, which scores the rows of a table."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Typer, echo

from afterward.errors import UserError
from afterward_cli.options import ModelsPath, ProgramName, TableOutputPath, VersionName
lazy from afterward.batch.training_table import write_table
lazy from afterward.programs import get_program
lazy from afterward_training import prediction
lazy from afterward_training.progress import ProgressReporter
lazy from afterward_training.tables.reader import read_table

app = Typer()


@app.command("predict")
def write_predictions(
    program_name: ProgramName,
    table_path: Annotated[Path, Argument(metavar="TABLE", description="A .csv or .parquet table.")],
    model_directory: ModelsPath,
    output_path: TableOutputPath,
    version: VersionName = None,
) -> None:
    """Write one probability for each row of a table, in order."""
    if output_path.exists() and output_path.samefile(table_path):
        raise UserError("--out names the input table, which would be overwritten.")
    predictions = prediction.predict_table(
        get_program(program_name).name,
        read_table(table_path),
        model_directory,
        version,
        ProgressReporter(True),
    )
    output_path.parent.mkdir(parents=True, exist_ok=True)
    write_table(predictions, output_path)
    echo(f"Wrote {len(predictions):,} probabilities to {output_path}.")
    if insufficient_count := len(predictions) - int(predictions["enough_data"].sum()):
        echo(
            f"{insufficient_count:,} rows have too little data (enough_data is 0). "
            "Do not read their probability as a low risk."
        )
