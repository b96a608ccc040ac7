import pytest

from tests.support.fhir_builders import (
    SNOMED,
    ParsedFeed,
    build_concept,
    build_condition,
    build_encounter,
    build_patient,
    build_procedure,
    to_iso_time,
)

INDEX = build_encounter("index", "03-10 12:00", "03-15 12:00")
CHEMOTHERAPY = build_procedure("chemo", "367336001", "03-21 09:00")


@pytest.mark.parametrize(
    ("disposition", "next_start", "labels"),
    [
        ("home", "03-15 18:00", {"index": 0}),
        ("home", "03-15 18:01", {"index": 1, "next": 0}),
        ("other-hcf", "03-16 12:00", {"index": 0}),
        ("other-hcf", "03-16 12:01", {"next": 0}),
        ("aadvice", "03-16 12:00", {"index": 1, "next": 0}),
    ],
)
def test_visits_join_within_six_hours_or_a_day_after_a_transfer(disposition, next_start, labels):
    index = build_encounter("index", "03-10 12:00", "03-15 12:00", left=disposition)
    assert (
        ParsedFeed(build_patient(), index, build_encounter("next", next_start, "03-20 12:00")).get_column(
            "label"
        )
        == labels
    )


def test_a_part_that_overruns_its_parent_does_not_extend_the_stay():
    icu = build_encounter(
        "icu", "03-10 11:00", "03-15 20:00", "ACUTE", partOf={"reference": "Encounter/index"}
    )
    assert ParsedFeed(build_patient(), icu, INDEX).get_column("length_of_stay_days") == {"index": 5}


def test_observation_is_a_stay_only_where_the_site_says_so():
    feed = (build_patient(), INDEX, build_encounter("watched", "03-20 12:00", "03-21 12:00", "OBSENC"))
    assert ParsedFeed(*feed).get_column("label") == {"index": 0}
    assert ParsedFeed(*feed, observation_is_stay=True).get_column("label") == {"index": 1, "watched": 0}


@pytest.mark.parametrize(("start", "days"), [("03-10 18:00", {"lost": 12}), ("03-20 12:00", {"next": 2})])
def test_discharge_home_ends_stay_despite_earlier_open_visit(start, days):
    feed = ParsedFeed(
        build_patient(),
        build_encounter("lost", "03-10 12:00"),
        build_encounter("next", start, "03-22 12:00", left="home"),
    )
    assert feed.get_column("length_of_stay_days") == days


def test_stay_with_lost_discharge_does_not_include_later_stay():
    emergency = build_encounter("ed", "03-20 08:00", "03-20 11:00", "EMER")
    feed = ParsedFeed(
        build_patient(),
        build_encounter("lost", "03-10 12:00"),
        emergency,
        build_encounter("next", "03-20 12:00", "03-22 12:00"),
    )
    assert feed.get_column("admissions_365d") == {"next": 1}


@pytest.mark.parametrize(
    ("priority", "resources", "label"),
    [
        ("UR", [CHEMOTHERAPY], 1),
        ("EL", [build_encounter("ed", "03-20 08:00", "03-20 11:00", "EMER")], 0),
        ("R", [build_encounter("ed", "03-20 01:00", "03-20 06:00", "EMER")], 1),
        ("R", [build_encounter("ed", "03-20 01:00", "03-20 05:59", "EMER")], 0),
        (None, [CHEMOTHERAPY], 0),
        (None, [CHEMOTHERAPY | {"status": "not-done"}], 1),
        (None, [CHEMOTHERAPY | {"performedDateTime": to_iso_time("03-25 09:00")}], 1),
        (None, [], 1),
    ],
)
def test_first_matching_rule_decides_whether_readmission_was_planned(priority, resources, label):
    readmission = build_encounter("back", "03-20 12:00", "03-22 12:00", priority=priority)
    assert ParsedFeed(build_patient(), INDEX, readmission, *resources).get_column("label")["index"] == label


def test_readmission_for_chemotherapy_is_planned():
    readmission = build_encounter(
        "back", "03-20 12:00", "03-22 12:00", reasonCode=[build_concept(SNOMED, "367336001")]
    )
    assert ParsedFeed(build_patient(), INDEX, readmission).get_column("label")["index"] == 0


