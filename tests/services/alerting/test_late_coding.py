"""Diagnoses that become known after discharge, in `replay`, in the training table and in a running system."""

import json

import pytest
from fastapi.testclient import TestClient

from afterward.batch.export_reader import read_export
from afterward.batch.training_rows import build_training_rows
from afterward.bus.base import Message
from afterward.models.lace import compute_lace_risk
from afterward.models.manifest import Calibration
from afterward.programs import PROGRAMS
from afterward.site_config.schema import Site
from afterward.timestamps import DAY, HOUR
from afterward_alerting.replay import replay_export
from afterward_cli.wiring.services.worklist import build_worklist_app
from afterward_scoring.handler import ScoringHandler
from tests.support.embedded_harness import open_embedded, read_feature_rows, read_tasks, send_resources
from tests.support.fhir_builders import (
    ParsedFeed,
    build_condition,
    build_encounter,
    build_patient,
    parse_time,
    to_iso_time,
    write_feed,
)

# 4 days and an emergency give 7 points, below the threshold. A metastasis adds 5.
STAY = build_encounter("stay", "03-01 12:00", "03-05 12:00", priority="EM", left="home")
LINK = {"encounter": {"reference": "Encounter/stay"}}
ED_LINK = {"encounter": {"reference": "Encounter/ed"}}
DISCHARGED = parse_time("03-05 12:00")


def replay_feed(directory, until, *resources):
    site = Site()
    export = read_export([write_feed(directory, *resources)], site, to_iso_time(until))
    ((records,),) = replay_export(export, ScoringHandler(None, site, live=False), list)
    (assessment,) = [candidate for candidate in records.assessments if candidate.encounter == "stay"]
    return assessment, records.tasks


def build_metastasis(recorded, **fields):
    return build_condition("c", "C79.51", recorded, **LINK | fields)


@pytest.mark.parametrize(
    ("resources", "expected_points"),
    [
        ([build_metastasis("03-08 09:00")], 12),
        ([build_metastasis("03-12 12:00")], 12),
        ([build_metastasis("03-12 12:01")], 7),
        ([build_metastasis("03-08 09:00", encounter=None)], 12),
        ([build_metastasis("03-08 09:00", encounter=None, onsetDateTime="2024-03-07")], 7),
        ([build_metastasis("03-08 09:00", abatementDateTime="2024-03-09")], 12),
        ([build_metastasis("03-08 09:00"), build_encounter("return", "03-07 09:00")], 7),
        ([build_metastasis("03-08 09:00"), build_encounter("return", "03-09 09:00")], 12),
        ([build_metastasis("03-08 09:00"), build_patient(deceasedDateTime=to_iso_time("03-07 09:00"))], 7),
        (
            [
                build_metastasis("03-08 09:00", encounter={"reference": "Encounter/clinic"}),
                build_encounter("clinic", "03-08 08:00", "03-08 09:00", "AMB"),
            ],
            7,
        ),
        (
            [
                build_metastasis("03-08 09:00", encounter={"reference": "Encounter/icu"}),
                build_encounter("icu", "03-02 08:00", "03-03 09:00", partOf=LINK["encounter"]),
            ],
            12,
        ),
        (
            [
                build_metastasis("03-08 09:00", **ED_LINK),
                build_encounter("ed", "03-01 06:00", "03-01 11:30", "EMER"),
            ],
            12,
        ),
        (
            [
                build_metastasis("03-12 12:01", **ED_LINK),
                build_encounter("ed", "03-01 06:00", "03-01 11:30", "EMER"),
            ],
            7,
        ),
        (
            [
                build_metastasis("03-08 09:00", **ED_LINK),
                build_encounter("ed", "03-07 06:00", "03-07 11:30", "EMER"),
            ],
            7,
        ),
    ],
)
def test_replay_and_the_training_table_amend_lace_alike(tmp_path, resources, expected_points):
    assessment, _ = replay_feed(tmp_path, "03-14 00:00", build_patient(), STAY, *resources)
    assert assessment.probability == pytest.approx(compute_lace_risk(expected_points, Calibration()))
    assert assessment.status == ("amended" if expected_points == 12 else "final")
    assert (assessment.as_of, assessment.row["lace"]) == (DISCHARGED, 7)
    (example,) = build_training_rows(
        PROGRAMS["general-discharge"], ParsedFeed(build_patient(), STAY, *resources).charts
    )
    assert (example["lace"], example["charlson"], example["meta_lace_amended"]) == (7, 0, expected_points)


