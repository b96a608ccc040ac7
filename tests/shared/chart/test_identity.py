"""Patient identity resolution. The tests read files, so that key linking is covered too."""

from itertools import permutations

import pytest

from afterward.batch.export_reader import read_export
from afterward.site_config.schema import Site
from afterward.timestamps import DAY
from tests.support.embedded_harness import build_subject
from tests.support.fhir_builders import (
    MRN,
    UNTIL,
    build_deletion,
    build_encounter,
    build_meta,
    build_observation,
    build_patient,
    build_record_number,
    write_feed,
)


def build_identifier_reference(value):
    return {"identifier": {"system": MRN, "value": value}}


def build_link(kind, target):
    return [
        {"type": kind, "other": {"reference": f"Patient/{target}"} if isinstance(target, str) else target}
    ]


STAYS = [
    build_encounter(patient_id, f"0{index}-10 12:00", f"0{index}-15 12:00", **build_subject(patient_id))
    for index, patient_id in enumerate("abc", 1)
]


@pytest.fixture
def read_charts(tmp_path):
    """Return a function that builds the charts of the given resources."""
    return lambda *feed: list(read_export([write_feed(tmp_path, *feed)], Site(), UNTIL).iter_charts())


@pytest.fixture
def read_stays(read_charts):
    """Return a function that maps each patient to the concatenated encounter ids of their stays."""
    return lambda *feed: {
        chart.patient: "".join(stay.encounter for stay in chart.stays)
        for chart in read_charts(*feed)
        if chart.stays
    }


def test_deleting_the_retired_record_leaves_its_stays_with_the_survivor(read_stays):
    retired = build_patient("a", link=build_link("replaced-by", "b"))
    assert read_stays(*STAYS[:2], retired, build_patient("b"), build_deletion("Patient/a")) == {"b": "ab"}


def test_a_chain_of_merges_ends_at_the_survivor_in_any_order(read_stays, read_charts):
    patients = [
        build_patient("a", link=build_link("replaced-by", "b")),
        build_patient("b"),
        build_patient("c", link=build_link("replaces", "b")),
    ]
    for order in permutations(patients):
        assert read_stays(*STAYS, *order) == {"c": "abc"}
    assert read_charts(*patients)[0].merged == ("a", "b")


def test_see_also_link_does_not_merge(read_stays):
    assert read_stays(
        *STAYS[:2], build_patient("a", link=build_link("seealso", "b")), build_patient("b")
    ) == {
        "a": "a",
        "b": "b",
    }


def test_unmerge_on_either_record_separates_patients(read_stays):
    merged = [
        build_patient("a", link=build_link("replaced-by", "b"), meta=build_meta("04-01 00:00")),
        build_patient("b", link=build_link("replaces", "a"), meta=build_meta("04-01 00:00")),
    ]
    assert read_stays(*STAYS[:2], *merged) == {"b": "ab"}
    for patient_id in "ab":
        assert read_stays(*STAYS[:2], build_patient(patient_id, meta=build_meta("04-02 00:00")), *merged) == {
            "a": "a",
            "b": "b",
        }


def test_newest_merge_wins_in_cycle(read_stays):
    first = build_patient("a", link=build_link("replaced-by", "b"), meta=build_meta("04-01 00:00"))
    second = build_patient("b", link=build_link("replaced-by", "a"), meta=build_meta("04-02 00:00"))
    assert read_stays(*STAYS[:2], second, first) == {"a": "ab"}


def test_two_claims_on_one_record_do_not_join_the_claimants(read_stays):
    claims = [
        build_patient(patient_id, link=build_link("replaces", "a"), meta=build_meta(f"04-0{index} 00:00"))
        for index, patient_id in enumerate("bc", 1)
    ]
    assert read_stays(*STAYS, *claims) == {"b": "b", "c": "ac"}


def test_a_merge_may_name_records_by_identifier_alone(read_stays):
    old, new = (
        build_patient("a", identifier=[build_record_number("1")]),
        build_patient("b", identifier=[build_record_number("2")]),
    )
    items = [
        {"type": "source", "resource": build_identifier_reference("2")},
        {"type": "historical", "resource": build_identifier_reference("1")},
    ]
    assert read_stays(*STAYS[:2], {"resourceType": "Linkage", "id": "m", "item": items}, old, new) == {
        "b": "ab"
    }
    assert read_stays(
        *STAYS[:2], old, new | {"link": build_link("replaces", build_identifier_reference("1"))}
    ) == {"b": "ab"}


