"""Stays from Encounters that overlap, share a number, nest, or have a doubtful end."""

import random

import pytest

from afterward.chart.encounters import EncounterIndex
from tests.support.fhir_builders import (
    THO,
    ParsedFeed,
    build_concept,
    build_condition,
    build_encounter,
    build_meta,
    build_patient,
    build_procedure,
    parse_time,
)

INDEX = build_encounter("index", "03-10 12:00", "03-15 12:00")
NUMBER = [{"system": "visits", "value": "V1"}]
ICD_10 = "http://hl7.org/fhir/sid/icd-10-cm"


def build_part_of(parent):
    return {"partOf": {"reference": f"Encounter/{parent}"}}


def build_ub04_disposition(code):
    return {"dischargeDisposition": build_concept("https://www.nubc.org/CodeSystem/PatDischargeStatus", code)}


def get_stays(*resources, **options):
    [chart] = ParsedFeed(build_patient(), *resources, **options).charts
    return chart.stays


@pytest.mark.parametrize("seed", range(12))
def test_encounters_that_share_a_number_give_one_stay_in_any_update_order(seed):
    encounters = [
        build_encounter("stay", "03-10 12:00", "03-19 12:00", left="home"),
        build_encounter("ward-1", "03-10 12:00", "03-12 12:00"),
        build_encounter("ward-2", "03-12 12:00", "03-19 12:00"),
        build_encounter("ed", "03-10 12:00", "03-10 15:00", "EMER"),
        build_encounter("consult", "03-13 09:00", "03-13 10:00", "AMB"),
    ]
    random.Random(seed).shuffle(encounters)
    feed = ParsedFeed(build_patient(), *(encounter | {"identifier": NUMBER} for encounter in encounters))
    [row] = feed.build_rows().values()
    assert (row["length_of_stay_days"], row["disposition"], row["through_emergency"]) == (9, "home", 1)


@pytest.mark.parametrize(
    "second_encounter",
    [
        build_encounter("other", "03-10 12:00", "03-10 15:00", "EMER"),
        build_encounter("other", "03-10 12:00", kind="EMER"),
        build_encounter("other", "03-11 09:00", "03-11 10:00", "AMB"),
        build_encounter(
            "other",
            "03-10 12:00",
            "03-11 10:00",
            type=[build_concept("http://fhir.de/CodeSystem/Kontaktebene", "abteilungskontakt")],
        ),
    ],
)
def test_open_admission_survives_a_later_encounter_with_its_number(second_encounter):
    admission = build_encounter("admission", "03-10 12:00", identifier=NUMBER, meta=build_meta("03-10 12:00"))
    second_encounter = second_encounter | {"identifier": NUMBER, "meta": build_meta("03-11 12:00")}
    assert [(stay.encounter, stay.end) for stay in get_stays(admission, second_encounter)] == [
        ("admission", None)
    ]


@pytest.mark.parametrize("disposition", [None, "home"])
@pytest.mark.parametrize("start", ["2023-06-01T12:00:00Z", "02-20 12:00"])
def test_end_far_in_the_future_absorbs_no_later_stay_and_adds_no_hospital_days(start, disposition):
    old = build_encounter("old", start, "2094-01-01T00:00:00Z", left="home")
    rows = ParsedFeed(
        build_patient(), old, build_encounter("index", "03-10 12:00", "03-15 12:00", left=disposition)
    ).build_rows()
    assert {name: row["length_of_stay_days"] for name, row in rows.items()} == {"index": 5}
    assert rows["index"]["hospital_days_365d"] == 0


def test_emergency_visit_with_a_future_end_leads_to_no_later_stay():
    emergency = build_encounter("ed", "01-10 12:00", "2094-01-01T00:00:00Z", "EMER")
    row = ParsedFeed(build_patient(), emergency, INDEX).build_rows()["index"]
    assert (row["through_emergency"], row["ed_visits_180d"]) == (0, 1)


def test_stay_ending_soon_after_watermark_includes_ward_visits():
    stays = get_stays(INDEX, build_encounter("ward", "03-12 12:00", "03-13 12:00"), until="03-14 12:00")
    assert [(stay.encounter, stay.end) for stay in stays] == [("index", None)]


