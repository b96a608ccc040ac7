"""The `demo` command."""

from typing import Annotated

from typer import Option, Typer

lazy from afterward_cli.demo import run_demo

app = Typer()


@app.command("demo")
def start_demo(
    exit_after_summary: Annotated[
        bool, Option("--exit", description="Print a summary and stop, instead of serving.")
    ] = False,
    port: Annotated[
        int | None, Option(metavar="N", description="The worklist's port. 0 selects a free port.")
    ] = None,
) -> None:
    """Simulate a hospital, train models, stream its events through the services and serve the worklist."""
    run_demo(port, serve=not exit_after_summary)
