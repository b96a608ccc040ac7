"""The commands that set up a deployment: the cluster that AFTERWARD_* configures, or the one in --data."""

import time
from collections import Counter
from typing import Annotated

from typer import Exit, Option, Typer, echo
lazy from structlog.testing import capture_logs

from afterward_cli.options import DataPath, ServingModelsPath, SiteName
lazy from afterward.bus.base import FHIR_EVENTS
lazy from afterward.retry import Backoff, call_with_retry
lazy from afterward_cli.demo import simulate_recent_messages, train_demo_models
lazy from afterward_cli.diagnostics.runner import run_diagnostics
lazy from afterward_cli.wiring.deployment import Deployment
lazy from afterward_cli.wiring.factory import open_deployment

app = Typer()


@app.command("doctor")
def diagnose_deployment(
    data_directory: DataPath = None,
    site_name: SiteName = None,
    model_directory: ServingModelsPath = None,
) -> None:
    """Check the servers, schema, models and clock, and suggest fixes. Exits with 1 on any FAULT."""
    level_counts: Counter[str] = Counter()
    # Suppress the scorer's log messages, which the check results repeat.
    with (
        open_deployment(data_directory, site_name, model_directory, allow_corrupt=True) as deployment,
        capture_logs(),
    ):
        for component, result in run_diagnostics(deployment):
            level_counts[result.level] += 1
            level = "FAULT" if result.level == "error" else result.level
            echo(f"{level:<8}{component:<11}{result.text}")
            if result.remediation:
                echo(f"{'':<19}To fix: {result.remediation}")
    echo(f"Faults: {level_counts['error']}. Warnings: {level_counts['warning']}.")
    if level_counts["error"]:
        raise Exit(1)


@app.command("migrate")
def migrate_deployment(
    data_directory: DataPath = None,
    site_name: SiteName = None,
    timeout_seconds: Annotated[
        int,
        Option("--patience", metavar="SECONDS", ge=0, description="The timeout for connecting to servers."),
    ] = 120,
) -> None:
    """Create missing topics and migrate the database schema. Safe to repeat."""
    with open_deployment(data_directory, site_name, run_migrations=True) as deployment:
        _migrate_with_retry(deployment, time.monotonic() + timeout_seconds)
    echo("The topics exist, and the database schema is up to date.")


def _migrate_with_retry(deployment: Deployment, deadline: float) -> None:
    """Connect to the database and the bus, which migrates them, retrying until the monotonic `deadline`."""
    last_message = ""

    def report_or_raise(error: Exception, _delay_seconds: float) -> None:
        nonlocal last_message
        if time.monotonic() >= deadline:
            raise error
        if last_message != str(error):
            last_message = str(error)
            echo(f"Waiting: {last_message}", err=True)

    backoff = Backoff(initial_seconds=1, max_seconds=1, jitter=False)
    call_with_retry(lambda: (deployment.database, deployment.bus), backoff, report_or_raise)


@app.command("seed")
def seed_deployment(data_directory: DataPath = None, site_name: SiteName = None) -> None:
    """Load the demo's models and simulated patients, unless the deployment already has events."""
    with open_deployment(data_directory, site_name) as deployment:
        if any(deployment.bus.get_end_offsets(FHIR_EVENTS).values()):
            echo(f"{FHIR_EVENTS} has events already, so nothing is added.")
            return
        now = deployment.settings.clock()
        if deployment.model_directory and not any(deployment.model_directory.glob("*/promotions.jsonl")):
            train_demo_models(deployment.model_directory, deployment.site, now)
        messages = simulate_recent_messages(now)
        deployment.bus.publish(FHIR_EVENTS, messages)
    echo(f"Sent {len(messages):,} simulated resources. Tasks appear within a minute.")
