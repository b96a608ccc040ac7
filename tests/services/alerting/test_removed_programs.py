"""Records of a program that a later release no longer declares."""

from dataclasses import replace

import pytest

from afterward.fhir.output.alerts import build_task_resource
from afterward.fhir.output.assessments import build_assessment_resource
from afterward.policy.tasks import CloseReason
from afterward.programs import PROGRAMS
from afterward_alerting.writeback.supporting_resources import build_device_resource
from tests.support.alerting_harness import HIGH, LOW, build_scored_point, build_stay

DISCHARGED_STAY = build_stay()


@pytest.fixture(autouse=True)
def raise_task_of_removed_program(alerting_harness, monkeypatch):
    with monkeypatch.context() as previous_release:
        previous_release.setitem(PROGRAMS, "stroke", replace(PROGRAMS["heart-failure"], name="stroke"))
        alerting_harness.process_event(
            5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY, HIGH, "stroke")
        )


def test_task_stays_open_until_its_horizon_passes(alerting_harness):
    alerting_harness.process_event(6, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY, LOW))
    assert "stroke" in build_task_resource(alerting_harness.open_task)["reasonCode"]["text"]
    assessment = next(record for record in alerting_harness.assessments if record.program == "stroke")
    assert build_assessment_resource(assessment, alerting_harness.site)["status"] == "final"
    assert "stroke" in build_device_resource(assessment)["deviceName"][0]["name"]
    for day in (36, 140):
        alerting_harness.process_event(
            day,
            [DISCHARGED_STAY, build_stay(day - 0.1, None, "e2")],
            build_scored_point(DISCHARGED_STAY, LOW),
        )
        assert (
            alerting_harness.statuses,
            [record.is_withdrawn for record in alerting_harness.assessments],
        ) == (
            ["failed"],
            [False, False],
        )


def test_undone_discharge_still_withdraws_the_assessment(alerting_harness):
    alerting_harness.process_event(6, [build_stay(end=None)])
    assert (alerting_harness.tasks[0].reason, alerting_harness.assessments[0].is_withdrawn) == (
        CloseReason.DISCHARGE_UNDONE,
        True,
    )
