"""Pins the texts and digests that are stored and later compared. A change to one breaks existing data."""

from msgspec.structs import replace
from sqlalchemy import select

from afterward.database import tables
from afterward.database.activity import REOPENED_SUMMARY
from afterward.database.lost_work import LOST_WORK
from afterward.database.repository import find_patient
from afterward.monitoring.histograms import LAYOUT, RiskHistogram
from afterward.policy.entities import NOT_CODED_NOTE, UNDELIVERED_OUTCOMES
from afterward.policy.tasks import CloseReason
from afterward_alerting.writeback.inbound_sync import SERVER_STAFF_ACTOR
from afterward_alerting.writeback.record_sync import compute_observation_digest
from afterward_alerting.writeback.supporting_resources import (
    build_patient_resource,
    build_provenance_resource,
)
from tests.support.alerting_harness import AlertingHarness, build_scored_point, build_stay

STAY = build_stay()


def test_close_reasons_are_unchanged():
    assert {reason.name: reason.value for reason in CloseReason} == {
        "DIED": "The patient has died.",
        "NEW_STAY": "The patient is back in hospital.",
        "DISCHARGE_UNDONE": "The discharge was undone: the patient is still in hospital.",
        "HOSPICE": "The patient was discharged to hospice.",
        "NO_DISCHARGE": "The stay ended without a discharge.",
        "HORIZON": "The period at risk passed before the task was done.",
        "NOT_AT_RISK": "No current assessment is at or above the threshold.",
        "TWO_LOW": "The risk was below the threshold at two contacts in a row.",
        "WITHDRAWN": "The stay was withdrawn, or is another patient's.",
        "ALREADY_CLOSED": "The care team has already closed a task for this.",
        "DUPLICATE": "The patient's records were joined, and another task covers this.",
    }


def test_other_compared_texts_are_unchanged():
    assert UNDELIVERED_OUTCOMES == ("Patient declined", "Could not be reached", "Patient not ready")
    assert NOT_CODED_NOTE == "This stay is not coded yet, so the risk may be understated."
    assert REOPENED_SUMMARY == "Reopened"
    assert SERVER_STAFF_ACTOR == "hospital-server"
    assert LOST_WORK == (
        "Work on this task may have been lost when the database was restored. Check whether it was done."
    )


def test_record_ids_are_unchanged(alerting_harness):
    shadow_point = build_scored_point(STAY, model="v2", may_alert=False)
    alerting_harness.process_event(5, [STAY], build_scored_point(STAY), shadow_point)
    (assessment,) = alerting_harness.assessments
    assert assessment.id == "risk-56a48d9162c7f36330fc1f3f"
    assert alerting_harness.silent_assessments[0].id == "risk-3eb1abbfa9673d68bb5180fd"
    assert alerting_harness.open_task.id == "task-686cae61dfa2c054594cc417"
    assert alerting_harness.open_task.flag_id == "flag-686cae61dfa2c054594cc417"
    assert build_provenance_resource(assessment, assessment)["id"] == "provenance-ec6f1b94871c1e6f4e9bcaca"
    assert build_patient_resource("p1", None, None)["id"] == "patient-c26b4fef4ec25087f1512d0c"


def test_observation_digest_is_unchanged(alerting_harness):
    (assessment,) = alerting_harness.process_event(5, [STAY], build_scored_point(STAY, 0.4)).assessments
    withdrawn = replace(assessment, status="entered-in-error")
    assert compute_observation_digest(assessment) == "value-d22b2f793a6b631c10861f08"
    assert compute_observation_digest(withdrawn) == "value-43cd7b10873979f72a12c56c"


def test_stay_digest_is_unchanged(alerting_harness, database):
    alerting_harness.process_event(5, [STAY], build_scored_point(STAY))
    with database.read() as connection:
        assert find_patient(connection, "p1").stay_digest == "stay-5c0a4aab1f35b2db9f2957aa"


def test_threshold_settings_digest_is_unchanged(database):
    team = {"name": "North", "facilities": ["north"], "weekly_capacity": 2}
    harness = AlertingHarness(database, pathways={"transition": {"weekly_capacity": 5, "teams": [team]}})
    harness.process_event(5, [STAY], build_scored_point(STAY))
    with database.read() as connection:
        digest = connection.scalar(select(tables.weekly_thresholds.c.settings_digest))
    assert digest == "settings-dfada92f645ae7c17f5d3837"


def test_histogram_layout_is_unchanged():
    """A new feature changes `LAYOUT` on purpose, so that months are aggregated again. A rename must not."""
    assert list(vars(RiskHistogram())) == ["risks", "expected", "inputs", "days", "marks"]
    assert LAYOUT == "d0af44a6"
