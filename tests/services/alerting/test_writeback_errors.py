import time
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from typer.testing import CliRunner

from afterward.database import outbox, tables
from afterward.errors import TransientError, UserError
from afterward.fhir.client.client import FhirClient
from afterward.site_config.writeback import WritebackSettings
from afterward_alerting.writeback.fhir_repository import FhirRepository, WriteRejectedError
from afterward_alerting.writeback.patients import find_remote_patient_id
from afterward_cli.main import app
from tests.support.alerting_harness import LOW, build_scored_contact, build_scored_point, build_stay
from tests.support.fake_fhir_server import run_fake_fhir_server
from tests.support.servers import wait_until
from tests.support.writeback_harness import (
    LIVE,
    create_live_harness,
    get_outbox_stats,
    run_writeback_service,
    run_writeback_until_idle,
)

DISCHARGED_STAY = build_stay()


@pytest.fixture
def server():
    with run_fake_fhir_server() as server:
        yield server


@pytest.fixture
def alerting_harness(database, server):
    alerting_harness = create_live_harness(database, server.url)
    alerting_harness.process_event(5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY))
    return alerting_harness


def intercept_once(server, line, action):
    """Make `server` call `action` before the next request that starts with `line`, and send its result if
    any.
    """

    def intercept_request(request):
        if request.line.startswith(line):
            server.interceptor = lambda _: None
            return action()
        return None

    server.interceptor = intercept_request


def get_remote_statuses(server, resource_type="Task"):
    return [resource["status"] for resource in server.list_resources(resource_type)]


@pytest.mark.parametrize(
    ("pathways", "steps"),
    [
        ({}, []),
        ({"transition": LIVE["transition"]}, ["outreach"]),
        (LIVE | {"conversation": {"live": True, "harm_ratio": 4}}, ["outreach"]),
        (LIVE, ["conversation", "outreach"]),
    ],
)
@pytest.mark.parametrize("original_pathways", [{}, LIVE])
def test_only_pathways_that_are_live_now_are_written(database, server, original_pathways, pathways, steps):
    create_live_harness(database, server.url, original_pathways).process_event(
        5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY), build_scored_contact(5)
    )
    run_writeback_until_idle(create_live_harness(database, server.url, pathways))
    assert sorted(task["code"]["coding"][0]["code"] for task in server.list_resources("Task")) == steps
    assert len(server.list_resources("RiskAssessment")) == len(steps)


def test_shadow_assessment_is_never_written(database, server):
    alerting_harness = create_live_harness(database, server.url)
    alerting_harness.process_event(5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY, may_alert=False))
    run_writeback_until_idle(alerting_harness)
    assert server.requests == ["GET /metadata"]


def test_missing_capabilities_error_suggests_observations(alerting_harness, server, tmp_path):
    site = tmp_path / "site.toml"
    site.write_text(f'[writeback]\nurl = "{server.url}"')
    assert "offers all" in CliRunner().invoke(app, ["writeback", "check", "--site", str(site)]).output
    server.interactions = {"Patient": ["read"], "Flag": ["read"], "Observation": ["create"]}
    with pytest.raises(UserError, match=r"RiskAssessment.*writeback\.observations"):
        run_writeback_until_idle(alerting_harness)
    assert get_outbox_stats(alerting_harness) == (2, [])


def test_remote_closing_between_read_and_write_takes_precedence(alerting_harness, server):
    run_writeback_until_idle(alerting_harness)
    alerting_harness.process_event(6, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY, 0.6))
    intercept_once(
        server,
        "PUT /Task",
        lambda: server.store(server.list_resources("Task")[0] | {"status": "completed"}) and None,
    )
    run_writeback_until_idle(alerting_harness)
    assert (get_remote_statuses(server), get_remote_statuses(server, "Flag"), alerting_harness.statuses) == (
        ["completed"],
        ["inactive"],
        ["completed"],
    )


