"""Browser tests of open pages while patients, colleagues and sessions change, on both databases."""

import csv
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect
from sqlalchemy import update

from afterward.database.worklist_tables import sessions
from afterward.snapshots.builder import build_snapshot
from afterward.timestamps import DAY, HOUR, to_iso
from tests.support import fhir_builders
from tests.support.alerting_harness import build_scored_contact, build_scored_point, build_stay, to_timestamp
from tests.support.browser import find_accessibility_violations

pytestmark = pytest.mark.peers


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, database_url):
    return database_url if request.param == "sqlite" else request.getfixturevalue("postgres_url")


def open_tab(page, path):
    tab = page.context.new_page()
    tab.goto(path)
    return tab


def open_panel(page, name, note=None):
    page.get_by_role("button", name=f"Record for {name}").click()
    panel = page.get_by_role("dialog")
    if note:
        panel.get_by_label("Note").fill(note)
    return panel


def trigger_poll(page):
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def expire_sessions(worklist_harness):
    with worklist_harness.database.write() as connection:
        connection.execute(update(sessions).values(active=sessions.c.active - 2 * HOUR))


def enter_credentials(page, user):
    page.get_by_label("User").fill(user)
    page.get_by_role("button", name="Sign in").click()


def post_as_colleague(worklist_harness, task, action, note=""):
    """Submit `action` on `task` as another user, and return the HTTP status code."""
    form = {"version": task.version, "action": action, "note": note}
    with worklist_harness.create_operator_client() as client:
        return client.post(f"/tasks/{task.id}", data=form).status_code


def download_rows(page, path):
    page.goto(path)
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").click()
    return list(csv.DictReader(Path(download.value.path()).read_text(encoding="utf-8-sig").splitlines()))


def deliver_feed(worklist_harness, now, *resources):
    """Parse `resources`, score the chart with built-in LACE and run alerting, as a deployment does."""
    (chart,) = fhir_builders.ParsedFeed(*resources, until=to_iso(now), is_current=True).charts
    worklist_harness.charts[chart.patient] = chart
    evaluation = build_snapshot(chart, now)
    evaluation.snapshot.revision = next(worklist_harness._revisions)
    worklist_harness.handle(worklist_harness.score(evaluation.snapshot))
    return evaluation


HIGH_RISK_STAY = (
    fhir_builders.build_encounter("e1", "02-20 08:00", "03-09 08:00", priority="EM", left="home"),
    fhir_builders.build_condition("d1", "C78.7", "02-21 08:00"),
)


def test_every_open_view_reports_a_death_dated_hours_ahead_and_drops_the_prompt(worklist_harness, log_in):
    patient_fields = {"name": [{"family": "Example"}], "telecom": [{"system": "phone", "value": "555 0100"}]}
    deliver_feed(
        worklist_harness, to_timestamp(5), fhir_builders.build_patient(**patient_fields), *HIGH_RISK_STAY
    )
    with_panel = log_in("nurse")
    patient_page, call_sheet, plain_list = (
        open_tab(with_panel, path) for path in ("/patient?id=p", "/call-sheet", "/")
    )
    patient_page.get_by_label("Note").fill("Line busy")
    with_draft = open_tab(with_panel, "/")
    open_panel(with_draft, "Example", "Try the daughter").press("Escape")
    panel = open_panel(with_panel, "Example")
    expect(panel).to_contain_text("Call the patient")

    deceased_patient = fhir_builders.build_patient(
        **patient_fields, deceasedDateTime=to_iso(to_timestamp(5) + 5 * HOUR)
    )
    deliver_feed(worklist_harness, to_timestamp(5), deceased_patient, *HIGH_RISK_STAY)
    expect(panel).to_contain_text("The patient has died")
    for page in (with_panel, with_draft, patient_page, call_sheet, plain_list):
        expect(page.locator("main")).to_contain_text("has died")
        expect(page.locator("main")).not_to_contain_text(
            re.compile("Call (the patient|after)|555 0100|No answer")
        )
    expect(patient_page.get_by_label("Note")).to_have_value("Line busy")
    assert find_accessibility_violations(with_panel) == []
    open_panel(with_draft, "Example").get_by_role("button", name="Save the note only").click()
    expect(patient_page.locator(".history")).to_contain_text("Try the daughter")


