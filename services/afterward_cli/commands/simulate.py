"""The `simulate` command, which writes a synthetic FHIR export or HL7 v2 feed."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

from typer import Option, Typer, echo

from afterward.errors import UserError
from afterward.timestamps import Timestamp, to_iso
lazy from afterward_simulator.event_stream import DEFAULT_DAYS, DEFAULT_UNTIL
lazy from afterward_simulator.export import TRUE_RISK_FILE, write_export

app = Typer()


@app.command("simulate")
def simulate_export(
    output_directory: Annotated[Path, Option("--out", metavar="DIR", description="The output directory.")],
    patient_count: Annotated[
        int, Option("--patients", metavar="N", description="The number of patients.")
    ] = 1000,
    seed: Annotated[
        int, Option(metavar="S", description="The random seed. Output is byte-identical for one seed.")
    ] = 0,
    until: Annotated[
        str | None,
        Option(metavar="TIME", description="The end of the simulated period. Default: 2025-01-01, UTC."),
    ] = None,
    days: Annotated[int | None, Option(metavar="N", description="Days of history. Default: 730.")] = None,
    output_format: Annotated[
        Literal["fhir", "hl7v2"],
        Option("--format", description="A FHIR bulk export, or a file of HL7 v2 messages."),
    ] = "fhir",
) -> None:
    """Write a synthetic hospital as a FHIR bulk export or as HL7 v2 messages."""
    end_time = DEFAULT_UNTIL if until is None else _parse_until(until)
    record_count = write_export(
        patient_count,
        seed,
        output_directory,
        until=end_time,
        days=DEFAULT_DAYS if days is None else days,
        output_format=output_format,
    )
    record_name = "resources" if output_format == "fhir" else "messages"
    echo(
        f"Wrote {record_count:,} {record_name} for {patient_count:,} simulated patients "
        f"to {output_directory}, until {to_iso(end_time)}."
    )
    echo(f"Each prediction point's true risk is in {output_directory / TRUE_RISK_FILE}.")


def _parse_until(text: str) -> Timestamp:
    """Parse the ISO 8601 `text` of --until. A time without an offset is UTC, the simulator's time zone."""
    try:
        time = datetime.fromisoformat(text.strip())
    except ValueError:
        raise UserError(f"--until {text!r} is not a time. Write it like 2025-01-01T00:00:00Z.") from None
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
