"""The worklist in real Chromium, signed in through a real OpenID provider, writing to a real HAPI server."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import find_accessibility_violations
from tests.support.chart_factory import build_inpatient_chart
from tests.support.servers import wait_until
from tests.support.writeback_harness import run_writeback_service

pytestmark = pytest.mark.peers


class TestWithFhirServer:
    @pytest.fixture
    def writeback(self, hapi):
        return {"url": hapi.url}

    def test_a_nurse_signs_in_claims_and_completes_a_task_and_the_server_shows_it(
        self, worklist_harness, log_in, hapi
    ):
        hapi.put({"resourceType": "Patient", "id": "in-browser"})
        task = worklist_harness.create_discharge("in-browser", name="Ada Example")
        worklist_harness.create_oncology_visit("not-hers", name="Hidden Example")

        def wait_for_remote_status(status):
            wait_until(lambda: hapi.http.get(f"Task/{task.id}").json().get("status") == status, status)
            return hapi.http.get(f"Task/{task.id}").json()

        with run_writeback_service(worklist_harness):
            page = log_in("nurse")
            expect(page.locator(".task")).to_have_count(1)
            page.get_by_role("button", name="Claim Ada Example").click()
            assert wait_for_remote_status("accepted")["owner"]["display"] == "Test nurse"
            page.get_by_role("button", name="Record for Ada Example").click()
            page.get_by_role("button", name="Follow-up visit booked").click()
            expect(page.get_by_role("heading", name="Nobody to follow up")).to_be_visible()
            assert (
                wait_for_remote_status("completed")["output"][0]["valueCodeableConcept"]["text"]
                == "Follow-up visit booked"
            )
            wait_until(
                lambda: hapi.http.get(f"Flag/{task.flag_id}").json()["status"] == "inactive", "the Flag"
            )

        page.get_by_role("button", name="Sign out").click()
        page.get_by_role("link", name="Sign in").click()
        expect(page.get_by_label("User")).to_be_visible()


def test_new_tasks_appear_while_a_half_written_note_survives_a_colleagues_change(worklist_harness, log_in):
    task = worklist_harness.create_discharge("p1", name="Ada Example")
    page = log_in("nurse")
    page.get_by_role("button", name="Record for Ada Example").click()
    page.get_by_role("dialog").get_by_label("Note").fill("Her son rang back")

    task = worklist_harness.update_task(task, status="accepted", owner="colleague")
    worklist_harness.create_discharge("p2", name="<script>alert(1)</script>")
    expect(page.get_by_role("heading", name="<script>alert(1)</script>", exact=True)).to_be_visible()
    expect(page.get_by_role("dialog").get_by_text("This task has just changed")).to_be_visible()
    page.route("**/refresh*", lambda route: route.fulfill(status=304))
    worklist_harness.update_task(task, status="completed", outcome="Reached, no concerns")
    page.get_by_role("button", name="No answer").click()
    expect(page.get_by_role("alert")).to_contain_text("was not applied")
    expect(page.locator(".history")).to_contain_text("Her son rang back")
    assert find_accessibility_violations(page) == []
    page.reload()
    expect(page.locator(".history").get_by_text("Her son rang back")).to_have_count(1)


def test_click_outside_an_open_panel_claims_no_task(worklist_harness, log_in):
    worklist_harness.create_discharge("p1")
    page = log_in(None, has_touch=True)
    claim = page.get_by_role("button", name="Claim Name p1").bounding_box()
    for press in (page.mouse.click, page.touchscreen.tap):
        page.get_by_role("button", name="Record for Name p1").click()
        press(claim["x"] + 20, claim["y"] + 20)
        expect(page.get_by_role("dialog")).to_be_hidden()
    page.reload()
    assert not worklist_harness.open_task.has_user_activity


def test_the_second_half_of_a_double_click_records_nothing(worklist_harness, log_in):
    worklist_harness.create_discharge("p1")
    page = log_in(None)
    page.get_by_role("button", name="Record for Name p1").click()
    page.get_by_role("button", name="Patient declined").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.get_by_role("button", name="No answer").click()
    expect(page.get_by_role("status")).to_contain_text("Attempt: No answer")


def test_a_task_is_done_by_keyboard_alone(worklist_harness, log_in):
    worklist_harness.create_discharge("p1", 0.5)
    second, third = worklist_harness.create_discharge("p2", 0.3), worklist_harness.create_discharge("p3", 0.2)
    page = log_in(None)
    assert page.url == f"{worklist_harness.site.access.public_url}/"
    page.keyboard.type("jjc")
    expect(page.get_by_role("status")).to_contain_text("Claimed")
    expect(page.locator(f"#{second.id}")).to_be_focused()
    page.keyboard.press("r")
    for key in ("Tab", "Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("status")).to_contain_text("Completed: Reached, no concerns")
    assert [task.patient for task in worklist_harness.tasks if not task.is_open] == ["p2"]
    expect(page.locator(f"#{third.id}")).to_be_focused()


@pytest.mark.parametrize("width", [1366, 768])
def test_every_page_empty_and_full_passes_axe_and_fits_the_screen(worklist_harness, log_in, tmp_path, width):
    page = log_in(None, viewport={"width": width, "height": 900}, has_touch=width < 1000)

    def check_pages(*paths):
        for path in paths:
            page.goto(path)
            assert find_accessibility_violations(page) == [], path
            assert page.evaluate("document.documentElement.scrollWidth") <= width, path

    check_pages("/", "/call-sheet", "/manager", "/audit?actor=nobody", "/patient?id=p1")
    worklist_harness.create_discharge("p1", 0.2, day=-40)
    worklist_harness.create_discharge(
        "late", day=1, name="Wolfeschlegelsteinhausenbergerdorff" * 2, enough_data=False
    )
    worklist_harness.update_task(
        worklist_harness.create_discharge("p2"), status="completed", outcome="Reached, no concerns"
    )
    worklist_harness.create_oncology_visit("p1")
    worklist_harness.charts["p1"] = build_inpatient_chart(
        tmp_path, worklist_harness.site, "p1", since=1, until=5, sodium=[139, 126]
    )
    check_pages("/patient?id=p1", "/call-sheet", "/manager?penalty=0", "/audit", "/?queue=closed", "/")
    page.get_by_role("button", name="Record for Name p1").click()
    assert page.get_by_role("dialog").evaluate("panel => panel.scrollWidth <= panel.clientWidth")
    assert find_accessibility_violations(page) == []


def test_fhir_api_responses_pass_validation(worklist_harness, validate_fhir):
    worklist_harness.create_discharge("p1")
    operator = worklist_harness.create_operator_client()
    operator.submit_action(worklist_harness.create_discharge("p2"), "attempt:No answer", note="Rang twice")
    paths = [
        "metadata",
        "Task",
        "Flag?_count=1",
        "RiskAssessment",
        "Task?patient=nobody",
        "Task/none",
        "Task?x=1",
    ]
    assert validate_fhir([operator.get(f"/fhir/{path}").json() for path in paths]) == []
