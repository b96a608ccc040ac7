"""Contained resources, other people's results, malformed times and oversized fields."""

import json

import pytest
from msgspec import msgpack

from afterward.fhir.parser import FhirParser
from afterward.site_config.schema import Site
from tests.support import fhir_builders
from tests.support.embedded_harness import (
    build_high_risk_discharge,
    open_embedded,
    read_feature_rows,
    read_tasks,
    send_resources,
)
from tests.support.fhir_builders import (
    SNOMED,
    ParsedFeed,
    build_concept,
    build_condition,
    build_deletion,
    build_encounter,
    build_observation,
    build_patient,
    to_iso_time,
)

STAY = build_encounter("stay", "03-10 12:00", "03-15 12:00")
SODIUM = build_observation("na", 131, "03-11 08:00")
LONG_TEXT = "x" * 100_000


def build_row(*resources):
    return ParsedFeed(build_patient(), STAY, *resources).build_rows()["stay"]


def omit_fields(resource, *names):
    return {name: value for name, value in resource.items() if name not in names}


def build_report(*contained, **fields):
    report = {"resourceType": "DiagnosticReport", "id": "report", "status": "final", "contained": contained}
    return report | {"subject": SODIUM["subject"], "effectiveDateTime": to_iso_time("03-11 08:00")} | fields


@pytest.mark.parametrize(
    ("focus", "expected"),
    [
        ({"reference": "Patient/donor"}, 0),
        ({"reference": "RelatedPerson/mother"}, 0),
        ({"display": "fetus"}, 0),
        ({"reference": "Patient/p"}, 1),
        ({"reference": "Condition/tumour"}, 1),
    ],
)
def test_a_result_about_another_person_is_skipped(focus, expected):
    assert build_row(SODIUM, SODIUM | {"focus": [focus]})["sodium_count"] == expected


def test_a_result_without_an_effective_time_is_dated_by_issued():
    assert (
        build_row(omit_fields(SODIUM, "effectiveDateTime") | {"issued": to_iso_time("03-11 09:00")})[
            "sodium_last"
        ]
        == 131
    )


@pytest.mark.parametrize("time", ["2024-03-10-05:00", "2024-03-10+01:00", "2024-03-10Z", "2024031005+01:00"])
def test_a_date_with_an_offset_is_rejected(time):
    [reason] = ParsedFeed(build_observation("na", 131, time), timezone="UTC").rejected
    assert "not a FHIR date or time" in reason


@pytest.mark.parametrize(("text", "expected"), [("131", 131), ("<110 mmol/L", 110), ("haemolysed", None)])
def test_number_in_concept_text_is_parsed(text, expected):
    observation = omit_fields(SODIUM, "valueQuantity") | {"valueCodeableConcept": {"text": text}}
    assert build_row(observation).get("sodium_last") == expected


@pytest.mark.parametrize(
    ("fields", "component_codings", "expected"),
    [
        ({}, [], 1),
        ({"bodySite": build_concept(SNOMED, "368209003")}, [], 1),
        ({"bodySite": build_concept(SNOMED, "81040000")}, [], 0),
        ({"bodySite": build_concept(SNOMED, "78480002")}, [], 0),
        ({"bodySite": {"text": "Pulmonary artery"}}, [], 0),
        ({"bodySite": {"text": "RIGHT ATRIUM"}}, [], 0),
        ({"bodySite": {"text": "Left arm, paediatric cuff"}}, [], 1),
        ({"code": build_concept(SNOMED, "276769008")}, [], 0),
        ({}, [{"system": "http://loinc.org", "code": "8432-7"}], 0),
        ({}, [{"system": "urn:iso:std:iso:11073:10101", "code": "150045"}], 0),
    ],
)
def test_central_pressure_is_not_a_blood_pressure(fields, component_codings, expected):
    component = omit_fields(build_observation("", 70, "03-11 08:00", "8480-6", "mm[Hg]"), "resourceType")
    component["code"]["coding"] += component_codings
    panel = build_observation("bp", None, "03-11 08:00", "85354-9", component=[component]) | fields
    assert build_row(panel)["systolic_bp_count"] == expected


@pytest.mark.parametrize(("central_index", "code"), [(0, "8440-0"), (1, "8385-7")])
def test_one_pulmonary_component_excludes_the_whole_pressure_panel(central_index, code):
    components = [
        omit_fields(build_observation("", value, "03-11 08:00", loinc, "mm[Hg]"), "resourceType")
        for value, loinc in ((70, "8480-6"), (40, "8462-4"))
    ]
    panel = build_observation("bp", None, "03-11 08:00", "85354-9", component=components)
    names = ("systolic_bp_count", "diastolic_bp_count")
    assert [build_row(panel)[name] for name in names] == [1, 1]
    components[central_index]["code"]["coding"].append({"system": "http://loinc.org", "code": code})
    assert [build_row(panel)[name] for name in names] == [0, 0]