def test_session_timeout_clears_every_page_and_forces_a_login(worklist_harness, log_in):
    worklist_harness.create_discharge("p1", name="Ada Example")
    page = log_in("head-nurse")
    tabs = [open_tab(page, path) for path in ("/patient?id=p1", "/call-sheet", "/audit", "/manager")]
    open_panel(page, "Ada Example", "About Ada")
    expire_sessions(worklist_harness)
    for tab in (page, *tabs):
        trigger_poll(tab)
        expect(tab.get_by_role("heading", name="Your sign-in has ended")).to_be_visible()
        assert not re.search("Ada|p1<|head-nurse", tab.locator("body").inner_html())
    tabs[0].get_by_role("link", name="Sign in again").click()
    expect(tabs[0].get_by_label("User")).to_be_visible()

    with page.expect_response("**/auth/sign-out") as response:
        page.get_by_role("button", name="Sign out").click()
    assert response.value.status == 200
    page.get_by_role("link", name="Sign in").click()
    enter_credentials(page, "nurse")
    expect(page.get_by_role("banner")).to_contain_text("Test nurse")
    expect(open_panel(page, "Ada Example").get_by_label("Note")).to_have_value("")


def test_signing_out_clears_the_other_tabs(worklist_harness, log_in):
    worklist_harness.create_discharge("p1", name="Ada Example")
    page = log_in("nurse")
    tab = open_tab(page, "/patient?id=p1")
    page.get_by_role("button", name="Sign out").click()
    expect(tab.locator("body")).not_to_contain_text("Ada Example")


def test_an_undone_discharge_gives_its_reason_and_is_not_late(worklist_harness, log_in):
    claimed, untouched = (
        worklist_harness.create_discharge("claimed"),
        worklist_harness.create_discharge("untouched"),
    )
    worklist_harness.update_task(claimed, status="accepted", owner="nurse")
    for task in (claimed, untouched):
        worklist_harness.process_event(6.25, [build_stay(2, None, task.encounter)], patient=task.patient)
    worklist_harness.now += 2 * DAY
    page = log_in(None)
    expect(page.locator(".task")).to_contain_text("The discharge was undone")
    expect(page.locator(".task")).not_to_contain_text(re.compile(r"\blate|No current assessment"))
    expect(page.get_by_role("link", name="Overdue")).to_have_text("Overdue 0")
    for patient in ("claimed", "untouched"):
        page.goto(f"/patient?id={patient}")
        expect(page.locator(".history")).to_contain_text("The discharge was undone")


def test_the_export_has_the_lists_step_and_destination_and_who_closed_the_task(worklist_harness, log_in):
    transferred = build_stay(disposition="nursing-facility", destination="Elm Court")
    worklist_harness.process_event(5, [transferred], build_scored_point(transferred))
    page = log_in("nurse")
    expect(page.locator(".step")).to_contain_text("Call Elm Court")
    (row,) = download_rows(page, "/")
    assert (row["step"], row["destination"], row["closed_by"]) == ("Call Elm Court", "Elm Court", "")
    assert "the patient" not in row["next_step"]
    post_as_colleague(worklist_harness, worklist_harness.open_task, "claim")
    page.reload()
    open_panel(page, "Name p1").get_by_role("button", name="Reached, no concerns").click()
    expect(page.get_by_role("status")).to_contain_text("Completed")
    post_as_colleague(worklist_harness, worklist_harness.tasks[0], "note", "Thanks")
    (row,) = download_rows(page, "/?queue=closed")
    assert (row["owner"], row["closed_by"]) == ("Local user", "Test nurse")


def test_all_current_phones_are_shown_and_no_other(worklist_harness, log_in):
    telecom = [
        {"value": "555 0100", "period": {"end": "2023-12-31"}},
        {"value": "555 0101", "use": "home", "period": {"end": "2024-03-09"}},
        {"value": "555 0102", "use": "mobile", "period": {"start": "not a date"}},
        {"value": "555 0103", "period": {"start": "2025-01-01"}},
    ]
    resources = (
        fhir_builders.build_patient(
            telecom=[contact_point | {"system": "phone"} for contact_point in telecom]
        ),
        *HIGH_RISK_STAY,
    )
    evaluation = deliver_feed(worklist_harness, to_timestamp(5), *resources)
    page = log_in(None)
    expect(page.locator(".who a.phone")).to_have_text(["555 0101 (home)", "555 0102 (mobile)"])
    expect(page.locator(".who a.phone").last).to_have_attribute("href", "tel:5550102")
    page.goto("/patient?id=p")
    expect(page.locator("a.phone")).to_have_text(["555 0101 (home)", "555 0102 (mobile)"])
    deliver_feed(worklist_harness, evaluation.next_due, *resources)
    page.goto("/")
    expect(page.locator(".who a.phone")).to_have_text(["555 0102"])


