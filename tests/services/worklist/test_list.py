"""The task list, its queues, filters and exports, and the patient page."""

import csv
import io
import re

from afterward.errors import TransientError
from afterward.events import Reason
from afterward.timestamps import DAY, HOUR
from afterward_worklist.pages import exports, worklist
from tests.support.alerting_harness import build_scored_point, build_stay
from tests.support.chart_factory import build_inpatient_chart
from tests.support.task_factory import REASONS
from tests.support.worklist_harness import extract_text


def test_row_shows_due_time_patient_risk_and_reasons(worklist_harness):
    worklist_harness.create_discharge("p1", 0.4, name="Ada Example", record_number="MR77")
    page_text = extract_text(worklist_harness.create_user_client("nurse").get("/"))
    for expected_text in (
        "In 2 days Mon 11 Mar 12:00",
        "Ada Example MR77 +1 555 0100",
        "40% readmission in 30 days * 2.5 times the usual 16%",
        "* Model not validated at this site",
        "Lowest sodium: 128 mmol/L Cirrhosis: yes Call after discharge",
    ):
        assert expected_text in page_text
    assert "41 years" not in page_text


def test_tasks_are_ordered_by_due_time_then_risk(worklist_harness):
    first = worklist_harness.create_discharge("a", 0.2, day=4)
    third = worklist_harness.create_discharge("b", 0.3)
    second = worklist_harness.create_discharge("c", 0.6)
    assert worklist_harness.create_user_client("nurse").list_task_ids() == [first.id, second.id, third.id]


def test_overdue_tasks_sort_first_by_risk_and_order_risk_sorts_all_by_risk(worklist_harness):
    oldest = worklist_harness.create_discharge("a", 0.2, day=1)
    riskier = worklist_harness.create_discharge("b", 0.5, day=2)
    soon = worklist_harness.create_discharge("c", 0.3, day=4)
    riskiest = worklist_harness.create_discharge("d", 0.6)
    nurse = worklist_harness.create_user_client("nurse")
    assert nurse.list_task_ids() == [riskier.id, oldest.id, soon.id, riskiest.id]
    by_risk = [riskiest.id, riskier.id, soon.id, oldest.id]
    assert nurse.list_task_ids(order="risk") == by_risk
    assert 'href="/export.csv?order=risk"' in nurse.get("/?order=risk").text
    assert re.findall(r"task-\w+", nurse.get("/export.csv?order=risk").text) == by_risk


def test_risk_without_a_base_rate_is_compared_with_the_threshold(worklist_harness):
    reason = Reason(feature="charlson", label="Charlson", value=1.0, unit="points", effect=0.4)
    worklist_harness.create_discharge("p1", 0.12, usual_rate=None, reasons=(reason,))
    assert "over the threshold of 11.7% Charlson: 1 point Call" in extract_text(
        worklist_harness.create_user_client("nurse").get("/")
    )


def test_probability_is_hidden_when_data_is_insufficient(worklist_harness):
    worklist_harness.create_discharge("p1", 0.31, enough_data=False, missing=("Albumin",))
    nurse = worklist_harness.create_user_client("nurse")
    for path in ("/", "/call-sheet", "/patient?id=p1", "/export.csv"):
        text = extract_text(nurse.get(path))
        assert "too little data" in text.lower()
        assert not re.search(r"31(%|\.0)", text)
    assert "Too little data" in worklist_harness.fetch_cards("p1")[0]["summary"]


def test_queues_filter_tasks_by_owner_due_time_and_snooze(worklist_harness):
    overdue_task = worklist_harness.create_discharge("late", day=1)
    claimed_task, colleague_task, snoozed_task, completed_task = (
        worklist_harness.create_discharge(name) for name in ("mine", "theirs", "asleep", "done")
    )
    nurse = worklist_harness.create_user_client("nurse")
    nurse.submit_action(claimed_task, "claim")
    worklist_harness.create_user_client("nurse", subject="colleague").submit_action(colleague_task, "claim")
    nurse.submit_action(snoozed_task, "snooze:1 hour")
    nurse.submit_action(completed_task, "complete:Reached, no concerns")
    expected = {
        "open": [overdue_task, claimed_task, colleague_task],
        "mine": [claimed_task],
        "unclaimed": [overdue_task],
        "overdue": [overdue_task],
        "snoozed": [snoozed_task],
        "closed": [completed_task],
    }
    for queue, tasks in expected.items():
        assert set(nurse.list_task_ids(queue=queue)) == {task.id for task in tasks}, queue
    assert "To do 3 Mine 1 Unclaimed 1 Overdue 1 Snoozed 1 Closed 1" in extract_text(nurse.get("/"))
    assert nurse.list_task_ids(q="asleep") == [snoozed_task.id]
    worklist_harness.now += HOUR
    assert snoozed_task.id in nurse.list_task_ids()