def test_contained_result_inherits_subject_and_time_from_its_report():
    assert build_row(build_report(omit_fields(SODIUM, "subject", "effectiveDateTime")))["sodium_last"] == 131


@pytest.mark.parametrize(
    "next_version",
    [
        build_report(),
        build_report(SODIUM, status="entered-in-error"),
        build_deletion("DiagnosticReport/report"),
    ],
)
def test_a_contained_result_is_withdrawn_with_its_report(tmp_path, next_version):
    with open_embedded(tmp_path, *build_high_risk_discharge(), build_report(SODIUM)) as deployment:
        assert read_feature_rows(deployment)["p"]["sodium_count"] == 1
        send_resources(deployment, next_version)
        assert read_feature_rows(deployment)["p"]["sodium_count"] == 0


def test_contained_ids_are_local_and_follow_the_latest_version_of_their_container():
    assert build_row(build_report(SODIUM), build_report(SODIUM, id="other"))["sodium_count"] == 2
    coded = STAY | {
        "contained": [omit_fields(build_condition("c", "I50.9"), "subject")],
        "meta": {"versionId": "2"},
    }
    assert build_row(coded, STAY | {"meta": {"versionId": "1"}})["charlson"] == 1
    assert build_row(STAY | {"meta": {"versionId": "3"}}, coded)["charlson"] == 0


def test_an_encounter_names_its_contained_condition_as_its_reason():
    reason = build_condition("c", "Z51.11", "03-10 12:00")
    assert build_row(STAY | {"contained": [reason], "reasonReference": [{"reference": "#c"}]})["urgent"] == 0


def test_an_unreadable_contained_resource_is_counted_and_its_container_is_kept():
    feed = ParsedFeed(build_patient(), STAY | {"contained": [SODIUM | {"status": "odd"}]})
    assert (list(feed.build_rows()), feed.stats.dropped.total()) == (["stay"], 1)


@pytest.mark.parametrize(
    "resource",
    [
        STAY
        | {"participant": [{"individual": {"reference": f"Practitioner/{LONG_TEXT}", "display": LONG_TEXT}}]},
        STAY | {"hospitalization": {"destination": {"display": "a\0b"}}},
        STAY | {"reasonReference": [{"reference": f"Condition/{index}"} for index in range(9000)]},
        build_patient(name=[{"given": ["x"] * 50_000}], telecom=[{"system": "phone", "value": LONG_TEXT}]),
        build_patient(identifier=[fhir_builders.build_record_number(f"n{index}") for index in range(2000)]),
        SODIUM | {"identifier": [{"value": LONG_TEXT}]},
        SODIUM | {"component": [omit_fields(SODIUM, "resourceType")] * 4000},
        fhir_builders.build_administration("d", "03-11 08:00", medicationCodeableConcept={"text": LONG_TEXT}),
        {
            "resourceType": "Coverage",
            "id": "c",
            "beneficiary": SODIUM["subject"],
            "type": {"text": LONG_TEXT},
        },
    ],
    ids=range(9),
)
def test_text_and_lists_are_bounded_and_counted(resource):
    parser = FhirParser(Site())
    facts = parser.parse(json.dumps(resource).encode())
    assert len(msgpack.encode(facts)) < 50_000
    assert b"\\u0000" not in json.dumps(msgpack.decode(msgpack.encode(facts)), default=str).encode()
    assert parser.stats.repaired.total() >= 1


@pytest.mark.parametrize(
    "resource",
    [
        SODIUM | {"id": LONG_TEXT},
        SODIUM | {"subject": {"reference": f"https://{LONG_TEXT}/Patient/p"}},
        build_deletion(f"Patient/{LONG_TEXT}"),
        {"resourceType": "Linkage", "id": "l", "item": [{"resource": {"reference": "Patient/p"}}] * 501},
    ],
    ids=range(4),
)
def test_an_oversized_id_or_linkage_is_rejected_with_a_short_reason(resource):
    [reason] = ParsedFeed(resource).rejected
    assert len(reason) < 1000


def test_counted_codes_and_units_are_bounded():
    feed = ParsedFeed(
        build_observation("a", 1, "03-11 08:00", LONG_TEXT),
        build_observation("b", 1, "03-11 08:00", unit=LONG_TEXT),
    )
    assert len(repr(feed.stats)) < 3000


def test_oversized_clinician_name_does_not_prevent_the_task(tmp_path):
    *feed, stay = build_high_risk_discharge()
    stay["participant"] = [{"individual": {"display": "x" * 6 * 2**20}}]
    with open_embedded(tmp_path, *feed, stay) as deployment:
        assert [len(repr(task)) < 5000 for task in read_tasks(deployment)] == [True]
