from itertools import permutations

import pytest

from afterward.batch.export_reader import read_export
from afterward.site_config.schema import Site
from tests.support.fhir_builders import (
    UNTIL,
    ParsedFeed,
    build_condition,
    build_deletion,
    build_encounter,
    build_meta,
    build_observation,
    build_patient,
    to_iso_time,
    write_feed,
)

BASE = (
    build_patient(),
    build_condition("c", "C50.9", "01-01 00:00"),
    build_encounter("stay", "03-10 12:00", "03-15 12:00"),
)


def build_sodium(value, **fields):
    return build_observation("na", value, "03-11 08:00", **fields)


def get_last_sodium(*versions, program="general-discharge"):
    return ParsedFeed(*BASE, *versions).get_column("sodium_last", program)["stay"]


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        (
            {"meta": build_meta("03-11 09:00") | {"versionId": "9"}},
            {"meta": build_meta("03-11 10:00") | {"versionId": "2"}},
        ),
        ({"meta": {"versionId": "9"}}, {"meta": {"versionId": "10"}}),
        ({"issued": to_iso_time("03-11 09:00")}, {"issued": to_iso_time("03-11 10:00")}),
        ({"status": "preliminary"}, {"status": "final"}),
        ({"status": "final"}, {"status": "corrected"}),
    ],
)
def test_the_latest_version_wins_in_any_order(older, newer):
    assert {
        get_last_sodium(*order)
        for order in permutations([build_sodium(120, **older), build_sodium(140, **newer)])
    } == {140}


def test_the_last_arrival_wins_even_if_it_equals_an_earlier_version():
    assert get_last_sodium(build_sodium(120), build_sodium(140)) == 140
    assert get_last_sodium(build_sodium(120), build_sodium(140), build_sodium(120)) == 120


def test_a_correction_is_known_from_its_first_version():
    first, corrected = (
        build_sodium(120, issued=to_iso_time("03-11 09:00")),
        build_sodium(140, issued=to_iso_time("03-14 09:00")),
    )
    assert get_last_sodium(corrected, program="cancer-48h") is None
    assert get_last_sodium(corrected, first, program="cancer-48h") == 140


def test_deletion_overrides_only_older_versions_unless_undated():
    version = build_sodium(120, meta=build_meta("03-12 00:00"))
    assert get_last_sodium(build_deletion("Observation/na"), version) is None
    assert get_last_sodium(build_deletion("Observation/na", "03-13 00:00"), version) is None
    assert get_last_sodium(version, build_deletion("Observation/na", "03-11 12:00")) == 120


def test_a_result_resent_under_a_new_id_counts_once():
    number = {"identifier": [{"value": "order-7"}]}
    duplicates = build_sodium(120, **number), build_sodium(140, status="corrected", **number) | {"id": "new"}
    row = ParsedFeed(*BASE, *duplicates).build_rows()["stay"]
    assert (row["sodium_count"], row["sodium_last"]) == (1, 140)


def test_undone_discharge_has_no_prediction_point():
    finished = build_encounter("stay", "03-10 12:00", "03-15 12:00", meta=build_meta("03-15 12:00"))
    assert (
        ParsedFeed(
            build_patient(), build_encounter("stay", "03-10 12:00", meta=build_meta("03-15 13:00")), finished
        ).build_rows()
        == {}
    )


@pytest.mark.parametrize(("dates_shifted", "expected", "ignored_count"), [(False, 140, 1), (True, 120, 0)])
def test_in_files_a_last_updated_after_the_clock_is_ignored(tmp_path, dates_shifted, expected, ignored_count):
    versions = (
        build_sodium(120, meta=build_meta("2190-01-01T00:00:00Z")),
        build_sodium(140, meta=build_meta("03-11 09:00")),
    )
    export = read_export([write_feed(tmp_path, *BASE, *versions)], Site(dates_shifted=dates_shifted), UNTIL)
    [chart] = export.iter_charts()
    assert (chart.results["sodium"][0].value, export.stats.dropped.total()) == (expected, ignored_count)