@pytest.mark.parametrize(("dead", "status"), [(False, "in-progress"), (True, "cancelled")])
def test_task_started_remotely_survives_rescoring_but_not_death(alerting_harness, server, dead, status):
    run_writeback_until_idle(alerting_harness)
    server.store(server.list_resources("Task")[0] | {"status": "in-progress"})
    alerting_harness.process_event(6, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY, LOW), dead=dead)
    run_writeback_until_idle(alerting_harness)
    assert (alerting_harness.statuses, get_remote_statuses(server), get_remote_statuses(server, "Flag")) == (
        [status],
        [status],
        ["inactive"],
    )


def test_unversioned_server_keeps_local_and_remote_changes(alerting_harness, server):
    server.supports_versions = False
    run_writeback_until_idle(alerting_harness)
    server.store(
        server.list_resources("Task")[0] | {"status": "accepted", "owner": {"reference": "Practitioner/7"}}
    )
    run_writeback_until_idle(alerting_harness)
    assert (alerting_harness.statuses, get_remote_statuses(server), alerting_harness.open_task.owner) == (
        ["accepted"],
        ["accepted"],
        "Practitioner/7",
    )
    alerting_harness.update_task(alerting_harness.open_task, status="on-hold")
    run_writeback_until_idle(alerting_harness)
    assert alerting_harness.statuses == get_remote_statuses(server) == ["on-hold"]


@pytest.mark.parametrize("status", ["received", "ready"])
def test_server_acknowledgement_is_kept_and_is_not_user_activity(alerting_harness, server, status):
    run_writeback_until_idle(alerting_harness)
    server.store(server.list_resources("Task")[0] | {"status": status})
    run_writeback_until_idle(alerting_harness)
    assert (alerting_harness.statuses, get_remote_statuses(server)) == (["requested"], [status])
    alerting_harness.process_event(6, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY, LOW))
    run_writeback_until_idle(alerting_harness)
    assert alerting_harness.statuses == get_remote_statuses(server) == ["cancelled"]


def test_malformed_remote_task_is_rejected_without_blocking_others(alerting_harness, server):
    server.store({"resourceType": "Task", "id": alerting_harness.open_task.id, "owner": "Name p1"})
    run_writeback_until_idle(alerting_harness)
    waiting, (error,) = get_outbox_stats(alerting_harness)
    assert (waiting, "p1" in error, len(server.list_resources("RiskAssessment"))) == (0, False, 1)


def test_rule_cancellation_on_server_does_not_close_task_after_restore(alerting_harness, server):
    alerting_harness.process_event(6, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY, LOW))
    run_writeback_until_idle(alerting_harness)
    with alerting_harness.database.write() as connection:
        for table in (tables.tasks, tables.outbox):
            connection.execute(table.delete())
    alerting_harness.process_event(7, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY))
    run_writeback_until_idle(alerting_harness)
    assert alerting_harness.statuses == get_remote_statuses(server) == ["requested"]


def test_retry_after_is_honoured(alerting_harness, server):
    request_times = []
    intercept_once(
        server, "PUT", lambda: request_times.append(time.monotonic()) or (429, {"Retry-After": "2"}, {})
    )
    with run_writeback_service(alerting_harness):
        wait_until(lambda: request_times, "the first write", 10)
        request_count = len(server.requests)
        wait_until(lambda: len(server.requests) > request_count, "the next request", 10)
        assert time.monotonic() - request_times[0] >= 2
        wait_until(lambda: get_outbox_stats(alerting_harness) == (0, []), "the outbox to empty", 10)


