import csv
import gzip
import json

import polars as pl
import pytest
from typer.testing import CliRunner

from afterward.errors import UserError
from afterward_cli.main import app
from tests.support.fhir_builders import build_encounter, build_observation, build_patient, write_feed

FEED = (
    build_patient(),
    build_encounter("stay", "03-10 12:00", "03-15 12:00"),
    build_observation("na", 131, "03-11 08:00"),
)


@pytest.fixture
def run_rows(tmp_path):
    """Return a function that runs `afterward rows`, and returns its console output and the table's bytes."""

    def run_command(path, *options, program="general-discharge", output_name="out/rows.csv"):
        arguments = ["rows", program, str(path), "--out", str(tmp_path / output_name), *options]
        printed = CliRunner().invoke(app, arguments, catch_exceptions=False).output
        return printed, (tmp_path / output_name).read_bytes()

    return run_command


def test_csv_and_parquet_hold_the_same_table(run_rows, tmp_path):
    feed = write_feed(tmp_path, *FEED)
    table = pl.read_parquet(run_rows(feed, output_name="rows.parquet")[1])
    assert table.equals(pl.read_csv(run_rows(feed)[1], schema=table.schema))
    assert table.select("patient", "sodium_last", "albumin_last", "albumin_count").row(0) == (
        "p",
        131,
        None,
        0,
    )


def test_a_table_without_rows_has_its_header(run_rows, tmp_path):
    [header] = run_rows(write_feed(tmp_path, *FEED), program="cancer-48h")[1].splitlines()
    assert header.startswith(b"patient,encounter,as_of,label,age")


def test_default_cutoff_is_latest_past_event_time(run_rows, tmp_path):
    printed, _ = run_rows(write_feed(tmp_path, *FEED, build_observation("slip", 140, "2924-03-11T08:00:00Z")))
    assert "2024-03-15T12:00:00Z" in printed


def test_bom_crlf_and_gzip_give_same_table(run_rows, tmp_path):
    clean = write_feed(tmp_path, *FEED)
    windows_text = b"\xef\xbb\xbf" + clean.read_bytes().replace(b"\n", b"\r\n\r\n")
    (tmp_path / "FEED.JSONL.gz").write_bytes(gzip.compress(windows_text))
    assert run_rows(tmp_path / "FEED.JSONL.gz")[1] == run_rows(clean)[1]


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        ("a.ndjson", json.dumps(build_patient()).encode("utf-16"), "not UTF-8"),
        (
            "a.ndjson.gz",
            gzip.compress(json.dumps(build_patient()).encode(), mtime=0)[:-9],
            "not a valid gzip",
        ),
        ("a.ndjson", b"patient,label\n1,0\n", "no usable FHIR"),
        ("a.txt", b"", "does not have a FHIR file extension"),
    ],
)
def test_unusable_input_is_rejected_with_its_cause(run_rows, tmp_path, name, content, expected_message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=expected_message):
        run_rows(tmp_path / name)


def test_csv_escapes_spreadsheet_formulas(run_rows, tmp_path):
    coverage = {
        "resourceType": "Coverage",
        "id": "c",
        "beneficiary": {"reference": "Patient/p"},
        "type": {"text": "=1+1"},
    }
    [row] = csv.DictReader(run_rows(write_feed(tmp_path, *FEED, coverage))[1].decode().splitlines())
    assert row["meta_payer"] == "'=1+1"