@pytest.mark.parametrize(("disposition", "expected"), [("hosp", "hospice"), ("other-hcf", "acute-transfer")])
@pytest.mark.parametrize(
    ("second_encounter", "link"),
    [
        (build_encounter("billing", "2024-03-10", "2024-03-15"), {}),
        (build_encounter("billing", "03-10 12:00", "03-15 12:00", left="oth"), {}),
        (build_encounter("billing", "03-10 12:00", "03-15 12:00", identifier=NUMBER), {"identifier": NUMBER}),
        (build_encounter("billing", "03-09 12:00", "03-15 12:00"), build_part_of("billing")),
    ],
)
def test_record_without_disposition_inherits_it(second_encounter, link, disposition, expected):
    [stay] = get_stays(
        build_encounter("adt", "03-10 12:00", "03-15 12:00", left=disposition, **link), second_encounter
    )
    assert stay.disposition == expected


@pytest.mark.parametrize("start", ["03-15 13:00", "2024-03-15"])
def test_receiving_encounter_does_not_inherit_the_transfer(start):
    sending = build_encounter("sending", "03-10 12:00", "03-15 12:00", left="other-hcf")
    [stay] = get_stays(sending, build_encounter("receiving", start, "03-15 22:00"))
    assert (stay.discharged, stay.disposition) == (True, None)


def test_duplicate_without_priority_inherits_it():
    feed = ParsedFeed(
        build_patient(),
        build_encounter("a", "2024-03-10", "2024-03-15"),
        build_encounter("b", "03-10 12:00", "03-15 12:00", priority="EL"),
    )
    assert feed.get_column("urgent") == {"a": 0}


def test_still_a_patient_keeps_the_stay_open_until_the_next_billing_period_ends():
    first = build_encounter("first", "2024-02-20", "2024-02-29", hospitalization=build_ub04_disposition("30"))
    assert [stay.end for stay in get_stays(first)] == [None]
    [stay] = get_stays(
        first,
        build_encounter("second", "2024-03-01", "2024-03-05", hospitalization=build_ub04_disposition("01")),
    )
    assert (stay.discharged, stay.disposition) == (True, "home")


@pytest.mark.parametrize(
    ("end", "start", "stay_count"),
    [
        ("2024-11-02", "2024-11-03", 1),
        ("2024-11-02", "2024-11-03T23:30:00-05:00", 1),
        ("2024-11-02T15:00:00-04:00", "2024-11-03", 1),
        ("2024-03-09", "2024-03-11", 2),
    ],
)
def test_transfer_with_a_date_only_joins_the_next_calendar_day(end, start, stay_count):
    visits = (
        build_encounter("sending", "2024-03-01", end, left="other-hcf"),
        build_encounter("receiving", start, "2024-11-10"),
    )
    assert len(get_stays(*visits, timezone="America/New_York")) == stay_count


@pytest.mark.parametrize(("disposition", "discharged"), [("home", True), (None, False)])
def test_unknown_status_is_finished_only_with_a_disposition(disposition, discharged):
    [stay] = get_stays(build_encounter("e", "03-10 12:00", "03-15 12:00", left=disposition, status="unknown"))
    assert stay.discharged == discharged


@pytest.mark.parametrize(("parent_class", "label"), [("NONAC", 0), ("OBS", 0), ("PRENC", 1), ("EMER", 1)])
def test_ward_of_non_acute_care_is_no_stay(parent_class, label):
    parent = build_encounter("parent", "03-20 12:00", "03-25 12:00", parent_class)
    ward = build_encounter("ward", "03-20 12:00", "03-25 12:00", **build_part_of("parent"))
    room = build_encounter("room", "03-20 12:00", "03-25 12:00", **build_part_of("ward"))
    assert ParsedFeed(build_patient(), INDEX, parent, ward, room).get_column("label")["index"] == label