def test_unowned_conversation_is_in_the_mine_queue_of_its_clinician(worklist_harness):
    task = worklist_harness.create_oncology_visit("p1")
    assert worklist_harness.create_user_client(
        "oncologist", practitioner="Practitioner/treating"
    ).list_task_ids(queue="mine") == [task.id]
    assert (
        worklist_harness.create_user_client("oncologist", practitioner="Practitioner/other").list_task_ids(
            queue="mine"
        )
        == []
    )


def test_filters_follow_the_site_files_routing(worklist_harness_with):
    worklist_harness = worklist_harness_with(
        pathways={"transition": {"teams": [{"name": "N & E", "facilities": ["north"]}]}}
    )
    north = worklist_harness.create_discharge("n", facility="north")
    south = worklist_harness.create_discharge("s", facility="south")
    conversation_task = worklist_harness.create_oncology_visit("o")
    operator = worklist_harness.create_operator_client()
    assert operator.list_task_ids(team="N & E") == [north.id]
    assert operator.list_task_ids(facility="south") == [south.id]
    assert operator.list_task_ids(pathway="conversation") == [conversation_task.id]
    assert "Not live" in operator.get("/").text


def test_search_ignores_case_accents_and_word_order_and_treats_wildcards_literally(worklist_harness):
    names = ["Élodie García", "Sean O’Brien", "Łukasz Nguyễn", "王伟", "Иван Петров", "Zoe\u0308 Ash"]
    tasks = [
        worklist_harness.create_discharge(f"p{index}", name=name, record_number=f"00{index}-A")
        for index, name in enumerate(names)
    ]
    nurse = worklist_harness.create_user_client("nurse")
    task_index_by_query = {
        "garcia, elodie": 0,
        "ÉLO": 0,
        "o'brien": 1,
        "lukasz nguyen": 2,
        "王": 3,
        "петров": 4,
        "zoë ash": 5,
    }
    for text, task_index in (task_index_by_query | {"003-a": 3}).items():
        assert nurse.list_task_ids(q=text) == [tasks[task_index].id], text
    for text in ("%", "_", ".*", "[", "\\", "garcia sean", "' OR 1=1 --"):
        assert nurse.list_task_ids(q=text) == [], text


def test_pagination_lists_each_task_once_and_export_is_complete_or_rejected(worklist_harness, monkeypatch):
    monkeypatch.setattr(worklist, "PAGE_SIZE", 2)
    ids = {worklist_harness.create_discharge(f"p{index}").id for index in range(5)}
    nurse = worklist_harness.create_user_client("nurse")
    assert sorted(id_ for page in (1, 2, 3) for id_ in nurse.list_task_ids(page=page)) == sorted(ids)
    assert nurse.list_task_ids(page=9) == nurse.list_task_ids(page=3)
    assert {row["task"] for row in csv.DictReader(io.StringIO(nurse.get("/export.csv").text[1:]))} == ids
    monkeypatch.setattr(exports, "MAX_EXPORT_TASKS", 4)
    assert "more than 4 tasks" in nurse.get("/export.csv").text


def test_refresh_returns_only_visible_changes_and_audits_only_new_patients(worklist_harness):
    worklist_harness.create_discharge("p1")
    nurse = worklist_harness.create_user_client("nurse")
    conditional_headers = {"If-None-Match": nurse.get("/refresh").headers["ETag"]}
    worklist_harness.create_oncology_visit("hidden")
    assert nurse.get("/refresh", headers=conditional_headers).status_code == 304
    new_task = worklist_harness.create_discharge("p2")
    assert new_task.id in nurse.get("/refresh", headers=conditional_headers).text
    assert [entry.patient for entry in worklist_harness.audit_entries] == ["p1", "p2"]


