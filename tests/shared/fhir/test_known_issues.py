"""Bugs that were reported in other FHIR projects. Each test's docstring names the issue."""

import pytest

from afterward.ids import derive_id
from afterward.snapshots.builder import build_snapshot
from tests.support.fhir_builders import (
    ParsedFeed,
    build_administration,
    build_bundle,
    build_concept,
    build_condition,
    build_encounter,
    build_observation,
    build_patient,
    parse_time,
)

STAY = build_encounter("stay", "03-10 12:00", "03-15 12:00")
PACLITAXEL = build_concept("http://www.nlm.nih.gov/research/umls/rxnorm", "56946")


def test_long_ids_are_not_truncated_and_derived_ids_are_valid():
    """FirelyTeam/firely-net-sdk#1919"""
    long_id = "e" * 120
    assert list(ParsedFeed(build_patient(), STAY | {"id": long_id}).build_rows()) == [long_id]
    assert len(derive_id("risk", long_id)) <= 64
    assert derive_id("risk", long_id) != derive_id("risk", long_id + "x")


def test_uuid_references_are_resolved_in_their_bundle_and_counted_outside_it():
    """microsoft/fhir-server#1442"""
    stay = STAY | {"subject": {"reference": "urn:uuid:41"}}
    bundled_feed = ParsedFeed(
        build_bundle(
            "transaction", {"resource": stay}, {"fullUrl": "urn:uuid:41", "resource": build_patient()}
        )
    )
    assert bundled_feed.get_column("patient") == {"stay": "p"}
    assert not bundled_feed.stats.repaired
    assert ParsedFeed(build_patient(), stay).stats.repaired.total() == 1


@pytest.mark.parametrize(
    "drug",
    [
        {"medicationCodeableConcept": PACLITAXEL},
        {"medicationReference": {"reference": "Medication/m"}},
        {
            "medicationReference": {"reference": "#inner"},
            "contained": [{"resourceType": "Medication", "id": "inner", "code": PACLITAXEL}],
        },
    ],
)
def test_inline_referenced_and_contained_drugs_are_equivalent(drug):
    """smart-on-fhir/cumulus-etl#240"""
    medication = {"resourceType": "Medication", "id": "m", "code": PACLITAXEL}
    row = ParsedFeed(
        build_patient(), STAY, build_administration("d", "03-11 08:00", **drug), medication
    ).build_rows()["stay"]
    assert (row["recent_chemotherapy"], row["medication_count"]) == (1, 1)


@pytest.mark.parametrize(
    ("comparator", "value"), [("=", 120), ("<>", None), *((s, 120) for s in ("<", "<=", ">", ">="))]
)
def test_comparators_are_exact_unusable_or_bounds(comparator, value):
    """microsoft/FHIR-Converter#504"""
    sodium = build_observation("na", 120, "03-11 08:00")
    sodium["valueQuantity"]["comparator"] = comparator
    feed = ParsedFeed(build_patient(), STAY, sodium)
    assert (feed.get_column("sodium_last"), feed.rejected) == ({"stay": value}, [])


def test_absent_result_does_not_replace_the_last_value():
    """drajer-health/eCRNow#509"""
    absent = build_observation("b", None, "03-12 08:00", dataAbsentReason=build_concept("reasons", "error"))
    row = ParsedFeed(build_patient(), STAY, build_observation("a", 131, "03-11 08:00"), absent).build_rows()[
        "stay"
    ]
    assert (row["sodium_last"], row["sodium_count"]) == (131, 1)


def test_a_year_gives_an_age_and_a_diagnosis_but_no_30_day_window():
    """smart-on-fhir/cumulus-etl#120"""
    feed = ParsedFeed(
        build_patient(born="1950"),
        STAY,
        build_condition("hf", "I50.9", onsetDateTime="2020"),
        build_encounter("back", "2024"),
    )
    assert feed.get_column("age", "heart-failure") == {"stay": 73}
    assert "only a month or a year" in feed.rejected[0]


def test_a_time_without_an_offset_needs_the_sites_zone():
    """chaseastewart/fhir-converter#2"""
    stay = build_encounter("stay", "2024-03-08T12:00:00", "2024-03-11T12:00:00")
    assert "`timezone`" in ParsedFeed(build_patient(), stay).rejected[0]
    feed = ParsedFeed(build_patient(), stay, timezone="America/New_York")
    assert feed.get_column("as_of") == {"stay": parse_time("03-11 16:00")}
    assert feed.get_column("length_of_stay_days")["stay"] == pytest.approx(
        71 / 24
    )  # The clocks went forward.
    assert feed.stats.repaired.total() == 2


@pytest.mark.parametrize("end", [None, "03-10 12:00", "03-09 12:00", "9999-12-31T00:00:00Z"])
def test_finished_encounter_without_a_plausible_end_is_not_a_discharge(end):
    """openemr/openemr#8378"""
    feed = ParsedFeed(build_patient(), build_encounter("stay", "03-10 12:00", end, status="finished"))
    assert feed.build_rows() == {}
    assert [stay.end for stay in feed.charts[0].stays] == [None]


def test_unknown_class_is_counted_and_is_not_a_stay():
    """smart-on-fhir/cumulus-etl#118"""
    feed = ParsedFeed(
        build_patient(), STAY, build_encounter("odd", "03-20 12:00", "03-22 12:00") | {"class": {"code": "?"}}
    )
    assert feed.get_column("label") == {"stay": 0}
    assert feed.stats.unmapped == {("class", None, "?"): 1}


def test_organ_donors_second_stay_is_not_a_readmission():
    """MIT-LCP/mimic-code#1194"""
    fatal = build_encounter("stay", "03-10 12:00", "03-15 12:00", left="exp")
    feed = ParsedFeed(
        build_patient(), fatal, build_encounter("donor", "03-15 13:00", "03-16 02:00"), until="03-20 00:00"
    )
    snapshot = build_snapshot(feed.charts[0], feed.until).snapshot
    assert feed.build_rows() == {}
    assert snapshot.dead
    assert [stay.end for stay in snapshot.stays] == [parse_time("03-15 12:00")]


def test_overlapping_stays_are_merged_and_not_a_readmission():
    """YaronBlinder/MIMIC-III_readmission#2"""
    feed = ParsedFeed(
        build_patient(), STAY, STAY | {"id": "twin"}, build_encounter("ward", "03-14 12:00", "03-17 12:00")
    )
    assert feed.get_column("label") == {"stay": 0}
    assert feed.get_column("length_of_stay_days") == {"stay": 7}
