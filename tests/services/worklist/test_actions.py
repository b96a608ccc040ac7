"""Task actions submitted through the worklist's forms."""

from concurrent.futures import ThreadPoolExecutor

from afterward.database.lost_work import LOST_WORK, mark_lost_work
from afterward.errors import TransientError
from afterward.timestamps import HOUR
from afterward_worklist import request_context
from tests.support.alerting_harness import build_scored_point, build_stay, to_timestamp


def test_task_is_claimed_attempted_and_completed(worklist_harness):
    task = worklist_harness.create_discharge("p1")
    nurse = worklist_harness.create_user_client("nurse")
    response = nurse.submit_action(task, "claim", back="/?queue=unclaimed")
    assert response.headers["Location"] == f"/?queue=unclaimed&done={task.id}#{task.id}"
    assert (worklist_harness.open_task.status, worklist_harness.open_task.owner_name) == ("accepted", "Nurse")
    worklist_harness.now += HOUR
    nurse.submit_action(worklist_harness.open_task, "attempt:No answer")
    assert (worklist_harness.open_task.status, worklist_harness.open_task.attempts) == ("in-progress", 1)
    worklist_harness.now += HOUR
    nurse.submit_action(
        worklist_harness.open_task, "complete:Follow-up visit booked", note="Tuesday, with her son"
    )

    completed_task = worklist_harness.reload_task(task)
    assert (completed_task.status, completed_task.outcome, completed_task.closed_by) == (
        "completed",
        "Follow-up visit booked",
        "nurse",
    )
    assert (completed_task.first_contact, completed_task.flag_ended) == (
        to_timestamp(5) + HOUR,
        worklist_harness.now,
    )
    assert "Tuesday, with her son" in nurse.get("/patient?id=p1").text
    changes = [entry.detail for entry in worklist_harness.audit_entries if entry.action == "changed"]
    assert changes == ["Claimed", "Attempt: No answer", "Completed: Follow-up visit booked"]
    assert "Tuesday" not in str(worklist_harness.audit_entries)


def test_the_lost_work_notice_is_listed_until_the_next_attempt(worklist_harness):
    task = worklist_harness.create_discharge("p1")
    nurse = worklist_harness.create_user_client("nurse")
    with worklist_harness.database.write() as connection:
        mark_lost_work(connection, worklist_harness.site, [task], worklist_harness.now)
    assert f'<span class="tag caution">{LOST_WORK}' in nurse.get("/").text
    nurse.submit_action(worklist_harness.open_task, "attempt:No answer")
    assert f'<span class="tag caution">{LOST_WORK}' not in nurse.get("/").text
    assert LOST_WORK in nurse.get("/patient?id=p1").text


def test_invalid_actions_are_rejected_and_declining_as_other_requires_a_note(worklist_harness):
    task = worklist_harness.create_discharge("p1")
    nurse = worklist_harness.create_user_client("nurse")
    for action in ("decline", "decline:Other", "complete:", "complete:Invented", "snooze:9 years", ""):
        assert nurse.submit_action(task, action).status_code == 422
    assert worklist_harness.open_task == task
    nurse.submit_action(task, "decline:Other", note="Moved abroad")
    assert (worklist_harness.reload_task(task).status, worklist_harness.reload_task(task).reason) == (
        "rejected",
        "Other",
    )


def test_patient_page_confirms_the_action_and_the_list_shows_the_note_author(worklist_harness):
    task = worklist_harness.create_discharge("p1")
    nurse = worklist_harness.create_user_client("nurse")
    response = nurse.submit_action(task, "attempt:No answer", note="Rang twice", back="/patient?id=p1")
    assert "Name p1 — Attempt: No answer" in nurse.get(response.headers["Location"]).text
    assert "Name p1 — " not in nurse.get("/patient?id=p1").text
    assert "“Rang twice” — Nurse" in nurse.get("/").text


def test_rejected_form_keeps_its_return_path(worklist_harness):
    task = worklist_harness.create_discharge("p1")
    nurse = worklist_harness.create_user_client("nurse")
    page = nurse.submit_action(task, "decline:Other", back="/?queue=overdue").text
    assert 'name="back" value="/?queue=overdue"' in page
    assert 'href="/?queue=overdue">Back to the worklist' in page
    assert "other.test" not in nurse.submit_action(task, "decline:Other", back="//other.test").text


def test_task_is_reassigned_only_to_pathway_teams_and_users_with_write_access(worklist_harness_with):
    worklist_harness = worklist_harness_with(
        pathways={"transition": {"teams": [{"name": "Liver", "programs": ["cirrhosis-30d"]}]}}
    )
    task = worklist_harness.create_discharge("p1", facility="south")
    nurse = worklist_harness.create_user_client("nurse")
    for role in ("north", "reader", "oncologist"):
        worklist_harness.create_user_client(role)
        assert nurse.submit_action(task, "hand-over", to=f"person:{role}").status_code == 422
    assert nurse.submit_action(task, "hand-over", to="team:Oncology").status_code == 422

    colleague = worklist_harness.create_user_client("nurse", subject="colleague")
    nurse.submit_action(task, "hand-over", to="person:colleague")
    assert colleague.list_task_ids(queue="mine") == [task.id]
    colleague.submit_action(worklist_harness.open_task, "hand-over", to="team:Liver")
    worklist_harness.create_discharge("p1", 0.5, facility="south")
    assert nurse.list_task_ids(queue="unclaimed", team="Liver") == [task.id]


