"""Rows of a patient whom an HL7 v2 feed and a FHIR source describe without shared visit numbers."""

import json

import pytest

from afterward.batch.export_reader import read_export
from afterward.batch.training_table import build_training_table
from afterward.programs import PROGRAMS
from afterward.site_config.schema import Site
from tests.support.fhir_builders import (
    MRN,
    build_administration,
    build_concept,
    build_encounter,
    build_patient,
    build_procedure,
    build_record_number,
    to_iso_time,
)
from tests.support.hl7v2_builders import build_adt, build_high_risk_stay, build_segment, format_time

PATIENT = build_patient(identifier=[build_record_number("42")])
PARACENTESIS, DIALYSIS = "49083", "90935"


@pytest.fixture
def read_row(tmp_path):
    def read_discharge_row(messages, resources):
        (tmp_path / "feed.hl7").write_bytes(b"\n".join([*build_high_risk_stay(), *messages]))
        if resources:
            (tmp_path / "feed.ndjson").write_text("\n".join(map(json.dumps, resources)))
        site = Site(hl7v2={"identifier_systems": {"GH": MRN}})
        export = read_export([tmp_path], site, to_iso_time("04-30 00:00"))
        (row,) = build_training_table(export, PROGRAMS["general-discharge"]).to_dicts()
        return row

    return read_discharge_row


def build_pr1_update(*procedures):
    segments = (build_segment("PR1", f3=f"{code}^^C4", f5=format_time(time)) for code, time in procedures)
    return build_adt("A08", "03-10 08:00", *segments, f19="V42^^^GH^VN")


@pytest.mark.parametrize(
    ("hl7v2_periods", "fhir_periods", "expected_count"),
    [
        ([("02-01 08:00", "02-01 12:00")], [("02-01 08:10", "02-01 12:30")], 1),
        ([("02-01 08:00", None)], [("02-01 08:10", "02-01 12:30")], 1),
        ([("02-01 08:00", "02-01 12:00")], [("02-01 08:00", "02-01 08:00")], 1),
        ([("02-01 08:00", "02-01 12:00")], [("02-01 12:00", "02-01 18:00")], 2),
        ([("02-01 08:00", None)], [("02-10 08:00", "02-10 12:00")], 2),
        ([("02-01 08:00", None)], [("02-01 08:00", "02-01 12:00"), ("02-01 20:00", "02-01 23:00")], 2),
        ([], [("02-01 08:00", "02-01 12:00"), ("02-01 09:00", "02-01 13:00")], 2),
        ([("02-01 08:00", "02-01 12:00"), ("02-01 09:00", "02-01 13:00")], [], 2),
        # Only the v2 visit ends within 6 hours of the admission that it led to.
        ([("02-29 20:00", "03-01 07:00")], [("02-29 20:00", "02-29 23:00")], 0),
    ],
)
def test_overlapping_ed_visits_of_different_feeds_count_once(
    read_row, hl7v2_periods, fhir_periods, expected_count
):
    messages = [
        build_adt("A03" if end else "A04", end or start, f2="E", f19=f"E{index}", start=start, end=end)
        for index, (start, end) in enumerate(hl7v2_periods)
    ]
    encounters = [build_encounter(f"e{index}", *period, "EMER") for index, period in enumerate(fhir_periods)]
    row = read_row(messages, [PATIENT, *encounters])
    assert (row["ed_visits_180d"], row["lace"]) == (expected_count, 15 + expected_count)


@pytest.mark.parametrize(
    ("hl7v2_procedures", "expected_count"),
    [
        ([(PARACENTESIS, "03-05 09:00")], 1),
        ([(PARACENTESIS, "03-05 09:30")], 1),
        ([(PARACENTESIS, "03-06 09:00")], 2),
        ([(DIALYSIS, "03-05 09:00")], 2),
        ([(PARACENTESIS, "03-05 09:00"), (PARACENTESIS, "03-05 18:00")], 2),
    ],
)
def test_procedure_in_both_feeds_counts_once(read_row, hl7v2_procedures, expected_count):
    code = build_concept("http://www.ama-assn.org/go/cpt", PARACENTESIS)
    procedure = build_procedure("x", "", "03-05 09:00", code=code)
    row = read_row([build_pr1_update(*hl7v2_procedures)], [PATIENT, procedure])
    assert (row["procedure_count"], row["recent_paracentesis"]) == (expected_count, 1)


def test_drug_features_are_missing_without_a_fhir_source(read_row):
    row = read_row([build_pr1_update((PARACENTESIS, "03-05 09:00"))], [])
    assert (row["medication_count"], row["recent_diuretic"], row["recent_opioid"]) == (None, None, None)
    assert (row["recent_paracentesis"], row["recent_chemotherapy"], row["recent_dialysis"]) == (1, 0, 0)


def test_drug_features_are_known_with_a_fhir_source(read_row):
    assert read_row([], [PATIENT])["recent_diuretic"] == 0
    furosemide = build_concept("http://www.whocc.no/atc", "C03CA01")
    dose = build_administration("m", "03-05 09:00", medicationCodeableConcept=furosemide)
    row = read_row([], [PATIENT, dose])
    assert (row["medication_count"], row["recent_diuretic"], row["recent_opioid"]) == (1, 1, 0)
