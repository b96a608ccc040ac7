import pytest

from afterward.snapshots.builder import build_discharge_preview, build_snapshot, iter_snapshots
from tests.support.fhir_builders import (
    SNOMED,
    ParsedFeed,
    build_concept,
    build_condition,
    build_encounter,
    build_oncology_encounter,
    build_patient,
    build_procedure,
    parse_time,
)

METASTASIS = build_condition("m", "C78.7", "01-01 00:00")
MORTALITY = "oncology-mortality"


def test_snapshots_come_at_admission_48_hours_discharge_and_the_horizon():
    feed = ParsedFeed(
        build_patient(),
        METASTASIS,
        build_encounter("stay", "03-10 12:00", "03-15 12:00"),
        until="05-01 00:00",
    )
    snapshots = list(iter_snapshots(feed.charts[0], feed.until))
    times = ["03-10 12:00", "03-12 12:00", "03-15 12:00", "04-15 00:00", "05-01 00:00"]
    assert [(snapshot.now, len(snapshot.moments)) for snapshot in snapshots] == list(
        zip(map(parse_time, times), [0, 1, 3, 0, 0], strict=True)
    )
    assert [point.label for point in snapshots[-1].closed] == [0, 0, 0]
    assert [snapshot.identity is not None for snapshot in snapshots] == [True, True, True, False, False]


def test_a_stay_can_be_scored_as_if_it_ended_now():
    feed = ParsedFeed(build_patient(), build_encounter("stay", "03-10 12:00"), until="03-14 12:00")
    assert build_snapshot(feed.charts[0], feed.until).snapshot.moments == ()
    [point] = build_discharge_preview(feed.charts[0], feed.until).moments
    assert (point.program, point.row["length_of_stay_days"]) == ("general-discharge", 4)


@pytest.mark.parametrize("death", [{"deceasedBoolean": True}, {"deceasedDateTime": "2024-03-17"}])
def test_death_without_time_is_known_immediately(death):
    feed = ParsedFeed(
        build_patient(**death), build_encounter("stay", "03-10 12:00", "03-15 12:00"), until="03-17 09:00"
    )
    assert build_snapshot(feed.charts[0], feed.until).snapshot.dead


@pytest.mark.parametrize(
    ("death", "site", "label"),
    [
        ({"deceasedDateTime": "2024-04-09"}, {}, 1),
        ({"deceasedDateTime": "2024-04-10"}, {}, 0),
        ({"deceasedDateTime": "2024-04"}, {}, None),
        ({"deceasedBoolean": True}, {}, None),
        ({}, {"deaths_complete_through": "2024-04-09"}, 0),
        ({}, {"deaths_complete_through": "2024-04-08"}, None),
    ],
)
def test_the_death_label_is_empty_unless_it_is_certain(death, site, label):
    feed = ParsedFeed(
        build_patient(**death), METASTASIS, build_oncology_encounter("c", "03-10 12:00"), **site
    )
    assert feed.get_column("label", MORTALITY) == {"c": label}


def test_advanced_cancer_is_distant_spread_or_palliative_therapy():
    nodes, encounter = (
        build_condition("m", "C77.0", "01-01 00:00"),
        build_oncology_encounter("c", "03-10 12:00"),
    )
    intent = {"url": "http://hl7.org/fhir/us/mcode/StructureDefinition/mcode-procedure-intent"}
    intent["valueCodeableConcept"] = build_concept(SNOMED, "363676003")
    palliative = build_procedure("x", "367336001", "02-01 09:00", extension=[intent])
    assert ParsedFeed(build_patient(), nodes, encounter).build_rows(MORTALITY) == {}
    assert list(ParsedFeed(build_patient(), nodes, encounter, palliative).build_rows(MORTALITY)) == ["c"]


def test_blood_sample_visit_is_not_oncology_encounter():
    sample = build_oncology_encounter("sample", "03-09 12:00", type=[build_concept(SNOMED, "82078001")])
    for_cancer = build_encounter(
        "clinic", "03-10 12:00", kind="AMB", reasonReference=[{"reference": "Condition/m"}]
    )
    assert list(ParsedFeed(build_patient(), METASTASIS, sample, for_cancer).build_rows(MORTALITY)) == [
        "clinic"
    ]
