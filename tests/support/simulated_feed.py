"""Simulated feeds, and the results of `afterward replay` on them."""

import json

from typer.testing import CliRunner

from afterward.bus.base import Message
from afterward.timestamps import to_iso
from afterward_cli.main import app
from afterward_simulator.event_stream import DEFAULT_UNTIL, iter_events
from tests.support.final_state import read_replay_state

NOW = DEFAULT_UNTIL


def run_cli(*arguments, env=None):
    """Run a CLI command in this process and return its standard output. Exceptions propagate."""
    result = CliRunner().invoke(app, list(map(str, arguments)), env=env, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def simulate_documents(patients, seed, days=60):
    """Return the FHIR documents of simulated patients, whose ids are unique to `seed`."""
    return [document for _, document in iter_events(patients, seed, days=days)]


def to_messages(documents):
    return [Message(None, document) for document in documents]


def replay_documents(documents, directory, models=None, now=NOW, options=()):
    """Run `afterward replay` on `documents` in `directory`, and return its final state at `now`."""
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "feed.ndjson").write_bytes(b"\n".join(documents))
    options = [*options, "--models", models] if models else options
    run_cli("replay", directory / "feed.ndjson", "--out", directory / "out", "--until", to_iso(now), *options)
    return read_replay_state(directory / "out", now)


def build_next_version(document, **changes):
    """Return the resource `document` with `changes` applied and its version id incremented."""
    resource = json.loads(document) | changes
    resource["meta"] |= {"versionId": str(int(resource["meta"]["versionId"]) + 1)}
    return json.dumps(resource).encode()


def find_patient_document(documents, patient):
    return next(document for document in documents if f'"Patient","id":"{patient}"'.encode() in document)


def collect_identifiers(documents):
    """Return the ids, names, record numbers, telephone numbers and birth dates in `documents`."""
    identifiers = set()
    for patient in (json.loads(document) for document in documents if b'"birthDate"' in document):
        identifiers |= {patient["id"], patient["birthDate"], patient["name"][0]["family"]}
        identifiers |= {element["value"] for element in patient["identifier"] + patient.get("telecom", [])}
    return identifiers
