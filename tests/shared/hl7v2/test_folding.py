"""Tests of the charts that sequences of HL7 v2 messages give."""

from random import Random

import pytest
from msgspec.structs import replace

from tests.support import fhir_builders
from tests.support.fhir_builders import parse_time
from tests.support.hl7v2_builders import (
    build_adt,
    build_dg1,
    build_message,
    build_oru,
    build_pid,
    build_segment,
    format_time,
    read_charts,
)

START, END = "03-01 08:00", "03-05 12:00"
ADMISSION = build_adt("A01", START, f2="I", f3="4W^^^NORTH", f4="E", start=START)
DISCHARGE = build_adt("A03", END, f36="01", end=END)
ED_ARRIVAL = build_adt("A04", "03-01 02:00", f2="E", start="03-01 02:00")
SYSTEMS = {"identifier_systems": {"GH": "urn:mrn", "GH^VN": "urn:visit"}}


def read_chart(*documents, **site_keys):
    (chart,) = read_charts(*documents, **site_keys)
    return chart


def read_visit(*documents, **site_keys):
    (visit,) = read_chart(*documents, **site_keys).visits.all
    return visit


def read_known_times(*messages, **site_keys):
    """Return when each diagnosis group of interest became known."""
    diagnoses = read_chart(*messages, **site_keys).diagnoses
    days = {group: range(1, 20) for group in ("heart_failure", "copd")}
    return {
        group: day
        for group in days
        for day in reversed(days[group])
        if group
        in diagnoses.get_condition_groups(
            [f"Condition/Encounter/GH-V1/{code}" for code in ("I509", "J449")],
            parse_time(f"03-{day:02} 23:00"),
        )
    }


def test_empty_fields_change_nothing_and_null_clears():
    visit = read_visit(ADMISSION, DISCHARGE, build_adt("A08", "03-06 08:00", f4='""'))
    assert (visit.resource, visit.kind, visit.facility) == ("Encounter/GH-V1", "inpatient", "NORTH")
    assert (visit.start, visit.end, visit.disposition) == (parse_time(START), parse_time(END), "home")
    assert visit.priority is None


@pytest.mark.parametrize(
    ("messages", "state", "end"),
    [
        ([DISCHARGE, build_adt("A08", "03-06 08:00", f45='""')], "finished", END),
        ([DISCHARGE, build_adt("A01", "03-06 08:00", f2="I", start=START)], "finished", END),
        ([DISCHARGE, build_adt("A07", "03-06 08:00"), build_adt("A06", "03-06 09:00")], "finished", END),
        ([DISCHARGE, build_adt("A08", "03-06 08:00", end="03-05 13:00")], "finished", "03-05 13:00"),
        ([build_adt("A03", END)], "finished", END),
        ([build_adt("A08", "03-06 08:00", end=END)], "finished", END),
        ([build_adt("A08", "03-04 08:00", end=END)], "open", END),
        ([build_adt("A16", END, end=END, f36="01")], "open", None),
        ([build_adt("A02", END, end=END)], "open", None),
        ([DISCHARGE, build_adt("A13", "03-05 13:00", end=END)], "open", None),
        (
            [DISCHARGE, build_adt("A13", "03-05 13:00"), build_adt("A08", "03-05 14:00", end=END)],
            "open",
            None,
        ),
        ([DISCHARGE, build_adt("A13", END, header={"control_id": "2"}), DISCHARGE], "open", None),
        (
            [
                DISCHARGE,
                build_adt("A13", END),
                build_adt("A03", END, f36="01", end=END, header={"control_id": "3"}),
            ],
            "finished",
            END,
        ),
    ],
)
def test_events_decide_the_end_of_a_stay(messages, state, end):
    visit = read_visit(ADMISSION, *messages)
    assert (visit.kind, visit.state, visit.end) == ("inpatient", state, end and parse_time(end))


def test_cancelled_discharge_clears_a_death_and_is_recorded_as_undone():
    chart = read_chart(
        ADMISSION, build_adt("A03", END, f36="20", end=END), build_adt("A13", "03-05 13:00", f36="20")
    )
    assert (chart.death, chart.visits.undone_discharges) == (None, {"Encounter/GH-V1": {parse_time(END)}})


