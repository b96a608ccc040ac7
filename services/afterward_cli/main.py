"""The `afterward` command."""

import sys
from typing import Annotated
lazy from importlib.metadata import version

from typer import Exit, Option, Typer, echo

from afterward.errors import TransientError, UserError
from afterward.gc_tuning import raise_gc_threshold
from afterward_cli.commands import (
    check,
    demo,
    deployment,
    evaluate,
    explain,
    models,
    operations,
    predict,
    recompute,
    replay,
    rows,
    send,
    serve,
    simulate,
    train,
    writeback,
)

app = Typer(
    description="Readmission and mortality risk from a hospital's FHIR stream, as Flags and Tasks.",
    no_args_is_help=True,
    rich_markup_mode=None,
    # A traceback's local variables would hold patient data.
    pretty_exceptions_enable=False,
)
_OFFLINE_COMMANDS = (demo, simulate, check, rows, train, predict, models, evaluate, replay, explain)
for module in (*_OFFLINE_COMMANDS, serve, send, deployment, operations, recompute, writeback):
    app.add_typer(module.app)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        echo(f"afterward {version('afterward')}")
        raise Exit


@app.callback()
def declare_global_options(
    _version: Annotated[
        bool,
        Option("--version", callback=_print_version, is_eager=True, description="Show the version and exit."),
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command line. An expected error is printed as one line, with exit status 1."""
    raise_gc_threshold()
    try:
        app(prog_name="afterward")
    except (UserError, TransientError) as error:
        sys.exit(f"afterward: {error}")
    except OSError as error:
        sys.exit(f"afterward: {error.filename or 'error'}: {error.strerror or error}")