def test_snooze_past_task_expiry_is_rejected(worklist_harness):
    task = worklist_harness.create_discharge("p1")
    worklist_harness.now = task.expires - HOUR / 2
    assert (
        "would expire"
        in worklist_harness.create_user_client("nurse").submit_action(task, "snooze:1 hour").text
    )


def test_stale_action_returns_409_and_keeps_its_note(worklist_harness):
    task = worklist_harness.create_discharge("p1")
    worklist_harness.create_user_client("nurse", subject="first").submit_action(
        task, "complete:Reached, no concerns"
    )
    response = worklist_harness.create_user_client("nurse", subject="second").submit_action(
        task, "attempt:No answer", note="Son rang back"
    )
    assert response.status_code == 409
    for expected_text in (
        "was not applied",
        "Completed: Reached, no concerns",
        "First,",
        ">Son rang back</textarea>",
    ):
        assert expected_text in response.text
    assert (worklist_harness.reload_task(task).closed_by, worklist_harness.reload_task(task).attempts) == (
        "first",
        0,
    )
    assert "Son rang back" in worklist_harness.create_operator_client().get("/patient?id=p1").text


def test_exactly_one_concurrent_claim_succeeds(worklist_harness):
    task = worklist_harness.create_discharge("p1")
    nurses = [worklist_harness.create_user_client("nurse", subject=f"nurse-{index}") for index in range(6)]
    assert all(nurse.csrf_token for nurse in nurses)
    with ThreadPoolExecutor(len(nurses)) as pool:
        statuses = list(pool.map(lambda nurse: nurse.submit_action(task, "claim").status_code, nurses))
    assert sorted(statuses) == [303] + [409] * 5
    assert worklist_harness.open_task.owner == f"nurse-{statuses.index(303)}"


def test_planning_outcome_submitted_after_discharge_does_not_close_the_outreach_step(worklist_harness):
    ongoing_stay = build_stay(end=None)
    discharged_stay = build_stay()
    worklist_harness.process_event(3, [ongoing_stay], build_scored_point(ongoing_stay, program="cancer-48h"))
    planning_task = worklist_harness.open_task
    worklist_harness.process_event(
        5, [discharged_stay], build_scored_point(discharged_stay, program="cancer-48h")
    )
    assert (
        worklist_harness.create_user_client("nurse")
        .submit_action(planning_task, "complete:Discharge plan made")
        .status_code
        == 409
    )
    assert worklist_harness.open_task.step == "outreach"


def test_request_that_fails_the_csrf_check_changes_nothing(worklist_harness):
    task = worklist_harness.create_discharge("p1")
    nurse = worklist_harness.create_user_client("nurse")
    other_session = worklist_harness.create_user_client("nurse")
    for token in ("", "é", other_session.csrf_token):
        assert nurse.submit_action(task, "claim", form_token=token).status_code == 403
    assert nurse.put(f"/fhir/Task/{task.id}", json={}, headers={"If-Match": '"1"'}).status_code == 403
    assert nurse.post("/auth/sign-out").status_code == 403
    assert nurse.csrf_token
    nurse.headers["Sec-Fetch-Site"] = "same-site"
    assert nurse.submit_action(task, "claim").status_code == 403
    assert worklist_harness.open_task == task


def test_return_path_cannot_redirect_to_another_site(worklist_harness):
    task = worklist_harness.create_discharge("p1")
    nurse = worklist_harness.create_user_client("nurse")
    for return_path in (
        "//other.test",
        "https://other.test",
        "/\\other.test",
        "/\t/other.test",
        "/a\r\nX: y",
    ):
        assert (
            nurse.submit_action(task, "note", note="n", back=return_path)
            .headers["Location"]
            .startswith("/?done=")
        )


def test_overlong_note_is_redisplayed_and_oversized_form_is_rejected(worklist_harness):
    task = worklist_harness.create_discharge("p1")
    nurse = worklist_harness.create_user_client("nurse")
    response = nurse.submit_action(task, "claim", note="n" * 4001)
    assert (response.status_code, "n" * 4001 in response.text) == (422, True)
    assert nurse.submit_action(task, "claim", note="n" * 2**20).status_code == 413
    assert worklist_harness.open_task == task


def test_audit_write_failure_blocks_reads_and_updates(worklist_harness, monkeypatch):
    task = worklist_harness.create_discharge("p1")
    nurse = worklist_harness.create_user_client("nurse")
    assert nurse.csrf_token

    def raise_disk_full(*_):
        raise TransientError("The disk is full.")

    monkeypatch.setattr(request_context, "add_audit_entries", raise_disk_full)
    for response in (nurse.get("/"), nurse.get("/fhir/Task"), nurse.submit_action(task, "claim")):
        assert (response.status_code, "p1" in response.text) == (503, False)
    assert worklist_harness.open_task == task
