"""The `writeback` commands, which check the FHIR server and manage the outbox."""

from collections import Counter

from typer import Typer, echo

from afterward.errors import UserError
from afterward_cli.options import DataPath, SiteName
lazy from afterward.database import outbox
lazy from afterward.site_config.loader import load_site
lazy from afterward_alerting.writeback.capabilities import check_server
lazy from afterward_cli.wiring.factory import open_deployment

app = Typer()
writeback_app = Typer(
    description="Check the hospital's FHIR server, or inspect and retry the outbox.", no_args_is_help=True
)
app.add_typer(writeback_app, name="writeback")


@writeback_app.command("check")
def check_writeback_server(site_name: SiteName = None) -> None:
    """Authenticate, and check in /metadata that the server supports write-back. Writes nothing."""
    site = load_site(site_name)
    if site.writeback is None:
        raise UserError("The site file has no [writeback] table.")
    check_server(site.writeback)
    echo(f"{site.writeback.url} offers all that write-back needs.")
    echo(f"Pathways that are written back: {', '.join(site.pathways.written_back) or 'none'}.")


@writeback_app.command("status")
def print_outbox_status(data_directory: DataPath = None, site_name: SiteName = None) -> None:
    """Show the outbox's backlog, and the errors of deferred and rejected records."""
    with open_deployment(data_directory, site_name) as deployment, deployment.database.read() as connection:
        backlog, failed_entries = outbox.get_backlog_stats(connection), outbox.list_failed(connection)
    echo(f"Waiting: {backlog.waiting:,}. Refused: {backlog.refused:,}.")
    example_ids = {entry.error: entry.id for entry in failed_entries}
    for error, count in Counter(entry.error for entry in failed_entries).most_common():
        echo(f"{count:>9,}  {error} (such as {example_ids[error]})")


@writeback_app.command("retry")
def retry_outbox(data_directory: DataPath = None, site_name: SiteName = None) -> None:
    """Retry all deferred and rejected outbox records immediately."""
    with open_deployment(data_directory, site_name) as deployment, deployment.database.write() as connection:
        count = outbox.retry_failed(connection, deployment.settings.clock())
    echo(f"Scheduled for retry: {count:,}.")
