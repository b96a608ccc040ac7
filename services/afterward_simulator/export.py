"""Write the simulated hospital to files: a FHIR bulk export, or a feed of HL7 v2 messages."""

import csv
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Literal, TextIO

from afterward.errors import UserError
from afterward.timestamps import Timestamp
from afterward_simulator.event_stream import DEFAULT_DAYS, DEFAULT_UNTIL, SimulatedHospital, iter_messages
from afterward_simulator.fhir_messages import build_fhir_messages
from afterward_simulator.ground_truth import TrueRisk, iter_true_risks
from afterward_simulator.hl7v2_messages import build_hl7v2_messages
from afterward_simulator.resources import SOURCE, TYPES, ResourceMessage, build_directory_resources
from afterward_simulator.segments import MESSAGE_PREFIX, to_hl7v2_id

type OutputFormat = Literal["fhir", "hl7v2"]

HL7V2_FILE = "messages.hl7"
TRUE_RISK_FILE = "true_risk.csv"
_FILE_NAMES = frozendict({type_: f"{type_}.ndjson" for type_ in TYPES})
_INPUT_SUFFIXES = (".json", ".jsonl", ".ndjson", ".hl7")


def write_export(
    patients: int,
    seed: int,
    output_directory: Path,
    *,
    until: Timestamp = DEFAULT_UNTIL,
    days: int = DEFAULT_DAYS,
    output_format: OutputFormat = "fhir",
) -> int:
    """Write the hospital and `true_risk.csv` to `output_directory`, and return the resource or message count.

    Earlier simulated output, in either format, is replaced only after the new output is complete. Raises
    `UserError` if the directory contains other FHIR or HL7 v2 files.
    """
    hospital = SimulatedHospital(patients, seed, until, days)
    _validate_output_directory(output_directory)
    output_directory.mkdir(parents=True, exist_ok=True)
    temporary_paths = {
        name: output_directory / f"{name}.partial"
        for name in (*_FILE_NAMES.values(), HL7V2_FILE, TRUE_RISK_FILE)
    }
    try:
        record_count = _write_files(hospital, temporary_paths, output_format)
        for name, temporary_path in temporary_paths.items():
            if temporary_path.stat().st_size:
                temporary_path.replace(output_directory / name)
            else:
                (output_directory / name).unlink(missing_ok=True)
    finally:
        for temporary_path in temporary_paths.values():
            temporary_path.unlink(missing_ok=True)
    return record_count


def _write_files(
    hospital: SimulatedHospital, temporary_paths: dict[str, Path], output_format: OutputFormat
) -> int:
    """Write the hospital and its true risks to `temporary_paths`. Return the resource or message count."""
    with ExitStack() as stack:
        files = {
            name: stack.enter_context(path.open("w", encoding="utf-8", newline="", buffering=1 << 18))
            for name, path in temporary_paths.items()
        }
        risk_writer = csv.writer(files[TRUE_RISK_FILE], lineterminator="\n")
        risk_writer.writerow(TrueRisk._fields)
        if output_format == "fhir":
            record_count = _write_latest_versions(build_directory_resources(hospital.since), files)
        else:
            record_count = _write_hl7v2_feed(hospital, files[HL7V2_FILE])
        for trajectory in hospital.iter_trajectories():
            if output_format == "fhir":
                record_count += _write_latest_versions(build_fhir_messages(trajectory, hospital.until), files)
            for risk in iter_true_risks(trajectory, hospital.until):
                ids = (risk.patient, risk.encounter)
                output_ids = ids if output_format == "fhir" else map(to_hl7v2_id, ids)
                risk_writer.writerow((risk.program, *output_ids, f"{risk.probability:.6f}"))
    return record_count


def _write_latest_versions(messages: Iterable[ResourceMessage], files: Mapping[str, TextIO]) -> int:
    """Write the last version of each resource in `messages` to its type's file, and return their count."""
    latest = {message.id: message for message in messages}
    for message in latest.values():
        files[_FILE_NAMES[message.type]].write(f"{message.text}\n")
    return len(latest)


def _write_hl7v2_feed(hospital: SimulatedHospital, file: TextIO) -> int:
    """Write all messages to `file` in time order, with a line feed after each, and return their count."""
    message_count = 0
    for message in iter_messages(hospital, build_hl7v2_messages):
        file.write(f"{message.text}\n")
        message_count += 1
    return message_count


def _validate_output_directory(output_directory: Path) -> None:
    """Raise `UserError` if `output_directory` is a file, or contains input files that are not simulated."""
    if output_directory.exists() and not output_directory.is_dir():
        raise UserError(f"{output_directory} is a file. --out must be a directory.")
    for path in output_directory.rglob("*"):
        is_input_file = path.is_file() and path.name.lower().removesuffix(".gz").endswith(_INPUT_SUFFIXES)
        if is_input_file and not (path.parent == output_directory and _is_simulated(path)):
            raise UserError(
                f"{output_directory} already holds {path.relative_to(output_directory)}, which would "
                "be read together with the simulated patients. --out must be a new or empty directory."
            )


def _is_simulated(path: Path) -> bool:
    """Return whether `path` is an NDJSON or HL7 v2 file that the simulator wrote."""
    with path.open("rb") as file:
        prefix = file.read(400)
    if path.name == HL7V2_FILE:
        return prefix.startswith(MESSAGE_PREFIX.encode())
    return path.name in _FILE_NAMES.values() and SOURCE.encode() in prefix