def test_patient_page_shows_trends_stays_missing_inputs_and_model(worklist_harness, tmp_path):
    worklist_harness.create_discharge("p1", 0.2, day=-40)
    readmission = build_stay(1, 5, "again")
    earlier_stay = build_stay(-43, -40, "stay-p1")
    worklist_harness.process_event(
        5,
        [earlier_stay, readmission],
        build_scored_point(earlier_stay, 0.2),
        build_scored_point(readmission, 0.45, missing=("Albumin",)),
    )
    worklist_harness.charts["p1"] = build_inpatient_chart(
        tmp_path, worklist_harness.site, "p1", since=1, until=5, sodium=[139, 126]
    )
    page = worklist_harness.create_user_client("nurse").get("/patient?id=p1")
    assert "20% on 24 Jan 2024. 45% on 9 Mar 2024." in page.text
    for expected_text in (
        "Sodium 126 mmol/L low",
        "5 Mar 2024 In hospital",
        "Missing Albumin",
        "Not validated at this",
    ):
        assert expected_text in extract_text(page)


def test_task_form_is_available_when_the_chart_fails_to_load(worklist_harness):
    class UnavailableCharts(dict):
        def get(self, _):
            raise TransientError("Redis is down.")

    worklist_harness.create_discharge("p1")
    worklist_harness.charts = UnavailableCharts()
    text = worklist_harness.create_user_client("nurse").get("/patient?id=p1").text
    assert "chart is not available" in text
    assert "complete:Follow-up visit booked" in text


def test_merged_patient_id_resolves_to_the_survivor(worklist_harness):
    task = worklist_harness.create_discharge("old")
    stay = build_stay(2, 5, "stay-old")
    worklist_harness.process_event(5.1, [stay], build_scored_point(stay), patient="new", merged=("old",))
    assert "Name new" in worklist_harness.create_user_client("nurse").get("/patient?id=old").text
    assert (
        worklist_harness.create_api_client("nurse")
        .get("/fhir/Task?patient=old")
        .json()["entry"][0]["resource"]["id"]
        == task.id
    )


def test_times_use_the_site_time_zone_and_the_call_sheet_uses_absolute_dates(worklist_harness_with):
    worklist_harness = worklist_harness_with(timezone="America/New_York")
    worklist_harness.create_discharge("p1")
    worklist_harness.now += DAY
    nurse = worklist_harness.create_user_client("nurse")
    assert "In 24 h Tomorrow 08:00" in extract_text(nurse.get("/"))
    assert "In 24 h Mon 11 Mar 08:00" in extract_text(nurse.get("/call-sheet"))


def test_row_names_the_cohort_and_facility_and_each_analyte_once(worklist_harness_with):
    worklist_harness = worklist_harness_with(access={"facility_names": {"eX7": "Harbour Hospital"}})
    second_sodium_reason = Reason(
        feature="sodium_mean", label="Mean sodium", value=130.0, unit="mmol/L", effect=0.3
    )
    stay = build_stay()
    facility_fields = {"facility": "eX7"}
    cirrhosis_point = build_scored_point(
        stay,
        0.2,
        "cirrhosis-30d",
        point_fields=facility_fields,
        reasons=(*REASONS, second_sodium_reason),
        usual_rate=0.3,
    )
    worklist_harness.process_event(
        5, [stay], cirrhosis_point, build_scored_point(stay, 0.06, point_fields=facility_fields)
    )
    worklist_harness.create_discharge("p2", 0.14, reasons=REASONS[2:])
    text = extract_text(worklist_harness.create_operator_client().get("/"))
    assert "n-p1 · Harbour Hospital" in text
    assert ",Harbour Hospital," in worklist_harness.create_operator_client().get("/export.csv").text
    assert "below the usual 30% with cirrhosis Lowest sodium: 128 mmol/L Cirrhosis: yes Call" in text
    assert "No one finding stands out, but the risk is over the threshold of 11.7%." in text
    page = extract_text(worklist_harness.create_operator_client().get("/patient?id=p1"))
    assert "Cirrhosis readmission within 30 days As of" in page
    assert "Readmission after any discharge Superseded" in page
