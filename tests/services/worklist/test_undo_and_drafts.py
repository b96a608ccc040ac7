"""Edge cases of reopening a task and of draft notes. The browser tests cover the normal paths."""

import time

import pytest

from afterward.database.deletion import erase_patient
from afterward.timestamps import DAY, HOUR
from afterward_worklist.auth import sessions
from afterward_worklist.queries.drafts import read_drafts
from tests.support.alerting_harness import build_scored_contact, build_scored_point, build_stay
from tests.support.fake_fhir_server import run_fake_fhir_server
from tests.support.writeback_harness import LIVE, run_writeback_until_idle

DISCHARGED_STAY = build_stay()


def get_drafts(worklist_harness, actor):
    with worklist_harness.database.read() as connection:
        return read_drafts(connection, actor)


@pytest.mark.parametrize(
    ("apply_event", "expected_status"),
    [
        (
            lambda harness: harness.process_event(
                5.1, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY)
            ),
            303,
        ),
        (
            lambda harness: harness.process_event(
                5.1, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY), dead=True
            ),
            409,
        ),
        (
            lambda harness: harness.process_event(
                5.5, [DISCHARGED_STAY, build_stay(5.4, None, "e2")], build_scored_point(DISCHARGED_STAY)
            ),
            409,
        ),
        (lambda harness: setattr(harness, "now", harness.now + DAY + 1), 409),
    ],
    ids=["unchanged", "died", "readmitted", "too late"],
)
def test_undo_succeeds_only_while_the_task_would_still_be_active(
    worklist_harness, apply_event, expected_status
):
    worklist_harness.process_event(5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY))
    nurse = worklist_harness.create_user_client("nurse")
    nurse.submit_action(worklist_harness.open_task, "decline:Not our patient")
    apply_event(worklist_harness)
    assert nurse.submit_action(worklist_harness.tasks[0], "undo").status_code == expected_status
    assert worklist_harness.tasks[0].is_open == (expected_status == 303)


def test_undo_never_gives_a_patient_two_open_tasks(worklist_harness):
    worklist_harness.process_event(5, [], build_scored_contact(5))
    oncologist = worklist_harness.create_user_client("oncologist")
    first_task = worklist_harness.open_task
    oncologist.submit_action(first_task, "decline:Risk looks wrong")
    worklist_harness.process_event(5.5, [], build_scored_contact(5), build_scored_contact(5.5))
    assert oncologist.submit_action(worklist_harness.reload_task(first_task), "undo").status_code == 409
    assert worklist_harness.statuses == ["rejected", "requested"]


def test_undo_is_written_back_to_the_fhir_server(worklist_harness_with):
    with run_fake_fhir_server() as server:
        worklist_harness = worklist_harness_with(pathways=LIVE, writeback={"url": server.url})
        task = worklist_harness.create_discharge("p1")
        nurse = worklist_harness.create_user_client("nurse")
        for action, expected in [
            ("complete:Patient declined", ("completed", "inactive")),
            ("undo", ("requested", "active")),
            ("decline:Not our patient", ("rejected", "inactive")),
        ]:
            nurse.submit_action(worklist_harness.reload_task(task), action)
            run_writeback_until_idle(worklist_harness)
            assert (
                server.list_resources("Task")[0]["status"],
                server.list_resources("Flag")[0]["status"],
            ) == expected
            assert worklist_harness.statuses == [expected[0]]


def test_a_late_autosave_does_not_restore_a_saved_note_and_erasure_removes_drafts(worklist_harness):
    task = worklist_harness.create_discharge("p1")
    nurse = worklist_harness.create_user_client("nurse")
    nurse.submit_action(task, "note", note="Rang twice")
    for note, expected in [("Rang tw", {}), ("Rang again", {task.id: "Rang again"})]:
        nurse.post(f"/tasks/{task.id}/draft", data={"form_token": nurse.csrf_token, "seen": 0, "note": note})
        assert get_drafts(worklist_harness, "nurse") == expected
    erase_patient(worklist_harness.database, ["p1"])
    assert get_drafts(worklist_harness, "nurse") == {}


def test_an_expired_session_stores_a_draft_only_with_its_form_token_and_roles(worklist_harness, monkeypatch):
    task = worklist_harness.create_discharge("p1")
    hidden = worklist_harness.create_oncology_visit("p2")
    nurse = worklist_harness.create_user_client("nurse")
    token, expired_time = nurse.csrf_token, time.time() + 2 * HOUR
    monkeypatch.setattr(sessions.time, "time", lambda: expired_time)
    for target, form_token in [(task, "wrong"), (hidden, token)]:
        assert nurse.submit_action(target, "claim", note="Refused", form_token=form_token).status_code == 401
    assert get_drafts(worklist_harness, "nurse") == {}
    assert nurse.submit_action(task, "claim", note="Stored").status_code == 401
    assert get_drafts(worklist_harness, "nurse") == {task.id: "Stored"}
    assert not worklist_harness.reload_task(task).has_user_activity
