"""The maintenance commands, for the cluster that AFTERWARD_* configures or the deployment in --data."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated
lazy from datetime import datetime

from typer import Argument, Option, Typer, echo
lazy from msgspec import json

from afterward.errors import UserError
from afterward_cli.options import DataPath, ServingModelsPath, SiteName
lazy from afterward.bus.base import FHIR_REJECTED
lazy from afterward.runtime import dead_letters
lazy from afterward.runtime.clock_guard import MAX_JUMP_SECONDS, confirm_time
lazy from afterward.runtime.dead_letters import iter_pending_dead_letters
lazy from afterward.timestamps import to_iso
lazy from afterward_cli.maintenance import erasure
lazy from afterward_cli.maintenance.backup import create_backup
lazy from afterward_cli.maintenance.rebuild_lock import lock_for_rebuild
lazy from afterward_cli.wiring.embedded import DataDirectory
lazy from afterward_cli.wiring.factory import open_deployment
lazy from afterward_features.rebuild import rebuild_state_store
lazy from afterward_features.topics import refresh_charts

app = Typer()
rejected_app = Typer(description="List or resend dead letters (rejected records).", no_args_is_help=True)
app.add_typer(rejected_app, name="rejected")

_MAX_REASONS_SHOWN = 20


@rejected_app.command("list")
def list_rejected_records(
    include_records: Annotated[
        bool, Option("--records", description="Include each record, which is patient data.")
    ] = False,
    data_directory: DataPath = None,
    site_name: SiteName = None,
) -> None:
    """Print each dead letter's location and reason as a JSON line, and counts on standard error."""
    reason_counts: Counter[str] = Counter()
    with open_deployment(data_directory, site_name) as deployment:
        end_offsets = deployment.bus.get_end_offsets(FHIR_REJECTED)
        for dead_letter in iter_pending_dead_letters(deployment.bus, end_offsets):
            reason_counts[dead_letter.reason] += 1
            line = {"place": dead_letter.location, "reason": dead_letter.reason}
            if include_records:
                line["record"] = dead_letter.record.decode(errors="replace")
            sys.stdout.buffer.write(json.encode(line) + b"\n")
    sys.stdout.flush()
    echo(f"Dead letters not yet resent: {reason_counts.total():,}", err=True)
    for reason, count in reason_counts.most_common(_MAX_REASONS_SHOWN):
        echo(f"{count:>9,}  {reason!r}", err=True)


@rejected_app.command("resend")
def resend_rejected_records(data_directory: DataPath = None, site_name: SiteName = None) -> None:
    """Resend all dead letters. First restart the services with the corrected site file."""
    with open_deployment(data_directory, site_name) as deployment:
        count = dead_letters.resend_dead_letters(deployment.bus)
    echo(f"Resent: {count:,}. Records that are still invalid will be rejected again.")


@app.command("rebuild")
def rebuild_store(
    export_paths: Annotated[
        list[Path] | None,
        Argument(
            metavar="[PATH...]", description="An export of the events that fhir.events no longer holds."
        ),
    ] = None,
    accept_loss: Annotated[
        bool, Option("--accept-loss", description="Rebuild without those events.")
    ] = False,
    data_directory: DataPath = None,
    site_name: SiteName = None,
) -> None:
    """Rebuild the state store, to apply a changed site file to past events. No task is duplicated."""
    with open_deployment(data_directory, site_name) as deployment, lock_for_rebuild(deployment):
        now = deployment.settings.clock()
        counts = rebuild_state_store(
            deployment.bus,
            deployment.store,
            deployment.site,
            now,
            export_paths or [],
            accept_loss=accept_loss,
        )
    if export_paths:
        echo(f"Loaded {counts['read']:,} documents from the export, and rejected {counts['rejected']:,}.")
    echo("The feature service will read fhir.events from its start, and then bring the worklist up to date.")


@app.command("refresh")
def refresh_all_charts(data_directory: DataPath = None, site_name: SiteName = None) -> None:
    """Schedule every chart to be evaluated and scored again, for example after a promotion."""
    with open_deployment(data_directory, site_name) as deployment:
        refresh_charts(deployment.store)
    echo("Every chart is scheduled for evaluation.")


@app.command("confirm-clock")
def confirm_clock(
    time_text: Annotated[
        str,
        Argument(
            metavar="TIME", description="The current time from another clock, such as 2025-06-01T14:30+02:00."
        ),
    ],
    data_directory: DataPath = None,
) -> None:
    """Resume services that halted on a large clock jump, such as after a long downtime."""
    try:
        stated_time = datetime.fromisoformat(time_text)
    except ValueError:
        stated_time = None
    if stated_time is None or stated_time.tzinfo is None:
        raise UserError("TIME must be ISO 8601 with an offset, such as 2025-06-01T14:30+02:00.")
    with open_deployment(data_directory, None, needs_site=False) as deployment:
        now = deployment.settings.clock()
        if abs(now - stated_time.timestamp()) > MAX_JUMP_SECONDS:
            raise UserError(
                f"This host's clock reads {to_iso(int(now))}, over an hour from TIME. Correct it."
            )
        confirm_time(deployment.store, now)
    echo("Confirmed. Halted services resume within seconds, and close the Tasks whose horizon has passed.")


@app.command("erase")
def erase_patient(
    patient_id: Annotated[str, Argument(metavar="PATIENT_ID", description="The Patient resource's id.")],
    is_confirmed: Annotated[
        bool, Option("--yes", description="Confirm the erasure, which is permanent.")
    ] = False,
    data_directory: DataPath = None,
    site_name: SiteName = None,
    model_directory: ServingModelsPath = None,
) -> None:
    """Delete a patient, and the records merged with theirs, from the state store and the database."""
    if not is_confirmed:
        raise UserError("Erasing removes the patient's open tasks too, and cannot be undone. Pass --yes.")
    with open_deployment(data_directory, site_name, model_directory, exclusive=True) as deployment:
        fact_count, record_count = erasure.erase_patient_data(deployment, patient_id.removeprefix("Patient/"))
    if not (fact_count or record_count):
        raise UserError(
            "Neither the state store nor the database holds a patient with that id. "
            "Earlier data with that id is now ignored."
        )
    echo(f"Erased {fact_count:,} facts and {record_count:,} database records. These still hold the patient:")
    if not isinstance(deployment, DataDirectory):
        echo("- Kafka's topics, until their retention passes. No service restores the patient from them.")
        echo("- Redis's and PostgreSQL's files, until they are next rewritten and vacuumed.")
    echo("- Backups, training tables, models trained on them, and whatever was written to the hospital.")


@app.command("backup")
def back_up_deployment(
    output_directory: Annotated[Path, Argument(metavar="DIR", description="The directory to create.")],
    data_directory: DataPath = None,
    model_directory: ServingModelsPath = None,
) -> None:
    """Back up the embedded deployment, even while it runs. To restore, serve a copy of DIR with --data."""
    with open_deployment(data_directory, None, model_directory, needs_site=False) as deployment:
        if not isinstance(deployment, DataDirectory):
            raise UserError("A cluster is backed up with pg_dump and Redis's own files: see docs/running.md.")
        create_backup(deployment, output_directory)
    echo(f"Backed up to {output_directory}. It holds patient data, and neither the site file nor the token.")