def test_planned_and_cancelled_visits_are_not_revived_by_an_update():
    update = build_adt("A08", "03-02 08:00", f2="I", start=START)
    assert read_chart(build_adt("A05", "02-20 08:00", f2="I", start=START), update).visits.all == []
    assert read_chart(ADMISSION, build_adt("A11", "03-01 09:00"), update).visits.all == []
    assert read_visit(
        ADMISSION, build_adt("A11", "03-01 09:00"), build_adt("A01", "03-02 08:00")
    ).start == parse_time("03-02 08:00")
    assert read_visit(update).state == "open"


def test_admission_from_the_emergency_department_under_one_number():
    departure = build_adt("A03", "03-01 07:00", f36="09", end="03-01 07:00")
    visit = read_visit(ED_ARRIVAL, departure, ADMISSION)
    assert (visit.kind, visit.state, visit.disposition) == ("inpatient", "open", None)
    assert visit.emergency_from == parse_time("03-01 02:00")
    visit = read_visit(ED_ARRIVAL, departure, ADMISSION, build_adt("A11", "03-01 09:00"))
    assert (visit.kind, visit.end) == ("emergency", parse_time("03-01 07:00"))


def test_class_change_may_change_the_visit_number():
    change = build_adt(
        "A06", START, build_segment("MRG", f1="42^^^GH^MR", f5="V1^^^GH^VN"), f19="V2^^^GH^VN", start=START
    )
    visit = read_visit(ED_ARRIVAL, change)
    assert (visit.resource, visit.kind, visit.emergency_from) == (
        "Encounter/GH-V2",
        "inpatient",
        parse_time("03-01 02:00"),
    )


def test_reused_account_number_gives_a_second_stay():
    readmission = build_adt("A01", "03-20 08:00", f2="I", start="03-20 08:00")
    correction = build_adt("A08", "03-21 08:00", f36="06", start=START)
    visits = read_chart(ADMISSION, DISCHARGE, readmission, correction).visits.all
    assert [(visit.resource, visit.state, visit.disposition) for visit in visits] == [
        ("Encounter/GH-V1", "finished", "home-health"),
        ("Encounter/GH-V1.2", "open", None),
    ]


def test_visit_number_of_two_patients_gives_two_visits_unless_they_are_merged():
    other = build_pid("43")
    messages = ADMISSION, build_adt("A01", "03-02 08:00", pid=other, start="03-02 08:00"), DISCHARGE
    assert [
        (chart.patient, visit.start, visit.state)
        for chart in read_charts(*messages)
        for visit in chart.visits.all
    ] == [("GH-42", parse_time(START), "finished"), ("GH-43", parse_time("03-02 08:00"), "open")]
    merge = build_message("ADT^A40", "03-01 12:00", other, "MRG|42^^^GH^MR")
    assert read_visit(*messages, merge).state == "finished"


def test_site_rules_apply_to_fields_from_different_messages():
    rules = [{"when": {"class": ["I"], "type": ["OB"]}, "kind": "other"}]
    messages = ADMISSION, build_adt("A08", "03-02 08:00", f10="OB"), build_adt("A03", END, f2="I")
    assert read_visit(*messages, encounters=rules).kind == "other"


def test_unmapped_codes_are_kept_until_the_site_maps_them():
    messages = build_adt("A01", START, f2="INP"), build_adt("A03", END, f36="HM")
    assert read_visit(*messages).unmapped_class == "v2-0004|INP"
    visit = read_visit(*messages, codes={"classes": {"v2-0004|INP": "inpatient"}})
    assert (visit.kind, visit.unmapped_disposition) == ("inpatient", "HM")


def test_moved_visit_takes_its_diagnoses_to_the_other_patient():
    admission = build_adt("A01", START, build_dg1("I50.9"), f2="I")
    charts = read_charts(admission, build_adt("A45", END, pid=build_pid("43")))
    conditions = ["Condition/Encounter/GH-V1/I509"]
    assert [
        (
            chart.patient,
            len(chart.visits.all),
            bool(chart.diagnoses.get_condition_groups(conditions, chart.watermark)),
        )
        for chart in charts
    ] == [("GH-42", 0, False), ("GH-43", 1, True)]


