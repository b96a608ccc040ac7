"""The `send` command, which uploads FHIR and HL7 v2 files to a running deployment."""

from contextlib import closing
from pathlib import Path
from time import monotonic
from typing import Annotated

from typer import Option, Typer, echo

from afterward.errors import UserError
from afterward_cli.options import FhirPaths, SiteName
lazy from afterward.batch.export_files import find_fhir_files, is_hl7v2_file
lazy from afterward.settings import load_settings
lazy from afterward.site_config.loader import load_site
lazy from afterward_gateway.client.http_transport import HttpTransport
lazy from afterward_gateway.client.kafka_transport import KafkaTransport
lazy from afterward_gateway.client.uploader import Transport, format_upload_summary, upload_files

app = Typer()


@app.command("send")
def send_files(
    paths: FhirPaths,
    is_backfill: Annotated[
        bool, Option("--history", description="Send as a backfill, which creates no overdue task.")
    ] = False,
    data_directory: Annotated[
        Path | None, Option("--data", metavar="DIR", description="The embedded server's data directory.")
    ] = None,
    site_name: SiteName = None,
    timeout_seconds: Annotated[
        int,
        Option(
            "--patience", metavar="SECONDS", ge=0, description="The timeout for retrying a failed upload."
        ),
    ] = 60,
) -> None:
    """Send FHIR or HL7 v2 files to a running deployment.

    They go to AFTERWARD_URL if that is set, else to AFTERWARD_KAFKA_SERVERS, else to the embedded server.
    """
    files, settings, site = find_fhir_files(paths), load_settings(data=data_directory), load_site(site_name)
    transport: Transport
    if settings.kafka_servers and not (settings.url or data_directory):
        transport = KafkaTransport(settings, site, is_backfill=is_backfill)
    else:
        transport = HttpTransport(*settings.get_gateway_credentials(), is_backfill=is_backfill)

    started_at = monotonic()
    with closing(transport):
        result = upload_files(files, transport, timeout_seconds)
    if not result.accepted:
        raise UserError(
            "\n".join(
                [
                    "The files hold no FHIR resource or HL7 v2 message that could be sent.",
                    *format_upload_summary(result),
                ]
            )
        )
    backfill_note = " as history" if is_backfill else ""
    elapsed_seconds = monotonic() - started_at
    unit = " and ".join(sorted({"messages" if is_hl7v2_file(file) else "resources" for file in files}))
    echo(f"Sent {result.accepted:,} {unit}{backfill_note} to {transport.name} in {elapsed_seconds:.1f} s.")
    for line in format_upload_summary(result):
        echo(line)
