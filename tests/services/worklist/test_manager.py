"""The manager page, its threshold simulation, and the audit trail page."""

import html
import re
import tomllib

from afterward.timestamps import DAY, HOUR
from tests.support.worklist_harness import extract_text


def test_page_shows_volume_timeliness_and_outcomes(worklist_harness_with):
    worklist_harness = worklist_harness_with(pathways={"transition": {"weekly_capacity": 30}})
    on_time_task, late_task, declined_task, _untouched_task = map(worklist_harness.create_discharge, "abcd")
    manager = worklist_harness.create_user_client("head-nurse")
    worklist_harness.now += 2 * HOUR
    manager.submit_action(on_time_task, "complete:Medicines sorted out")
    manager.submit_action(declined_task, "decline:Not our patient")
    worklist_harness.now += 2 * DAY + 18 * HOUR
    manager.submit_action(late_task, "attempt:No answer")
    page = manager.get("/manager")
    assert "oldest first: 0, 0, 0, 0, 0, 0, 4, 0" in page.text
    for expected_text in (
        "can take 30",
        "Open now 2 2 overdue",
        "Time to first contact 35 h",
        "Tried by the due time 33%",
        "Completed Medicines sorted out 1 Declined Not our patient 1",
    ):
        assert expected_text in extract_text(page)
    assert worklist_harness.create_user_client("nurse").get("/manager").status_code == 403


def test_simulation_predicts_the_effect_of_its_settings_and_changes_no_task(worklist_harness_with):
    worklist_harness = worklist_harness_with(pathways={})
    for index, risk in enumerate([0.05, 0.15, 0.2, 0.25, 0.35]):
        worklist_harness.create_discharge(f"p{index}", risk)
    worklist_harness.now += 2 * DAY
    manager = worklist_harness.create_user_client("head-nurse")
    tasks_before = worklist_harness.tasks
    higher_cost_page = manager.get("/manager", params={"intervention_cost": "1600", "penalty": "3200"})
    assert "Care transitions 11.7% → 22.0% 4.0 → 2.0 95% → 60%" in extract_text(higher_cost_page)
    lower_capacity_page = manager.get("/manager", params={"capacity:Care transitions": "3"})
    assert "Care transitions 11.7% → 20.0% 4.0 → 3.0 95% → 80%" in extract_text(lower_capacity_page)
    assert worklist_harness.tasks == tasks_before

    suggested_settings = tomllib.loads(
        html.unescape(re.search(r"<pre[^>]*>(.*)</pre>", lower_capacity_page.text, re.S)[1])
    )
    updated_harness = worklist_harness_with(**suggested_settings)
    assert updated_harness.create_discharge("under", 0.19, day=7) is None
    assert updated_harness.create_discharge("over", 0.21, day=7)


def test_changed_capacity_discards_the_fixed_threshold(worklist_harness_with):
    team = {"name": "Liver", "programs": ["cirrhosis-30d"], "weekly_capacity": 5, "threshold": 0.4}
    manager = worklist_harness_with(pathways={"transition": {"teams": [team]}}).create_user_client(
        "head-nurse"
    )
    assert "→" not in manager.get("/manager", params={"capacity:Liver": "5"}).text
    text = extract_text(manager.get("/manager", params={"capacity:Liver": "9"}))
    assert "Liver 40.0% → 11.7%" in text
    assert "weekly_capacity = 9 # remove threshold" in text


def test_invalid_simulation_settings_return_422_with_a_message(worklist_harness):
    manager = worklist_harness.create_user_client("head-nurse")
    for name, value, message in [
        ("effectiveness", "40", "Share prevented (0 to 1): Input should be less"),
        ("intervention_cost", "1,200", "must be a plain number"),
        ("intervention_cost", "nan", "Cost of one follow-up: "),
        ("intervention_cost", "99999", "acting never pays"),
        ("capacity:Care transitions", "2.5", "Capacity: "),
    ]:
        response = manager.get("/manager", params={name: value})
        assert (response.status_code, message in response.text) == (422, True), message


def test_audit_trail_is_filtered_by_patient_actor_and_date(worklist_harness):
    worklist_harness.create_discharge("p1", record_number="MR1")
    worklist_harness.create_discharge("p2", facility="north")
    worklist_harness.create_user_client("nurse", subject="ann").get("/patient?id=p1")
    worklist_harness.create_user_client("north", subject="bob").get("/")
    assert worklist_harness.create_user_client("north", subject="bob").get("/audit").status_code == 403
    auditor = worklist_harness.create_user_client("head-nurse")
    by_patient = extract_text(
        auditor.get("/audit", params={"patient": "MR1", "first": "2024-01-01", "last": ""})
    )
    assert "Ann Viewed the patient p1" in by_patient
    assert "Bob" not in by_patient
    by_actor = extract_text(auditor.get("/audit", params={"actor": "BOB"}))
    assert "Bob Refused 403 on /audit" in by_actor
    assert "Bob Viewed the list p2" in by_actor
    assert "No entry matches" in auditor.get("/audit", params={"last": "2024-01-01"}).text


def test_median_wait_over_two_days_is_shown_with_a_decimal(worklist_harness):
    task = worklist_harness.create_discharge("p1")
    worklist_harness.now += 69 * HOUR
    worklist_harness.create_user_client("nurse").submit_action(task, "attempt:No answer")
    assert "2.9 days" in worklist_harness.create_operator_client().get("/manager").text