@pytest.mark.parametrize(
    ("event", "segments", "expected"),
    [
        ("A08", [], {"heart_failure": 2}),
        ("A08", [build_dg1("J44.9"), build_dg1("I509")], {"heart_failure": 2, "copd": 7}),
        ("A08", [build_dg1("J44.9")], {"copd": 7}),
        ("P05", [build_dg1("J44.9")], {"copd": 7}),
        ("A08", ['DG1|""'], {}),
        ("A08", ["DG1|1|||Only text"], {"heart_failure": 2}),
        ("A08", [build_segment("DG1", f2="I10", f3="J44.9", f5="soon")], {"copd": 7}),
        ("P12", [build_dg1("J44.9", f20="b", f21="A")], {"heart_failure": 2, "copd": 7}),
        ("P12", [build_dg1("J44.9", f20="a", f21="U")], {"copd": 7}),
        ("P12", [build_segment("DG1", f20="a", f21="D")], {}),
    ],
)
def test_diagnosis_snapshots_and_actions(event, segments, expected):
    first = build_adt("A08", "03-02 08:00", build_dg1("I50.9", f20="a"))
    assert read_known_times(ADMISSION, first, build_adt(event, "03-07 08:00", *segments)) == expected


def test_adt_snapshot_keeps_billed_diagnoses_and_append_mode_keeps_all():
    later = build_adt("A08", "03-07 08:00", build_dg1("J44.9"))
    for event, mode in (("P01", "snapshot"), ("A08", "append")):
        first = build_adt(event, "03-02 08:00", build_dg1("I50.9"))
        assert read_known_times(first, later, hl7v2={"list_mode": mode}) == {"heart_failure": 2, "copd": 7}


def test_procedures_coverage_and_the_admitting_diagnosis():
    procedure = build_segment("PR1", f3="3E04305^^I10", f5=format_time("03-02 08:00"))
    coverage = build_segment("IN1", f4="Acme", f12="20240101")
    chart = read_chart(ADMISSION, build_adt("A08", END, build_dg1("I50.9", f6="A"), procedure, coverage))
    (treatment,) = chart.treatments
    assert "chemotherapy" in treatment.groups
    assert (treatment.start, treatment.available_at) == (parse_time("03-02 08:00"), parse_time(END))
    assert [coverage.payer for coverage in chart.coverages] == ["Acme"]
    assert chart.visits.all[0].reason_resources == ("Condition/Encounter/GH-V1/I509",)


@pytest.mark.parametrize(
    ("value", "fields", "expected"),
    [
        ("133", {"f11": "C"}, [133]),
        ("", {"f11": "U"}, [131]),
        ("", {"f11": "I"}, [131]),
        ("131", {"f11": "W"}, []),
        ("", {"f11": "X"}, []),
        ('""', {}, []),
        ("<^120", {"f2": "SN"}, [120]),
        ("^130^-^134", {"f2": "SN"}, [132]),
        ("^1^:^128", {"f2": "SN"}, []),
        (">150", {"f2": "ST"}, [150]),
        ("135", {"f4": "2"}, [131, 135]),
        ("135", {"order": "L2", "collected": "03-02 09:00", "f3": "NA^Na^L^2951-2^^LN"}, [131, 135]),
    ],
)
def test_later_results_replace_or_withdraw(value, fields, expected):
    chart = read_chart(build_oru("03-02 09:00", "131", f11="P"), build_oru("03-02 10:00", value, **fields))
    assert [measurement.value for measurement in chart.results.get("sodium", [])] == expected


