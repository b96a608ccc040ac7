"""Which Conditions count at a discharge, and the scores that depend on them."""

import pytest

from afterward.features.definitions import find_changed_features, get_definition_versions
from tests.support.fhir_builders import (
    ParsedFeed,
    build_concept,
    build_condition,
    build_encounter,
    build_observation,
    build_patient,
    build_procedure,
    to_iso_time,
)

STAY = build_encounter("stay", "06-10 12:00", "06-13 12:00", priority="EL")
ICD9, ICD10 = "http://hl7.org/fhir/sid/icd-9-cm", "http://hl7.org/fhir/sid/icd-10"


def get_row(*resources, **site):
    return ParsedFeed(build_patient(born="1950-06-20"), STAY, *resources, **site).build_rows()["stay"]


def build_age(value, code="a"):
    return {"value": value, "code": code}


@pytest.mark.parametrize(
    ("abatement", "expected"),
    [
        ({}, 1),
        ({"abatementDateTime": "2024-06-01"}, 0),
        ({"abatementDateTime": "2024-06-14"}, 1),
        ({"abatementPeriod": {"start": "2023", "end": "2024-05"}}, 0),
        ({"abatementAge": build_age(72)}, 0),
        ({"abatementAge": build_age(73)}, 1),  # until the 74th birthday, a week after discharge
        ({"abatementAge": build_age(880, "mo")}, 0),
        ({"abatementRange": {"low": build_age(70), "high": build_age(72)}}, 0),
        ({"abatementRange": {"low": build_age(70), "high": build_age(75)}}, 1),
    ],
)
def test_a_chronic_condition_counts_until_its_abatement(abatement, expected):
    assert get_row(build_condition("c", "J44.9", "2019-01-01", **abatement))["copd"] == expected


@pytest.mark.parametrize("age", [build_age(1e300), build_age(-4), build_age("old"), build_age(60, "kg")])
def test_an_unusable_abatement_age_is_ignored_and_counted(age):
    feed = ParsedFeed(build_patient(), STAY, build_condition("c", "J44.9", "2019-01-01", abatementAge=age))
    assert (feed.get_column("copd"), feed.stats.dropped.total()) == ({"stay": 1}, 1)


def test_infarction_and_stroke_count_after_abatement():
    resolved = [
        build_condition(code, code, "2010", abatementDateTime="2011") for code in ("I21.4", "I63.9", "K25.9")
    ]
    assert get_row(*resolved)["charlson"] == 2


def test_one_resolved_condition_does_not_end_another_of_its_group():
    asthma = build_condition("a", "J45.909", "2019")
    assert get_row(asthma, build_condition("b", "J40", "2020", abatementDateTime="2021"))["charlson"] == 1


@pytest.mark.parametrize(("recorded", "expected"), [("03-15 11:00", 0), ("03-15 13:00", 1)])
@pytest.mark.parametrize(("code", "flag"), [("J18.9", "pneumonia"), ("N17.9", "acute_kidney_injury")])
def test_an_acute_illness_expires_after_90_days(code, flag, recorded, expected):
    assert get_row(build_condition("c", code, recorded))[flag] == expected


@pytest.mark.parametrize(("asserted", "expected"), [("2022-02-02", 1), ("2024-07-01", 0)])
def test_asserted_date_precedes_onset(asserted, expected):
    url = "http://hl7.org/fhir/StructureDefinition/condition-assertedDate"
    extension = [{"url": url, "valueDateTime": asserted}]
    condition = build_condition(
        "c", "J44.9", extension=extension, onsetDateTime="2024-06-30" if expected else "2020"
    )
    assert get_row(condition)["copd"] == expected


def test_an_onset_age_dates_a_condition():
    assert get_row(build_condition("c", "J44.9", onsetAge=build_age(60)))["copd"] == 1


@pytest.mark.parametrize(
    ("first_code", "last_code", "expected"), [("J44.9", "J44.9", 1), ("I10", "J44.9", 0), ("J44.9", "I10", 0)]
)
def test_a_code_is_known_from_the_earliest_version_that_had_it(first_code, last_code, expected):
    first = build_condition("c", first_code, "06-11 08:00", meta={"versionId": "1"})
    last = build_condition("c", last_code, "07-01 08:00", meta={"versionId": "2"})
    assert get_row(last, first)["copd"] == expected