def test_an_assessment_says_not_coded_yet_until_the_stay_has_a_diagnosis(tmp_path):
    resources = (
        build_patient(),
        STAY,
        build_condition("old", "I10", "2020"),
        build_condition("c", "M54.5", "03-08 09:00", **LINK),
    )
    assert "not coded yet" in " ".join(replay_feed(tmp_path, "03-08 08:00", *resources)[0].notes)
    assert replay_feed(tmp_path, "03-08 10:00", *resources)[0].notes == ()


def test_late_diagnosis_creates_task_and_resending_it_changes_nothing(tmp_path):
    with open_embedded(tmp_path, build_patient(), STAY, now=DISCHARGED + HOUR) as deployment:
        assert read_tasks(deployment) == []
    with open_embedded(tmp_path, build_metastasis("03-08 09:00"), now=DISCHARGED + 3 * DAY) as deployment:
        (task,) = read_tasks(deployment)
        assert (task.status, task.due) == ("requested", DISCHARGED + 2 * DAY)
    with open_embedded(tmp_path, build_metastasis("03-20 09:00"), now=DISCHARGED + 16 * DAY) as deployment:
        assert read_tasks(deployment) == [task]


def get_page(deployment, path):
    token = "a-token-for-this-test"
    with TestClient(build_worklist_app(deployment, token)) as client:
        return client.get(path, headers={"Authorization": f"Bearer {token}"}).text


def send_at(deployment, resource, time):
    deployment.publish([Message(None, json.dumps(resource).encode(), time=int(time * 1000))])
    deployment.drain()


def test_a_live_condition_counts_from_its_first_arrival_at_the_latest(tmp_path):
    site = Site(coding_lag_hours=240)
    with open_embedded(tmp_path, build_patient(), STAY, now=DISCHARGED + DAY, site=site) as deployment:
        send_at(deployment, build_metastasis(None), DISCHARGED + 20 * HOUR)
        assert [task.status for task in read_tasks(deployment)] == ["requested"]
        assert read_feature_rows(deployment)["p"]["charlson"] == 0
    with open_embedded(tmp_path, now=DISCHARGED + 8 * DAY, site=site) as deployment:
        send_at(deployment, build_metastasis(None), DISCHARGED + 8 * DAY)
        assert [task.status for task in read_tasks(deployment)] == ["requested"]
        page = get_page(deployment, "/monitoring")
        assert "a median of 20 h after discharge" in page
        assert "<code>coding_lag_hours</code> is 240" in page


def test_the_worklist_says_not_coded_yet(tmp_path):
    long_stay = build_encounter("stay", "02-10 12:00", "03-05 12:00", priority="EM", left="home")
    with open_embedded(
        tmp_path, build_patient(), long_stay, build_condition("old", "C79.51", "2023"), now=DISCHARGED
    ) as deployment:
        assert "not coded yet" in get_page(deployment, "/")
        send_resources(deployment, build_condition("c", "M54.5", "03-05 10:00", **LINK))
        assert "not coded yet" not in get_page(deployment, "/")
        assert [task.status for task in read_tasks(deployment)] == ["requested"]


def test_the_training_table_marks_assumed_coding_times_and_deaths_in_hospital():
    def get_meta_columns(*resources):
        example = build_training_rows(PROGRAMS["general-discharge"], ParsedFeed(STAY, *resources).charts)[0]
        return example["meta_coding_time_assumed"], example["meta_died_in_hospital"]

    assert get_meta_columns(build_patient()) == (None, None)
    assert get_meta_columns(
        build_patient(deceasedDateTime="2024-05-01"), build_metastasis("03-02 09:00")
    ) == (0, 0)
    fatal = build_encounter("return", "04-01 12:00", "04-05 12:00", left="exp")
    assert get_meta_columns(build_patient(), fatal, build_metastasis(None)) == (1, 1)
