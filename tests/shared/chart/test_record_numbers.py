"""Placeholders, conflicts and shared identifiers."""

import json

import pytest
from msgspec import msgpack
from msgspec.structs import astuple

from afterward.batch.export_reader import read_export
from afterward.bus.base import FEATURE_ROWS
from afterward.chart.builder import build_charts
from afterward.chart.storage_keys import make_identifier_key, make_record_number_key
from afterward.fhir.parser import FhirParser
from afterward.runtime import metrics
from afterward.site_config.schema import Site
from afterward.state_store.write_batch import deserialize_fact
from afterward_cli.profiling.report import format_check_report
from tests.support.embedded_harness import (
    build_high_risk_discharge,
    open_embedded,
    read_feature_rows,
    read_tasks,
    send_resources,
)
from tests.support.fhir_builders import (
    MRN,
    UNTIL,
    ParsedFeed,
    build_deletion,
    build_observation,
    build_patient,
    build_record_number,
    parse_time,
    write_feed,
)

FORMAT_1_PERSON_FIELD_COUNT = 21


def make_patient(id, number="4711", family=None, gender=None, **fields):
    names = [{"family": family_name, "given": ["Kim"]} for family_name in family.split("/")] if family else []
    return build_patient(id, identifier=[build_record_number(number)], name=names, gender=gender) | fields


def group_ids(charts):
    return sorted("".join(sorted((chart.patient, *chart.merged))) for chart in charts)


@pytest.mark.parametrize(
    "number", ["TEMP", " unknown", "N/A", "000-00-0000", "0", "?", "99999999", "notfall-1"]
)
def test_placeholder_number_joins_no_patients_and_is_dropped(number):
    patients = make_patient("a", number), make_patient("b", number)
    feed = ParsedFeed(*patients, placeholder_record_numbers=["NOTFALL 1"])
    assert [(chart.patient, chart.person.record_number) for chart in feed.charts] == [
        ("a", None),
        ("b", None),
    ]
    assert feed.stats.dropped.total() == 2


@pytest.mark.parametrize(
    ("traits", "expected"),
    [
        ([("Roe", "female"), ("Poe", "female")], ["a", "b"]),
        ([("Roe", "female"), ("Roe", "male")], ["a", "b"]),
        ([("O'Núñez", "female"), ("ONUNEZ", None)], ["ab"]),
        ([("Müller", None), ("MUELLER", None)], ["ab"]),
        ([("Mu\u0308ller", None), ("MUELLER", None)], ["ab"]),
        ([("Müller", None), ("MULLER", None)], ["ab"]),
        ([("Møller", None), ("MOLLER", None)], ["ab"]),
        ([("Wałęsa", None), ("WALESA", None)], ["ab"]),
        ([("Müller", None), ("Möller", None)], ["a", "b"]),
        ([("Roe", "female"), ("Poe/Roe", "female"), (None, "unknown")], ["abc"]),
        ([(None, None), ("Roe", "female"), ("Poe", "female"), ("Roe", None)], ["a", "bd", "c"]),
        ([("Roe", None), ("Roe", "male"), ("Roe", "female")], ["a", "b", "c"]),
    ],
)
def test_a_conflicting_family_name_or_sex_keeps_patients_apart_in_any_order(traits, expected):
    patients = [
        make_patient(id, "4711", *patient_traits) for id, patient_traits in zip("abcd", traits, strict=False)
    ]
    assert (
        group_ids(ParsedFeed(*patients).charts)
        == group_ids(ParsedFeed(*reversed(patients)).charts)
        == expected
    )


def test_a_copy_with_two_numbers_does_not_join_conflicting_patients():
    both = make_patient("b", identifier=[build_record_number("1"), build_record_number("2")])
    feed = ParsedFeed(make_patient("a", "1", "Roe"), both, make_patient("c", "2", "Poe"))
    assert group_ids(feed.charts) == ["ab", "c"]


def test_a_copy_without_a_name_does_not_erase_it():
    [chart] = ParsedFeed(make_patient("a", family="Roe", gender="male"), make_patient("b")).charts
    assert (chart.person.name, chart.person.sex) == ("Kim Roe", "male")