def test_expired_token_is_renewed_and_failed_authentication_loses_nothing(database, server, tmp_path):
    pem = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (key := tmp_path / "key.pem").write_bytes(ec.generate_private_key(ec.SECP384R1()).private_bytes(*pem))
    smart = {"client_id": "us", "key_id": "k", "private_key_file": key, "token_url": f"{server.url}/token"}
    alerting_harness, accepted = create_live_harness(database, server.url, **smart), []

    def intercept_request(request):
        if request.line == "POST /token":
            return 200, {}, {"access_token": f"t{server.requests.count(request.line)}"}
        return (
            (401, {}, {})
            if request.command == "PUT" and request.headers["Authorization"] not in accepted
            else None
        )

    server.interceptor = intercept_request
    alerting_harness.process_event(5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY))
    with pytest.raises(TransientError, match="401"):
        run_writeback_until_idle(alerting_harness)
    assert get_outbox_stats(alerting_harness)[0] == 2
    accepted.append("Bearer t4")
    run_writeback_until_idle(alerting_harness)
    assert (get_remote_statuses(server), get_outbox_stats(alerting_harness)) == (["requested"], (0, []))


def test_rejected_write_omits_response_body_and_blocks_no_other(alerting_harness, server):
    server.interceptor = lambda request: (
        (403, {}, {"issue": "Not for Name p1"}) if request.line.startswith("PUT /Task") else None
    )
    run_writeback_until_idle(alerting_harness)
    assert (get_outbox_stats(alerting_harness), len(server.list_resources("RiskAssessment"))) == (
        (0, ["the server would not take a Task (403)"]),
        1,
    )


def test_persistently_failing_write_blocks_no_other(alerting_harness, server):
    server.interceptor = lambda request: (500, {}, {}) if request.line.startswith("GET /Task/") else None
    for _ in range(2):
        with pytest.raises(TransientError):
            run_writeback_until_idle(alerting_harness)
    assert (get_outbox_stats(alerting_harness)[0], len(server.list_resources("RiskAssessment"))) == (1, 1)


def test_write_is_retried_until_patient_exists(alerting_harness, server):
    patient = server.resources.pop("Patient/p1")
    run_writeback_until_idle(alerting_harness)
    assert (get_outbox_stats(alerting_harness)[0], get_remote_statuses(server)) == (2, [])
    server.store(patient)
    with alerting_harness.database.write() as connection:
        outbox.retry_failed(connection, alerting_harness.now)
    run_writeback_until_idle(alerting_harness)
    assert get_remote_statuses(server) == ["requested"]


def test_a_change_made_while_a_record_is_being_sent_is_sent_too(alerting_harness, server):
    intercept_once(server, "PUT /Flag", lambda: alerting_harness.update_task(status="completed") and None)
    run_writeback_until_idle(alerting_harness)
    assert (get_remote_statuses(server), get_remote_statuses(server, "Flag")) == (["completed"], ["inactive"])


def test_ignored_search_parameter_matches_no_wrong_patient(database, server):
    alerting_harness = create_live_harness(database, server.url, patients="identifier")
    alerting_harness.process_event(5, [DISCHARGED_STAY], build_scored_point(DISCHARGED_STAY))
    run_writeback_until_idle(alerting_harness)
    assert (get_remote_statuses(server), get_outbox_stats(alerting_harness)[0]) == ([], 2)


def test_duplicate_record_number_is_detected_on_later_page(server):
    def serve_page(request):
        if not request.line.startswith("GET /Patient?"):
            return None
        first = "identifier" in request.line
        number = {"system": "urn:test:mrn", "value": "111"}
        patient = {"resourceType": "Patient", "id": f"first-{first}", "identifier": [number]}
        links = [{"relation": "next", "url": f"{server.url}/Patient?page=2"}] * first
        return 200, {}, {"resourceType": "Bundle", "link": links, "entry": [{"resource": patient}]}

    server.interceptor = serve_page
    with FhirClient(settings := WritebackSettings(url=server.url, patients="identifier"), "") as client:
        patient_record = SimpleNamespace(record_system="urn:test:mrn", record_number="111")
        with pytest.raises(WriteRejectedError, match="several Patients"):
            find_remote_patient_id(FhirRepository(client), settings, patient_record)