def test_a_colleagues_note_is_shown_before_the_task_can_be_closed(worklist_harness, log_in):
    task = worklist_harness.create_discharge("p1")
    page = log_in("nurse")
    panel = open_panel(page, "Name p1", "All well")
    post_as_colleague(worklist_harness, task, "note", "Her son reports a fever")
    trigger_poll(page)
    expect(panel).to_contain_text("Her son reports a fever")
    expect(panel.get_by_label("Note")).to_be_focused()

    page.route("**/refresh*", lambda route: route.fulfill(status=304))
    post_as_colleague(worklist_harness, task, "note", "Now confused too")
    panel.get_by_role("button", name="Reached, no concerns").click()
    expect(page.get_by_role("alert")).to_contain_text("A colleague added a note")
    expect(page.locator(".note")).to_contain_text("Now confused too")
    assert worklist_harness.reload_task(task).is_open
    page.get_by_role("button", name="Passed to a clinician").click()
    expect(page.get_by_role("status")).to_contain_text("Completed: Passed to a clinician")


def test_typing_never_closes_a_task_and_a_closing_can_be_undone(worklist_harness, log_in):
    task = worklist_harness.create_discharge("p1")
    page = log_in(None)
    page.keyboard.type("jr")
    note = page.get_by_role("dialog").get_by_label("Note")
    expect(note).to_be_focused()
    for _ in range(3):
        page.keyboard.press("Tab")
    page.keyboard.type("left a message")
    expect(note).to_have_value("left a message")

    page.get_by_role("button", name="Patient declined").click()
    expect(page.get_by_role("status")).to_contain_text("Completed")
    assert find_accessibility_violations(page) == []
    page.get_by_role("button", name="Undo").click()
    expect(page.get_by_role("status")).to_contain_text("Reopened")
    reopened = worklist_harness.reload_task(task)
    assert (reopened.status, reopened.outcome, reopened.flag_ended) == ("requested", None, None)
    assert (reopened.closed_by, reopened.first_contact) == (None, None)


def test_draft_note_survives_reassignment_and_session_timeout(worklist_harness, log_in):
    worklist_harness.create_discharge("p1")
    page = log_in("nurse")
    open_panel(page, "Name p1", "Needs an interpreter").get_by_text("Hand over").click()
    expect(page.get_by_label("Hand over to")).to_be_visible()
    expect(page.get_by_label("Note")).to_have_value("Needs an interpreter")

    page.route("**/refresh*", lambda route: route.fulfill(status=304))
    expire_sessions(worklist_harness)
    page.get_by_label("Note").fill("Needs a Polish interpreter")
    page.get_by_role("button", name="No answer").click()
    expect(page.locator("main")).to_contain_text("Your note is kept")
    page.get_by_role("link", name="Sign in").click()
    enter_credentials(page, "nurse")
    expect(page.get_by_text("You have not yet saved your note")).to_contain_text("Name p1")
    panel = open_panel(page, "Name p1")
    expect(panel.get_by_label("Note")).to_have_value("Needs a Polish interpreter")
    panel.get_by_role("button", name="No answer").click()
    expect(page.locator(".step")).to_contain_text("Needs a Polish interpreter")
    expect(open_panel(page, "Name p1").get_by_label("Note")).to_have_value("")


def test_conversation_shows_the_current_risk_and_the_reason_it_is_open(worklist_harness, log_in):
    worklist_harness.process_event(12, [], build_scored_contact(5, 0.31), build_scored_contact(12, 0.14))
    page = log_in(None)
    for path in ("/", "/patient?id=p1"):
        page.goto(path)
        expect(page.locator(".chance")).to_have_text("14%")
        expect(page.locator("main")).to_contain_text("Still open because the risk was 31% on 9 Mar 2024")
    (row,) = download_rows(page, "/")
    assert (row["risk_percent"], "31%" in row["reason"]) == ("14.0", True)