@pytest.mark.parametrize(
    ("number", "families", "expected"),
    [("TEMP", "Roe Roe", ["a", "b"]), ("4711", "Roe Poe", ["a", "b"]), ("4711", "Roe Roe", ["ab"])],
)
def test_format_1_facts_keep_no_wrong_join(number, families, expected):
    facts = []
    for id, family in zip("ab", families.split(), strict=True):
        [person] = FhirParser(Site()).parse(json.dumps(make_patient(id, family=family)).encode())
        person.record_number, person.identifiers = number, (make_identifier_key(MRN, number),)
        person.records = (make_record_number_key(MRN, number, str((person.born, person.born))),)
        facts.append(deserialize_fact(msgpack.encode([1, *astuple(person)[:FORMAT_1_PERSON_FIELD_COUNT]])))
    assert group_ids(build_charts(facts, Site(), parse_time(UNTIL))) == expected


def test_check_counts_joins_conflicts_and_placeholders(tmp_path):
    patients = [make_patient(id, "1") for id in "abc"] + [make_patient("t", "TEMP")]
    patients += [make_patient("x", "2", "Roe"), make_patient("y", "2", "Poe")]
    text = format_check_report(read_export([write_feed(tmp_path, *patients)], Site(), UNTIL))
    assert "Repaired\n         2  Patients joined" in text
    assert "2  Patients kept apart" in text
    assert "1  patient identifiers that are placeholders" in text


def test_each_patient_with_a_placeholder_gets_a_task_and_only_their_own_death_cancels_it(tmp_path):
    counters = [metrics.UNMAPPED_INPUT.labels("placeholder"), metrics.RECORD_MATCHES.labels("joined")]
    counts_before = [counter._value.get() for counter in counters]
    fields = {"born": "1900-01-01", "identifier": [build_record_number("TEMP")]}
    feed = [
        resource
        for id in "abc"
        for resource in build_high_risk_discharge(id, name=[{"family": id}], **fields)
    ]
    with open_embedded(tmp_path, *feed, make_patient("x"), make_patient("y")) as deployment:
        send_resources(deployment, build_patient("c", deceasedBoolean=True, **fields))
        assert [task.patient for task in read_tasks(deployment) if task.is_open] == ["a", "b"]
    assert [
        counter._value.get() - before for counter, before in zip(counters, counts_before, strict=True)
    ] == [4, 1]


def build_result_by_identifier(deployment, value):
    return build_observation(
        "na", 125, "03-14 08:00", subject={"identifier": {"system": deployment, "value": value}}
    )


def test_an_update_evaluates_one_of_many_patients_who_share_an_identifier(tmp_path):
    shared = {"identifier": [{"system": "urn:test:insurer", "value": "77"}]}
    patients = [build_patient(f"p{index}", **shared) for index in range(100)]
    with open_embedded(
        tmp_path,
        *patients,
        *build_high_risk_discharge(**shared),
        build_result_by_identifier("urn:test:insurer", "77"),
    ) as deployment:
        end_before = deployment.bus.get_end_offsets(FEATURE_ROWS)[0]
        send_resources(deployment, build_patient(gender="male", **shared))
        assert deployment.bus.get_end_offsets(FEATURE_ROWS)[0] - end_before == 1
        assert read_feature_rows(deployment)["p"]["sodium_count"] == 0
    export = read_export(
        [write_feed(tmp_path, *patients, build_result_by_identifier("urn:test:insurer", "77"))], Site()
    )
    assert [chart.results for chart in export.iter_charts()] == [{}] * 100
    assert export.unlinked.total() == 1


def test_many_copies_of_one_patient_still_own_their_identifier(tmp_path):
    duplicates = [make_patient(f"copy{index}") for index in range(50)]
    feed = [*build_high_risk_discharge(identifier=[build_record_number("4711")]), *duplicates]
    with open_embedded(tmp_path, *feed) as deployment:
        send_resources(deployment, build_result_by_identifier(MRN, "4711"))
        assert read_feature_rows(deployment)["p"]["sodium_count"] == 1
        send_resources(deployment, build_deletion("Observation/na"))
        assert read_feature_rows(deployment)["p"]["sodium_count"] == 0
    [chart] = read_export(
        [write_feed(tmp_path, *feed, build_result_by_identifier(MRN, "4711"))], Site()
    ).iter_charts()
    assert list(chart.results) == ["sodium"]
