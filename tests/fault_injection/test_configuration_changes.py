"""A removed program and a backfill, on the real servers."""

import json
from contextlib import closing
from dataclasses import replace

import pytest

from afterward.database.connection import Database
from afterward.programs import PROGRAMS
from afterward.timestamps import DAY, to_iso
from tests.support.alerting_harness import AlertingHarness, build_scored_point, build_stay, to_timestamp
from tests.support.chart_factory import build_inpatient_chart
from tests.support.fake_oidc_provider import FakeOidcProvider
from tests.support.fhir_builders import build_encounter, build_patient
from tests.support.processes import SERVICES, TOKEN, Installation, build_cluster_settings
from tests.support.worklist_harness import WorklistHarness

pytestmark = pytest.mark.faults


def test_task_of_a_removed_program_stays_visible_and_services_continue(
    tmp_path, kafka_server, redis_server, postgres_server, monkeypatch
):
    settings = build_cluster_settings(
        kafka_server, redis_server, postgres_server, "removed-program", "native"
    )
    with Installation(
        tmp_path, **settings, worklist_token=TOKEN, now=to_iso(to_timestamp(6))
    ) as installation:
        alerting_harness, discharge = AlertingHarness(installation.deployment.database), build_stay(3, 5)
        with monkeypatch.context() as previous_release:
            previous_release.setitem(PROGRAMS, "stroke", replace(PROGRAMS["heart-failure"], name="stroke"))
            alerting_harness.process_event(
                5, [discharge], build_scored_point(discharge, 0.4, "stroke"), patient="p"
            )
        task = alerting_harness.open_task

        *_, worklist = (installation.start(service) for service in (*SERVICES, "worklist"))
        other = {"subject": {"reference": "Patient/other"}}
        feed = [
            build_patient(),
            build_encounter("e1", to_iso(to_timestamp(3)), to_iso(to_timestamp(5))),
            build_patient("other"),
            build_encounter(
                "e2", to_iso(to_timestamp(5) - 20 * DAY), to_iso(to_timestamp(5)), priority="EM", **other
            ),
        ]
        installation.produce(json.dumps(resource).encode() for resource in feed)
        installation.wait_until_idle()

        open_tasks = {task.patient: task for task in alerting_harness.tasks if task.is_open}
        assert (open_tasks.keys(), open_tasks["p"].id) == ({"p", "other"}, task.id)
        for path in ("/", "/patient?id=p", "/fhir/Task", "/fhir/Flag", "/fhir/RiskAssessment", "/monitoring"):
            assert worklist.request("GET", path, authenticated=True).status_code == 200, path
        for path in ("/", "/fhir/Task"):
            assert task.id in worklist.request("GET", path, authenticated=True).text


def test_cards_and_alerting_use_one_threshold_across_a_backfill(tmp_path, postgres_server):
    pathways = {"transition": {"live": True, "weekly_capacity": 1}}
    with closing(Database(postgres_server.create_database())) as database, FakeOidcProvider() as issuer:
        database.migrate()
        worklist_harness = WorklistHarness(database, issuer, pathways=pathways)
        worklist_harness.now = to_timestamp(15)
        worklist_harness.charts["p1"] = build_inpatient_chart(
            tmp_path, worklist_harness.site, "p1", since=0, until=15
        )

        def get_card_indicator():
            [card] = worklist_harness.fetch_cards("p1", hook="encounter-discharge", encounter="stay-p1")
            return card["indicator"]

        def get_threshold(name, end, probability, history=False):
            discharge = build_stay(end - 2, end, name)
            pair = build_scored_point(discharge, probability, point_fields={"history": history})
            [assessment] = worklist_harness.process_event(15, [discharge], pair, patient=name).assessments
            return assessment.threshold

        try:
            assert get_card_indicator() == "warning"  # a risk of 12%, over the break-even risk
            assert get_threshold("before", 15, 0.5) == pytest.approx(0.117, abs=1e-3)
            for index, probability in enumerate((0.5, 0.6, 0.7)):
                get_threshold(f"backfill-{index}", 10, probability, history=True)
            assert (get_card_indicator(), get_threshold("after", 15, 0.5)) == ("info", 0.7)
            get_threshold("late", 10, 0.9)
            assert get_threshold("last", 15, 0.5) == 0.7
        finally:
            issuer.shutdown()