@pytest.mark.parametrize(
    "subject", [build_identifier_reference("1"), {"reference": f"Patient?identifier={MRN}|1"}]
)
def test_identifier_resolves_only_if_unique(read_stays, subject):
    stay, holder = STAYS[0] | {"subject": subject}, build_patient("x", identifier=[build_record_number("1")])
    assert read_stays(stay, holder) == {"x": "a"}
    assert (
        read_stays(stay, holder, build_patient("y", "1980-01-01", identifier=[build_record_number("1")]))
        == {}
    )


def test_a_moved_result_counts_for_its_new_patient_only(read_charts):
    wrong = build_observation("na", 120, "01-11 08:00", meta=build_meta("01-11 09:00"), **build_subject("a"))
    right = wrong | build_subject("b") | {"meta": build_meta("01-11 10:00")}
    actual_charts = read_charts(build_patient("a"), build_patient("b"), right, wrong)
    assert {chart.patient: list(chart.results) for chart in actual_charts} == {"a": [], "b": ["sodium"]}


def build_message(index, *period, **fields):
    """Return the Patient and Encounter of message number `index`, from a converter that makes new ids."""
    stay = build_encounter(
        f"e{index}",
        *period,
        identifier=[{"system": "visits", "value": "V1"}],
        **build_subject(f"p{index}"),
        **fields,
    )
    return build_patient(f"p{index}", identifier=[build_record_number("1")]), stay


def test_new_ids_in_each_message_make_one_patient_and_one_stay(read_charts):
    arrived, admitted = build_message(1, "03-10 08:00", kind="EMER"), build_message(2, "03-10 12:00")
    [chart] = read_charts(*arrived, *admitted, *build_message(3, "03-10 12:00", "03-15 12:00"))
    assert (chart.patient, len(chart.emergencies)) == ("p1", 1)
    assert [(stay.encounter, stay.discharged) for stay in chart.stays] == [("e1", True)]


@pytest.mark.parametrize("sent", ["03-15 12:00", "03-15 12:05"])
def test_a_discharge_message_that_starts_at_its_own_time_ends_the_stay(read_charts, sent):
    [chart] = read_charts(*build_message(1, "03-10 12:00"), *build_message(2, sent, "03-15 12:00"))
    [stay] = chart.stays
    assert (stay.discharged, stay.end - stay.start) == (True, 5 * DAY)


def test_a_stay_does_not_start_at_its_pre_admission(read_charts):
    [chart] = read_charts(
        *build_message(1, "03-01 12:00", kind="PRENC"), *build_message(2, "03-10 12:00", "03-15 12:00")
    )
    [stay] = chart.stays
    assert stay.end - stay.start == 5 * DAY


@pytest.mark.parametrize("start", ["03-10 12:00", "03-16 12:00"])
def test_duplicate_without_status_neither_undoes_discharge_nor_readmits(read_charts, start):
    [chart] = read_charts(
        *build_message(1, "03-10 12:00", "03-15 12:00"), *build_message(2, start, status="unknown")
    )
    assert [stay.discharged for stay in chart.stays] == [True]


def test_unclosed_clinic_visits_that_share_a_number_stay_apart(read_charts):
    starts = ["03-10 12:00", "03-10 12:30", "03-17 12:00"]
    [chart] = read_charts(
        *(
            resource
            for index, start in enumerate(starts)
            for resource in build_message(index, start, kind="AMB")
        )
    )
    assert [visit.resource for visit in chart.visits.all] == ["Encounter/e0", "Encounter/e2"]


def test_a_cancellation_under_a_new_id_withdraws_the_visit(read_stays):
    assert (
        read_stays(*build_message(1, "03-10 12:00"), *build_message(2, "03-10 12:00", status="cancelled"))
        == {}
    )


def test_finished_visits_that_share_a_number_stay_apart(read_stays):
    first, second = (
        build_message(1, "03-10 12:00", "03-12 12:00"),
        build_message(2, "04-10 12:00", "04-12 12:00"),
    )
    assert read_stays(*first, *second) == {"p1": "e1e2"}