def test_the_horizon_is_counted_in_the_sites_days():
    feed = (build_patient(), INDEX, build_encounter("back", "04-15 03:00", "04-17 12:00"))
    assert ParsedFeed(*feed).get_column("label")["index"] == 0
    assert ParsedFeed(*feed, timezone="America/New_York").get_column("label")["index"] == 1


@pytest.mark.parametrize(
    ("recorded", "resources", "is_scored"),
    [
        ("03-22 12:00", [], True),
        ("03-22 12:01", [], False),
        ("03-18 12:00", [build_encounter("back", "03-17 12:00")], False),
        ("03-18 12:00", [build_patient(deceasedDateTime="2024-03-17")], False),
    ],
)
def test_a_diagnosis_coded_within_a_week_is_scored_then(recorded, resources, is_scored):
    feed = ParsedFeed(build_patient(), INDEX, build_condition("hf", "I50.9", recorded), *resources)
    assert ("index" in feed.build_rows("heart-failure")) == is_scored


def test_coding_lag_delays_an_undated_diagnosis():
    coded = build_condition(
        "hf", "I50.9", encounter={"reference": "Encounter/index"}, onsetDateTime="2020-01-01"
    )
    feed = ParsedFeed(build_patient(), INDEX, coded, coding_lag_hours=24)
    assert feed.get_column("as_of", "heart-failure")["index"] == feed.get_column("as_of")["index"] + 86400
    assert feed.get_column("charlson") == {"index": 0}


def test_a_diagnosis_without_any_date_is_known_at_the_end_of_the_visit_that_lists_it():
    listed = [{"condition": {"reference": reference}} for reference in ("no reference", "Condition/hf")]
    feed = ParsedFeed(build_patient(), INDEX | {"diagnosis": listed}, build_condition("hf", "I50.9"))
    assert feed.get_column("as_of", "heart-failure") == feed.get_column("as_of")
    assert feed.get_column("charlson") == {"index": 1}
    assert (
        ParsedFeed(build_patient(), INDEX, build_condition("hf", "I50.9")).build_rows("heart-failure") == {}
    )


def test_abatement_ends_one_cancer_and_leaves_another():
    breast = [
        build_condition("a", "C50.9", "2022-01-01"),
        build_condition("b", "C50.9", "2023-01-01", abatementDateTime="2023-06"),
    ]
    assert ParsedFeed(build_patient(), INDEX, *breast).build_rows("cancer-discharge") == {}
    both = ParsedFeed(build_patient(), INDEX, *breast, build_condition("c", "C34.9", "2021-01-01"))
    assert both.get_column("cancer_site", "cancer-discharge") == {"index": "lung"}


@pytest.mark.parametrize("end", [None, "02-20 12:00"])
def test_finished_visit_without_usable_end_is_separate_from_next_stay(end):
    earlier = build_encounter("earlier", "02-20 12:00", end, status="finished")
    assert ParsedFeed(build_patient(), earlier, INDEX).get_column("length_of_stay_days") == {"index": 5}


@pytest.mark.parametrize(
    ("start", "end", "days"),
    [
        ("03-09 12:00", None, {"ward": 6}),
        ("03-12 12:00", None, {"index": 5}),
        ("03-15 12:00", "03-15 12:00", {"index": 5}),
        ("03-15 12:00", None, {}),
    ],
)
def test_a_finished_ward_visit_without_a_usable_end_holds_the_stay_open_only_as_its_last(start, end, days):
    ward = build_encounter("ward", start, end, status="finished")
    assert ParsedFeed(build_patient(), ward, INDEX).get_column("length_of_stay_days") == days


def test_an_ed_visit_on_the_day_of_an_admission_without_a_time_led_to_it():
    emergency = build_encounter("ed", "03-10 10:00", "03-10 14:00", "EMER")
    admission = build_encounter("index", "2024-03-10", "2024-03-15", priority="R")
    assert ParsedFeed(build_patient(), emergency, admission).get_column("urgent") == {"index": 1}
