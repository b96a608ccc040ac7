import json

import pytest
from typer.testing import CliRunner

from afterward.errors import UserError
from afterward_cli.commands.simulate import app
from afterward_simulator.event_stream import iter_events
from afterward_simulator.export import write_export


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def run_simulate(output_directory, *options):
    return CliRunner().invoke(
        app, ["--out", str(output_directory), "--patients", "3", *options], catch_exceptions=False
    )


def test_export_contains_latest_version_of_each_streamed_resource(tmp_path):
    resource_count = write_export(30, 4, tmp_path)
    latest = {json.loads(body)["id"]: body for _, body in iter_events(30, 4)}
    lines = {path.stem: path.read_bytes().splitlines() for path in tmp_path.glob("*.ndjson")}
    assert sorted(line for file_lines in lines.values() for line in file_lines) == sorted(latest.values())
    assert (resource_count, len(lines["Patient"])) == (len(latest), 30)
    assert all(
        json.loads(line)["resourceType"] == name for name, file_lines in lines.items() for line in file_lines
    )


@pytest.mark.parametrize(
    ("previous_format", "output_format"), [("fhir", "fhir"), ("fhir", "hl7v2"), ("hl7v2", "fhir")]
)
def test_previous_simulated_export_is_fully_replaced(tmp_path, previous_format, output_format):
    write_export(10, 1, tmp_path / "reused", output_format=previous_format)
    for name in ("reused", "fresh"):
        run_simulate(tmp_path / name, "--days", "7", "--format", output_format)
    assert read_files(tmp_path / "reused") == read_files(tmp_path / "fresh")


@pytest.mark.parametrize(
    "name", ["Patient.ndjson", "bundle.JSON", "messages.hl7", "part/Encounter.ndjson.gz"]
)
def test_directory_with_another_export_is_rejected_and_unmodified(tmp_path, name):
    existing_file = tmp_path / name
    existing_file.parent.mkdir(exist_ok=True)
    existing_file.write_text('{"resourceType":"Patient","id":"1"}')
    with pytest.raises(UserError, match="already holds"):
        write_export(2, 1, tmp_path)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [existing_file]
    assert existing_file.read_text() == '{"resourceType":"Patient","id":"1"}'


@pytest.mark.parametrize("until", ["2024-03-01", "2024-03-01T00:00:00Z", "2024-03-01 01:00+01:00"])
def test_until_accepts_common_iso_8601_forms(tmp_path, until):
    assert "until 2024-03-01T00:00:00Z" in run_simulate(tmp_path, "--until", until).output


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("--patients", "0"),
        ("--patients", "2000000"),
        ("--days", "0"),
        ("--until", "soon"),
        ("--until", "0001-01-01"),
    ],
)
def test_invalid_option_is_reported_and_nothing_is_written(tmp_path, option, value):
    with pytest.raises(UserError, match=option):
        run_simulate(tmp_path / "out", option, value)
    assert not (tmp_path / "out").exists()
