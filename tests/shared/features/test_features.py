import random
import statistics

import pytest

from afterward.features.clinical_scores import compute_meld_3, compute_meld_na
from afterward.features.registry import FEATURES
from tests.support.fhir_builders import (
    ParsedFeed,
    build_condition,
    build_encounter,
    build_observation,
    build_patient,
    build_procedure,
    to_iso_time,
)

STAY = build_encounter("stay", "03-10 12:00", "03-15 12:00")


def build_row(*resources, program="general-discharge"):
    return ParsedFeed(build_patient(), STAY, *resources).build_rows(program)["stay"]


def test_summaries_agree_with_the_standard_library():
    rng = random.Random(3)
    for count in (2, 3, 4, 5):
        values = [rng.randint(120, 150) for _ in range(count)]
        row = build_row(
            *(build_observation(f"r{day}", value, f"03-1{day + 1} 08:00") for day, value in enumerate(values))
        )
        expected = {
            "first": values[0],
            "last": values[-1],
            "mean": statistics.mean(values),
            "median": statistics.median(values),
            "sd": statistics.stdev(values),
            "slope": statistics.linear_regression(range(count), values).slope,
            "abnormal": sum(not 135 <= value <= 145 for value in values),
        }
        assert {name: row[f"sodium_{name}"] for name in expected} == pytest.approx(expected)


def test_results_count_from_the_leading_emergency_visit_and_once_issued():
    row = build_row(
        build_encounter("ed", "03-10 06:00", "03-10 11:00", "EMER"),
        build_observation("before", 121, "03-10 05:59"),
        build_observation("in-ed", 122, "03-10 06:00"),
        build_observation("pending", 123, "03-15 11:00", issued=to_iso_time("03-15 12:01")),
    )
    assert (row["sodium_count"], row["sodium_last"], row.get("sodium_sd"), row["ed_visits_180d"]) == (
        1,
        122,
        None,
        0,
    )


def test_48_hour_row_excludes_later_data():
    cancer = build_condition("c", "C50.9", "01-01 00:00")
    later = [build_condition("m", "C78.7", "03-13 00:00"), build_procedure("x", "367336001", "03-13 09:00")]
    ended = build_encounter("stay", "03-10 12:00", "03-15 12:00", left="snf")
    finished = build_row(
        cancer, *later, build_observation("na", 120, "03-13 08:00"), ended, program="cancer-48h"
    )
    unfinished = ParsedFeed(
        build_patient(), cancer, build_encounter("stay", "03-10 12:00"), until="03-12 12:00"
    ).build_rows("cancer-48h")
    assert finished | {"label": None} == unfinished["stay"]


def test_charlson_counts_only_more_severe_of_pair():
    codes = ["C50.9", "C78.7", "E11.9", "E11.22", "I50.9"]
    assert build_row(*(build_condition(code, code, "01-01 00:00") for code in codes))["charlson"] == 6 + 2 + 1


def test_lace_and_hospital_follow_their_tables():
    row = build_row(
        build_condition("c", "C50.9", "01-01 00:00"),
        build_encounter("ed", "02-01 06:00", "02-01 11:00", "EMER"),
        build_encounter("earlier", "01-05 12:00", "01-07 12:00"),
        build_observation("na", 134, "03-14 08:00"),
        build_observation("hb", 12, "03-14 08:00", "718-7", "g/dL"),
    )
    assert (row["lace"], row["hospital_score"]) == (4 + 3 + 2 + 1, 2 + 1 + 1 + 2)


def test_a_score_that_lacks_an_input_is_missing():
    row = build_row(build_observation("na", 134, "03-14 08:00"))
    assert not {"hospital_score", "mews", "meld_na", "meld_3", "medication_count"} & set(row)


def test_mews_adds_its_five_items():
    vitals = [
        ("8480-6", 80, "mm[Hg]"),
        ("8867-4", 111, "/min"),
        ("9279-1", 20, "/min"),
        ("8310-5", 38.5, "Cel"),
    ]
    alert = {"coding": [{"system": "http://snomed.info/sct", "code": "248234008"}]}
    measured = [build_observation(code, value, "03-14 08:00", code, unit) for code, value, unit in vitals]
    assert (
        build_row(
            *measured, build_observation("avpu", None, "03-14 08:00", "67775-7", valueCodeableConcept=alert)
        )["mews"]
        == 7
    )


def test_meld_follows_its_formulas():
    assert (compute_meld_na(0.5, 0.9, 0.7, 125), compute_meld_3(0.5, 0.9, 0.7, 140, 4, False)) == (6, 6)
    # Expected: MELD 22, then 22 + 1.32 * 7 - 0.033 * 22 * 7 = 26.2; MELD 3.0 comes to 28.2.
    assert (compute_meld_na(3, 1.5, 2, 130), compute_meld_3(3, 1.5, 2, 130, 2.5, True)) == (26, 28)
    assert (compute_meld_na(50, 9, 9, 120), compute_meld_3(50, 9, 9, 120, 1, True)) == (40, 40)


def test_every_value_in_a_row_is_a_declared_feature():
    row = build_row(
        build_condition("c", "C50.9", "01-01 00:00"),
        build_observation("w", 70, "03-11 08:00", "29463-7", "kg"),
    )
    assert set(row) - set(FEATURES) == {"patient", "as_of", "label"}
