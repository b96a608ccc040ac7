"""The `serve` command, which runs the services."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from afterward.errors import UserError
from afterward_cli.options import DataPath, SiteName
from afterward_cli.wiring.services import ServiceName
lazy from afterward.settings import load_settings
lazy from afterward.site_config.fingerprint import compute_fingerprint
lazy from afterward.site_config.loader import load_site
lazy from afterward_cli.wiring.cluster import ClusterDeployment
lazy from afterward_cli.wiring.embedded import EmbeddedDeployment
lazy from afterward_cli.wiring.server_state import save_server_state

app = Typer()


@app.command("serve")
def run_services(
    service: Annotated[
        ServiceName | None,
        Argument(description="One service, on the servers that AFTERWARD_* configures. Default: all."),
    ] = None,
    port: Annotated[
        int | None, Option(metavar="N", description="The HTTP port. Default: 8750. 0 selects a free port.")
    ] = None,
    data_directory: DataPath = None,
    site_name: SiteName = None,
    model_directory: Annotated[
        Path | None,
        Option("--models", metavar="DIR", description="The model directory. Embedded default: DATA/models."),
    ] = None,
) -> None:
    """Run all services in one process, or one of them in a cluster."""
    settings, site = (
        load_settings(port=port, data=data_directory, models=model_directory),
        load_site(site_name),
    )
    settings.require_model_directory()
    if service:
        if data_directory:
            raise UserError("--data applies only to embedded mode. A single service stores no files.")
        with ClusterDeployment(settings, site) as cluster:
            cluster.serve(service)
    else:
        if settings.kafka_servers and not data_directory:
            raise UserError(
                f"AFTERWARD_KAFKA_SERVERS is set, so name a service ({', '.join(ServiceName)}). "
                "To run all of them on SQLite instead, pass --data."
            )
        with EmbeddedDeployment(settings, site) as embedded:
            save_server_state(settings.data, site_name, settings.models, compute_fingerprint(site))
            embedded.site_name = site_name
            embedded.serve()