def test_patient_fields_are_folded_and_a_laboratory_does_not_override_them():
    def build_update(sent, **fields):
        return build_message("ADT^A31", sent, build_segment("PID", f3="42^^^GH^MR", **fields))

    messages = [
        build_adt(
            "A01", START, pid=build_pid(f13="^PRN^PH^^^202^5550142~^NET^Internet^a@b.example", f14="555")
        ),
        build_update("03-02 08:00", f5="O\\T\\Neil^Ann", f14='""', f29=format_time("03-02 07:00"), f30="Y"),
        build_update("03-03 08:00"),
        build_oru("03-04 08:00", "131", pid=build_pid(f30="N")),
    ]
    chart = read_chart(*messages)
    assert (chart.person.name, chart.person.born.year) == ("Ann O&Neil", 1950)
    assert [phone.number for phone in chart.person.phones] == ["202 5550142"]
    assert chart.death.latest == parse_time("03-02 07:00")
    assert read_chart(*messages, build_update("03-05 08:00", f30="N")).death is None


def test_merge_pairs_repeat():
    pairs = build_pid("1"), "MRG|42^^^GH^MR", build_pid("2"), "MRG|3^^^GH^MR"
    charts = read_charts(ADMISSION, build_message("ADT^A40", END, *pairs))
    assert [(chart.patient, chart.merged, len(chart.visits.all)) for chart in charts] == [
        ("GH-1", ("GH-42",), 1),
        ("GH-2", ("GH-3",), 0),
    ]


def build_fhir_copies():
    record_number = {"system": "urn:mrn", "value": "42", "type": {"coding": [{"code": "MR"}]}}
    return [
        fhir_builders.build_patient(
            "p", identifier=[record_number], birthDate="1950-06-01", gender="female", name=[{"family": "Doe"}]
        ),
        fhir_builders.build_encounter("e", START, END, identifier=[{"system": "urn:visit", "value": "V1"}]),
        fhir_builders.build_observation("o", 131, "03-02 08:00"),
        fhir_builders.build_observation("other", 140, "03-03 08:00"),
    ]


def test_v2_and_fhir_meet_in_one_chart_without_duplicates():
    chart = read_chart(
        ADMISSION, build_oru("03-02 09:00", "131"), DISCHARGE, *build_fhir_copies(), hl7v2=SYSTEMS
    )
    assert (chart.patient, chart.merged, len(chart.visits.all)) == ("p", ("GH-42",), 1)
    assert [measurement.value for measurement in chart.results["sodium"]] == [131, 140]


@pytest.mark.parametrize("processing_id", ["T", "D"])
def test_test_messages_never_reach_real_patients(processing_id):
    death = build_adt("A03", END, f36="20", start=START, header={"processing_id": processing_id})
    documents = ADMISSION, death, *build_fhir_copies()
    assert [
        (chart.patient, chart.simulated, bool(chart.death))
        for chart in read_charts(*documents, hl7v2=SYSTEMS)
    ] == [
        ("p", False, False),
        ("test-GH-42", True, True),
    ]
    assert read_chart(*documents, hl7v2=SYSTEMS | {"test_messages": "drop"}).death is None


@pytest.mark.parametrize("seed", range(20))
def test_duplicates_and_arrival_order_do_not_change_the_chart(seed):
    rng = Random(seed)
    messages = []
    for day in range(1, 16):
        sent = f"03-{day:02} 12:00"
        fields = {
            "f2": rng.choice("IEO"),
            "f4": rng.choice(["E", "C", '""']),
            "f36": rng.choice(["01", "20"]),
            "start": START,
            "end": sent,
        }
        event = rng.choice(["A01", "A02", "A03", "A04", "A05", "A06", "A07", "A08", "A11", "A13", "P05"])
        pid = build_pid(f13=rng.choice(["", '""', "1", "2"]), f30=rng.choice(["", "Y", "N"]))
        diagnoses = map(build_dg1, rng.sample(["I50.9", "J44.9"], rng.randrange(3)))
        messages.append(
            build_adt(event, sent, *diagnoses, pid=pid, **dict(rng.sample(sorted(fields.items()), 3)))
        )
        messages.append(build_oru(sent, str(120 + day), order=f"L{day % 4}", f11=rng.choice("PFCD")))

    def summarize(messages):
        chart = read_chart(*messages)
        visits = [replace(visit, arrival=0.0) for visit in chart.visits.all]
        return visits, chart.person.phones, chart.death, chart.results, read_known_times(*messages)

    shuffled = messages + rng.sample(messages, 10)
    rng.shuffle(shuffled)
    assert summarize(shuffled) == summarize(messages)
