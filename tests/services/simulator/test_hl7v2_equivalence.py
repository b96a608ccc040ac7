"""One simulated hospital gives the same rows and Tasks as HL7 v2 and as FHIR."""

import json
import re
from collections import Counter

import polars as pl
import pytest

from afterward.batch.export_reader import read_export
from afterward.batch.training_table import build_training_table
from afterward.programs import PROGRAMS
from afterward.site_config.schema import Site
from afterward.timestamps import to_iso
from afterward_simulator.event_stream import DEFAULT_UNTIL, iter_events, iter_hl7v2_events
from afterward_simulator.export import HL7V2_FILE, TRUE_RISK_FILE, write_export
from afterward_simulator.resources import SOURCE
from tests.support.final_state import RESOURCE_TYPES
from tests.support.simulated_feed import run_cli

PATIENT_COUNT, SEED, DAYS = 24, 3, 240
UNTIL = to_iso(DEFAULT_UNTIL)
DERIVED_ID = re.compile(r"-[0-9a-f]{24}")
# The simulated values that ADT, BAR, ORU and SIU messages cannot carry: prescriptions and a therapy's intent.
FHIR_ONLY_COLUMNS = {
    "medication_count",
    "palliative_intent",
    "recent_anticoagulant",
    "recent_beta_blocker",
    "recent_corticosteroid",
    "recent_diuretic",
    "recent_encephalopathy_drug",
    "recent_endocrine_therapy",
    "recent_insulin",
    "recent_opioid",
    "recent_raas_inhibitor",
}


def to_fhir_ids(text):
    return re.sub(r"SIM-(SIM[-\dE]+)", lambda match: match[1].lower(), text)


@pytest.fixture(scope="module")
def directories(tmp_path_factory):
    """The hospital's directory by format. The FHIR feed has every version, as the v2 feed does."""
    fhir_directory, hl7v2_directory = tmp_path_factory.mktemp("fhir"), tmp_path_factory.mktemp("hl7v2")
    documents = [document for _, document in iter_events(PATIENT_COUNT, SEED, days=DAYS)]
    (fhir_directory / "feed.ndjson").write_bytes(b"\n".join(documents))
    write_export(PATIENT_COUNT, SEED, hl7v2_directory, days=DAYS, output_format="hl7v2")
    return {"fhir": fhir_directory, "hl7v2": hl7v2_directory}


def test_feed_has_every_message_type_in_time_order(directories):
    events = list(iter_hl7v2_events(PATIENT_COUNT, SEED, days=DAYS))
    assert (directories["hl7v2"] / HL7V2_FILE).read_bytes() == b"".join(body + b"\n" for _, body in events)
    headers = [body.decode().split("|", 12) for _, body in events]
    assert [header[6] for header in headers] == sorted(header[6] for header in headers)
    assert max(Counter(header[9] for header in headers).values()) == 1
    assert {header[8][:7] for header in headers} == {
        *(f"ADT^{event}" for event in ("A01", "A02", "A03", "A04", "A08", "A28", "A31")),
        *("BAR^P05", "ORU^R01", "SIU^S12"),
    }


def test_true_risks_differ_only_in_ids(directories, tmp_path):
    write_export(PATIENT_COUNT, SEED, tmp_path, days=DAYS)
    hl7v2_risks = (directories["hl7v2"] / TRUE_RISK_FILE).read_text()
    assert "SIM-SIM3-" in hl7v2_risks
    assert to_fhir_ids(hl7v2_risks) == (tmp_path / TRUE_RISK_FILE).read_text()


def test_rows_differ_only_in_ids_and_fhir_only_columns(directories):
    fhir_export, hl7v2_export = (read_export([path], Site(), UNTIL) for path in directories.values())
    assert not hl7v2_export.rejected
    differing_columns = set()
    for program in PROGRAMS.values():
        expected = build_training_table(fhir_export, program).sort("encounter")
        actual = build_training_table(hl7v2_export, program)
        ids = pl.col("patient", "encounter").str.strip_prefix("SIM-").str.to_lowercase()
        actual = actual.with_columns(ids).sort("encounter")
        assert len(actual) == len(expected) > 0, program.name
        assert set(actual["meta_htest"]) == {1}
        differing_columns |= {name for name in expected.columns if not expected[name].equals(actual[name])}
    assert differing_columns == FHIR_ONLY_COLUMNS


def test_replay_differs_only_in_ids(directories, tmp_path):
    resources = {}
    for name, directory in directories.items():
        run_cli("replay", directory, "--out", tmp_path / name, "--until", UNTIL)
        text = "".join(
            (tmp_path / name / f"{resource_type}.ndjson").read_text() for resource_type in RESOURCE_TYPES
        )
        resources[name] = sorted(DERIVED_ID.sub("ID", to_fhir_ids(text)).splitlines())
    assert sum('"resourceType":"Task"' in resource for resource in resources["fhir"]) >= 5
    assert list(map(json.loads, resources["hl7v2"])) == list(map(json.loads, resources["fhir"]))


def test_both_feeds_together_count_nothing_twice(directories, tmp_path):
    # Encounters meet the v2 visits by visit number, which the simulator's FHIR output does not have.
    numbered_feed = re.sub(
        r'"resourceType":"Encounter","id":"([^"]+)",',
        lambda match: f'{match[0]}"identifier":[{{"system":"urn:visit","value":"{match[1].upper()}"}}],',
        (directories["fhir"] / "feed.ndjson").read_text(),
    )
    (tmp_path / "feed.ndjson").write_text(numbered_feed)
    site = Site(hl7v2={"identifier_systems": {"SIM": f"{SOURCE}:mrn", "SIM^VN": "urn:visit"}})
    expected, actual = (
        build_training_table(read_export(paths, site, UNTIL), PROGRAMS["general-discharge"])
        .drop("patient", "encounter")
        .sort("as_of")
        for paths in ([tmp_path], [tmp_path, directories["hl7v2"]])
    )
    assert expected["ed_visits_180d"].sum() > 0
    assert {name for name in expected.columns if not expected[name].equals(actual[name])} == set()