@pytest.mark.parametrize(
    ("system", "code", "expected"),
    [
        (ICD10, "E10.2† N08.3*", 2),
        (ICD10, "G20+F02.3*", 1),
        (ICD10, "E10.2†/N08.3*", 2),
        (ICD10, "J44.9, I50.9;N18.4", 4),
        (ICD10, "I50.9 G", 1),
        (ICD10, "C50.4 G L", 2),
        (ICD10, "C34.9 A", 0),
        (ICD10, "C34.1 V R", 0),
        (ICD10, "DJ449", 1),
        (ICD10, "D50.9", 0),
        ("urn:oid:1.2.208.176.2.4.12", "DC189", 2),
        (ICD9, "41.01", 0),
        (ICD9, "410.1", 1),
        (ICD9, "93.0", 1),
        (ICD9, "42", 6),
    ],
)
def test_national_and_malformed_icd_codes_are_mapped(system, code, expected):
    assert (
        get_row(build_condition("c", "", "01-01 00:00") | {"code": build_concept(system, code)})["charlson"]
        == expected
    )


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        ("I25.2", 1), ("I73.9", 1), ("I69.30", 1), ("E11.9", 1), ("I50.22", 2), ("J44.9", 2), ("K74.60", 2),
        ("N18.4", 2), ("E11.9 E11.40", 2), ("C50.911", 2), ("F03.90", 3), ("M05.9", 3), ("K76.6", 5),
        ("B20", 5), ("C78.7", 5), ("K25.9 G81.90", 0), ("E11.9 J44.9", 3), ("I50.22 J44.9", 5),
    ],
)  # fmt: skip
def test_lace_has_its_own_comorbidity_weights(codes, expected):
    conditions = [build_condition(code, code, "01-01 00:00") for code in codes.split()]
    assert get_row(*conditions)["lace"] == 3 + expected


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [
        ("06-11 08:00", "06-11 12:00", 15),
        ("06-11 08:00", "06-12 08:00", 28),
        ("06-11 08:00", None, 28),
        ("06-12 13:00", None, 15),
        ("06-12 13:00", "06-15 13:00", 15),
        ("05-20 08:00", "05-25 08:00", 15),
    ],
)
def test_24_hours_of_continuous_dialysis_cap_creatinine(start, end, expected):
    results = [
        build_observation("bilirubin", 3, "06-13 06:00", "1975-2", "mg/dL"),
        build_observation("inr", 1.5, "06-13 06:00", "6301-6", "1"),
        build_observation("creatinine", 1, "06-13 06:00", "2160-0", "mg/dL"),
        build_observation("sodium", 138, "06-13 06:00"),
    ]
    dialysis = build_procedure("d", "714749008", start, status="completed" if end else "in-progress")
    dialysis["performedPeriod"] = {
        "start": dialysis.pop("performedDateTime"),
        "end": end and to_iso_time(end),
    }
    assert get_row(dialysis, *results)["meld_na"] == expected


def test_crp_in_nanomoles_is_converted():
    assert get_row(build_observation("crp", 200, "06-11 06:00", "76485-2", "nmol/L"))[
        "crp_last"
    ] == pytest.approx(21)


def test_undated_reason_decides_label_while_readmission_is_open():
    reason = build_condition("c", "Z51.11", encounter={"reference": "Encounter/return"})
    readmission = build_encounter("return", "07-10 12:00", reasonReference=[{"reference": "Condition/c"}])
    assert ParsedFeed(build_patient(), STAY, readmission, reason, until="07-15 00:00").get_column(
        "label"
    ) == {"stay": 0}


def test_a_model_without_definition_versions_is_outdated_only_for_changed_features():
    names = ["age", "sodium_min", "lace", "sepsis", "urgent"]
    assert find_changed_features({}, names) == ["lace", "sepsis", "urgent"]
    assert find_changed_features(get_definition_versions(names), names) == []
