"""A disposition that no mapping explains may mean a death, so nobody is told to call the patient."""

import pytest

from afterward.fhir.output.alerts import build_task_resource
from afterward.snapshots.builder import build_snapshot
from afterward_scoring.handler import ScoringHandler
from afterward_worklist.formatting import format_step_title
from tests.support.alerting_harness import HIGH, build_scored_point, build_stay
from tests.support.fake_fhir_server import run_fake_fhir_server
from tests.support.fhir_builders import ParsedFeed, build_concept, build_encounter, build_patient
from tests.support.writeback_harness import create_live_harness, get_outbox_stats, run_writeback_until_idle

UNMAPPED, HOME = build_stay(unmapped_disposition="EXP"), build_stay(disposition="home")


@pytest.fixture
def server():
    with run_fake_fhir_server() as server:
        yield server


@pytest.mark.parametrize(("system", "code"), [("https://hospital.example/exit", "EXP"), (None, "20")])
def test_task_asks_to_verify_the_destination_and_shows_the_code(alerting_harness, system, code):
    details = {"dischargeDisposition": build_concept(system, code)}
    admission = build_encounter("e", "03-01 12:00", "03-20 12:00", priority="EM", hospitalization=details)
    feed = ParsedFeed(build_patient(), admission, until="03-20 13:00")
    alerting_harness.handle(
        *ScoringHandler(None, alerting_harness.site, live=True).score(
            [build_snapshot(feed.charts[0], feed.until).snapshot]
        )
    )
    for text in (
        build_task_resource(alerting_harness.open_task)["description"],
        format_step_title(alerting_harness.open_task),
    ):
        assert text.startswith("Verify the destination")
        assert code in text
        assert "Call the patient" not in text


def test_task_is_written_back_only_once_the_disposition_is_mapped(database, server):
    alerting_harness = create_live_harness(database, server.url)
    alerting_harness.process_event(5, [UNMAPPED], build_scored_point(UNMAPPED))
    run_writeback_until_idle(alerting_harness)
    assert (
        server.list_resources("Task"),
        server.list_resources("Flag"),
        get_outbox_stats(alerting_harness),
    ) == ([], [], (0, []))
    assert not [line for line in server.requests if line.startswith("GET /Task?")]
    alerting_harness.process_event(6, [HOME], build_scored_point(HOME))
    run_writeback_until_idle(alerting_harness)
    [task] = server.list_resources("Task")
    assert task["description"].startswith("Call the patient")


@pytest.mark.parametrize(
    ("earlier", "program"), [(build_stay(end=None), "cancer-48h"), (HOME, "general-discharge")]
)
def test_previously_written_task_is_updated(database, server, earlier, program):
    alerting_harness = create_live_harness(database, server.url)
    alerting_harness.process_event(5, [earlier], build_scored_point(earlier, HIGH, program))
    run_writeback_until_idle(alerting_harness)
    alerting_harness.process_event(6, [UNMAPPED], build_scored_point(UNMAPPED))
    run_writeback_until_idle(alerting_harness)
    [task] = server.list_resources("Task")
    assert task["description"].startswith("Verify the destination")