def test_part_of_cycle_is_one_stay_with_its_emergency_visit():
    emergency = build_encounter("ed", "03-09 01:00", "03-09 02:00", "EMER", **build_part_of("index"))
    feed = ParsedFeed(build_patient(), INDEX | build_part_of("ed"), emergency)
    assert feed.get_column("through_emergency") == {"index": 1}


def test_part_of_chain_costs_a_linear_number_of_lookups(monkeypatch):
    lookups, find_by_reference = [], EncounterIndex.find_by_reference
    monkeypatch.setattr(
        EncounterIndex,
        "find_by_reference",
        lambda self, name: lookups.append(name) or find_by_reference(self, name),
    )
    chain = [
        build_encounter(f"e{index}", "03-10 12:00", "03-15 12:00", **build_part_of(f"e{index + 1}"))
        for index in range(200)
    ]
    assert list(ParsedFeed(build_patient(), *chain).build_rows()) == ["e199"]
    assert len(lookups) < 5 * len(chain)


def test_hospital_days_count_the_part_of_a_stay_inside_the_year():
    long_stay = build_encounter("long", "2023-02-01T12:00:00Z", "2023-04-20T12:00:00Z")
    row = ParsedFeed(build_patient(), long_stay, INDEX).build_rows()["index"]
    assert (row["hospital_days_365d"], row["admissions_365d"]) == (40, 0)
    assert (
        row["days_since_last_stay"]
        == (parse_time("03-10 12:00") - parse_time("2023-04-20T12:00:00Z")) / 86400
    )


@pytest.mark.parametrize("code", ["J18.9", "N17.9", "I50.23"])
@pytest.mark.parametrize("priority", ["R", None, "EL"])
def test_acute_reason_is_unplanned_unless_marked_elective(code, priority):
    admission = build_encounter(
        "e", "03-20 12:00", "03-22 12:00", priority=priority, reasonCode=[build_concept(ICD_10, code)]
    )
    feed = ParsedFeed(build_patient(), admission, build_procedure("chemo", "367336001", "03-21 09:00"))
    assert feed.get_column("urgent") == {"e": int(priority != "EL")}


def build_diagnosis_list(use, rank):
    entry = {"condition": {"reference": "Condition/c"}} | ({"rank": rank} if rank else {})
    return [entry | ({"use": build_concept(THO + "diagnosis-role", use)} if use else {})]


@pytest.mark.parametrize(
    ("use", "rank", "is_reason"),
    [
        ("AD", None, True),
        ("CC", 2, True),
        ("DD", 1, True),
        (None, 1, True),
        ("billing", 2, False),
        ("CM", 1, False),
        (None, None, False),
    ],
)
def test_principal_admission_and_chief_complaint_diagnoses_are_reasons(use, rank, is_reason):
    listed = build_diagnosis_list(use, rank)
    admission = ParsedFeed(
        build_patient(), INDEX | {"diagnosis": listed}, build_condition("c", "Z51.0", "03-10 13:00")
    )
    assert admission.get_column("urgent") == {"index": int(not is_reason)}
    clinic = build_encounter("clinic", "03-10 12:00", "03-10 13:00", "AMB", diagnosis=listed)
    oncology_rows = ParsedFeed(
        build_patient(), clinic, build_condition("c", "C78.7", "01-10 12:00")
    ).build_rows("oncology-mortality")
    assert bool(oncology_rows) == is_reason


@pytest.mark.parametrize(
    "reason",
    [
        {"reasonReference": [{"reference": "#c"}]},
        {"diagnosis": [{"condition": {"reference": "#c"}, "rank": 1}]},
    ],
)
def test_contained_condition_is_a_reason(reason):
    admission = INDEX | reason | {"contained": [build_condition("c", "Z51.11", "03-10 13:00")]}
    assert ParsedFeed(build_patient(), admission).get_column("urgent") == {"index": 0}


def test_resent_copy_does_not_change_the_id_of_the_stay():
    first, second = (
        build_encounter(name, "03-10 12:00", "03-15 12:00", identifier=NUMBER) for name in ("b", "a")
    )
    assert [stay.encounter for stay in get_stays(first, second, first)] == ["b"]