def test_missed_planning_still_counts_after_the_discharge(worklist_harness, log_in):
    def report_stays(day, end):
        for patient in ("a", "b", "c"):
            current = build_stay(0, end, f"stay-{patient}")
            worklist_harness.process_event(
                day, [current], build_scored_point(current, program="cancer-48h"), patient=patient
            )

    report_stays(2, None)
    post_as_colleague(worklist_harness, worklist_harness.tasks[0], "attempt:Waiting for family")
    report_stays(4, 4)
    for task in worklist_harness.tasks:
        assert task.step == "outreach"
    page = log_in(None)
    page.goto("/manager")
    expect(page.locator(".tiles")).to_contain_text(re.compile(r"Tried by the due time\s*33%"))


class TestSharedTeam:
    @pytest.fixture
    def pathways(self):
        return {"transition": {"weekly_capacity": 20}}

    def test_a_facilitys_manager_sees_the_teams_total(self, worklist_harness, log_in):
        for index in range(7):
            worklist_harness.create_discharge(f"p{index}", facility="north" if index < 2 else "south")
        page = log_in("north-manager")
        page.goto("/manager")
        expect(page.locator("figure")).to_contain_text("This week 7 for the whole team, 2 of them from your")
        assert "0, 0, 0, 0, 0, 0, 0, 7" in page.content()
        expect(page.locator("main")).not_to_contain_text("south")


def test_the_audit_trail_is_searched_by_any_record_number_and_by_action(worklist_harness, log_in):
    worklist_harness.create_discharge("p", record_number="AB-100")
    identifiers = [
        fhir_builders.build_record_number("AB-200"),
        fhir_builders.build_record_number("AB-50") | {"use": "old"},
    ]
    retired = fhir_builders.build_patient(
        "q",
        identifier=[fhir_builders.build_record_number("ZZ-9")],
        link=[{"type": "replaced-by", "other": {"reference": "Patient/p"}}],
    )
    deliver_feed(
        worklist_harness,
        to_timestamp(5),
        fhir_builders.build_patient(identifier=identifiers),
        retired,
        *HIGH_RISK_STAY,
    )
    page = log_in("head-nurse")
    page.goto("/patient?id=p")
    for number in ("ab-200", "ab100", "AB-50", "zz-9", "P"):
        page.goto(f"/audit?patient={number}")
        expect(page.locator("tbody")).to_contain_text("Viewed the list")
    page.get_by_label("What").select_option(label="Viewed the patient")
    page.get_by_role("button", name="Find").click()
    expect(page.locator("tbody td:nth-child(3)")).to_have_text(["Viewed the patient"])
    page.goto("/audit?patient=ab-20")
    expect(page.get_by_text("No entry matches")).to_be_visible()


def test_search_ignores_punctuation_spacing_and_ligatures(worklist_harness, log_in):
    names = {
        "obrien": "Pat O’Brien",
        "weiss": "Eva Weiß",
        "mueller": "Jo Müller",
        "delacruz": "Al de la Cruz",
    }
    names |= {"strauß": "Max Strauss", "778899": "Megan Nolan", "mr778-899": "Megan Nolan"}
    for index, name in enumerate(dict.fromkeys(names.values())):
        worklist_harness.create_discharge(
            f"p{index}", name=name, record_number="MR 778 899" if name == "Megan Nolan" else None
        )
    page = log_in(None)
    for query, name in [*names.items(), ("ann", None)]:
        page.get_by_label("Name or record number").fill(query)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        expect(page.locator(".who h2")).to_have_text([name] if name else [])


def test_a_median_keeps_its_minutes_and_a_rejected_note_is_marked(worklist_harness, log_in):
    task = worklist_harness.create_discharge("p1")
    worklist_harness.now += HOUR + 50 * 60
    post_as_colleague(worklist_harness, task, "attempt:No answer")
    assert post_as_colleague(worklist_harness, task, "complete:Reached, no concerns", "She is fine") == 409
    page = log_in(None)
    expect(page.locator(".step")).to_contain_text(re.compile("She is fine.*Not applied"))
    expect(open_panel(page, "Name p1").locator(".note")).to_contain_text("Not applied")
    page.goto("/manager")
    expect(page.locator(".tiles")).to_contain_text("1 h 50 min")
