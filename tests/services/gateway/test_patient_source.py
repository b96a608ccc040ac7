"""Patient-mode sources: triggers, the schedule, restarts, identity and erasure."""

import time

import pytest

from afterward.bus.base import FHIR_EVENTS
from afterward.errors import TransientError
from afterward.runtime import metrics
from afterward.timestamps import to_iso
from afterward_cli.maintenance.erasure import erase_patient_data
from afterward_gateway.sources.patient_searches import build_identifier_url
from tests.support import fhir_builders
from tests.support.embedded_harness import build_subject, read_feature_rows, read_tasks
from tests.support.stub_http_server import StubResponse
from tests.support.vendor_harness import (
    SEARCHES,
    VendorHarness,
    build_adt,
    build_server_resources,
    stub_searches,
    write_site_file,
)


@pytest.fixture
def harness(tmp_path, server):
    stub_searches(server, build_server_resources("ehr"))
    with VendorHarness(write_site_file(tmp_path, "cerner", server.url, SEARCHES)) as vendor_harness:
        yield vendor_harness


def count_fetches(server):
    return len(server.get_requests("/fhir/Observation"))


def test_adt_events_fill_one_chart_and_the_feed_ends_the_stay(harness, server):
    harness.run_pass("03-01 08:01", build_adt("A01"))
    harness.run_pass("03-15 12:01", build_adt("A03"))
    [(patient_id, row)] = read_feature_rows(harness.deployment).items()
    assert (patient_id, row["sodium_last"], row["charlson"], row["ed_visits_180d"]) == ("ehr", 125, 6, 1)
    assert [task.status for task in read_tasks(harness.deployment)] == ["requested"]
    assert server.calls[0].query == {"identifier": f"{fhir_builders.MRN}|100"}
    assert len(harness.load_chart("ehr").visits.all) == 2

    # Late coding references the server's Encounter, and must count for the feed's stay.
    late_code = fhir_builders.build_condition(
        "late", "I50.9", "03-16 08:00", encounter={"reference": "Encounter/ehr-stay"}, **build_subject("ehr")
    )
    stub_searches(server, [*build_server_resources("ehr"), late_code])
    bus = harness.deployment.bus
    end_offsets = bus.get_end_offsets(FHIR_EVENTS)
    harness.run_pass("03-16 09:00")
    [batch] = bus.scan(FHIR_EVENTS, end_offsets, bus.get_end_offsets(FHIR_EVENTS))
    assert [b"Encounter/VISITS-V100" in record.value for record in batch.records] == [True]


def test_the_schedule_survives_restarts_and_ends_with_the_coding_window(harness, server):
    for pass_time, documents, expected_count in [
        ("03-01 08:01", [build_adt("A01")], 1),
        ("03-01 14:00", [build_adt("A08")], 1),
        ("03-03 07:00", [], 2),
        ("03-03 07:44", [], 2),
        ("03-03 07:45", [], 3),
        ("03-03 08:00", [], 4),
        ("03-15 12:01", [build_adt("A03")], 5),
        ("03-22 11:00", [], 6),
        ("03-22 12:00", [], 7),
        ("04-22 12:00", [], 7),
    ]:
        harness.restart_source()
        harness.run_pass(pass_time, *documents)
        assert count_fetches(server) == expected_count, pass_time


def test_a_fetch_that_failed_is_repeated_after_a_restart(harness, server):
    server.set_responses("/fhir/Condition", StubResponse(status=503))
    with pytest.raises(TransientError):
        harness.run_pass("03-15 12:01", build_adt("A03"))
    harness.restart_source()
    server.set_responses("/fhir/Condition", StubResponse(status=403))
    harness.run_pass("03-15 12:03")
    assert (count_fetches(server), harness.source.count_failing_fetches()) == (1, 1)
    stub_searches(server, build_server_resources("ehr"))
    harness.run_pass("03-15 12:06")
    assert read_feature_rows(harness.deployment)["ehr"]["charlson"] == 6
    assert harness.source.count_failing_fetches() == 0


SIU = (
    b"MSH|^~\\&|ADT|GH|||202403010800||SIU^S12|1|P|2.5\rSCH|1\r"
    b"PID|1||100^^^GH^MR||Doe^Jane||19500601|F\rAIS|1||ONC|202403101000"
)
APPOINTMENT = {
    "resourceType": "Appointment",
    "id": "a",
    "status": "booked",
    "start": "2024-03-10T10:00:00Z",
    "participant": [{"actor": {"reference": "Practitioner/1"}}, {"actor": {"reference": "Patient/ehr"}}],
}
PLANNED_ENCOUNTER = fhir_builders.build_encounter(
    "e", "03-10 10:00", status="planned", subject={"identifier": fhir_builders.build_record_number("100")}
)


@pytest.mark.parametrize("document", [SIU, APPOINTMENT, PLANNED_ENCOUNTER], ids=["SIU", "id", "identifier"])
def test_an_appointment_is_fetched_on_arrival_and_before_its_start(harness, server, document):
    harness.run_pass("03-01 08:01", document)
    harness.run_pass("03-10 09:44")
    assert count_fetches(server) == 1
    harness.run_pass("03-10 09:45")
    assert (count_fetches(server), list(harness.load_chart("ehr").results)) == (2, ["sodium"])


def test_the_gateway_stores_appointments_only_with_a_patient_source(idle_gateway, server):
    for sources in ([], [{"url": server.url, "mode": "patient"}]):
        with idle_gateway.serve(sources=sources) as gateway:
            gateway.http.post("/ingest", json=APPOINTMENT).raise_for_status()
        assert gateway.read_keys() == ["Appointment/a"] * len(sources)


@pytest.mark.parametrize(
    "changes", [[{"birthDate": "1960-01-01"}], [{"identifier": []}], [{}, {"id": "duplicate"}]]
)
def test_nothing_is_fetched_without_one_matching_patient(harness, server, changes):
    stub_searches(server, [build_server_resources("ehr")[0] | change for change in changes])
    harness.run_pass("03-15 12:01", build_adt("A03"))
    assert ([call.path for call in server.calls], harness.load_chart("ehr")) == (["/fhir/Patient"], None)
    harness.run_pass("03-15 12:02")
    assert metrics.PATIENT_FETCHES.labels(server.url, "unmatched")._value.get() >= len(server.calls) == 2


def test_test_messages_and_unmapped_authorities_send_no_request(harness, server):
    harness.run_pass("03-01 08:01", build_adt("A01", processing_id="T"), build_adt("A01", "7", "OTHER"), b"{")
    assert server.calls == []


def test_erasure_cancels_fetches_and_a_new_admission_does_not_restore_old_resources(harness, server):
    harness.run_pass("03-01 08:01", build_adt("A01"))
    erase_patient_data(harness.deployment, "ehr")
    harness.run_pass("03-02 08:01")
    assert (count_fetches(server), harness.load_chart("ehr")) == (1, None)
    new_result = fhir_builders.build_observation("new", 140, to_iso(time.time() + 60), **build_subject("ehr"))
    stub_searches(server, [*build_server_resources("ehr"), new_result])
    harness.run_pass("03-02 08:02", build_adt("A01"))
    chart = harness.load_chart("ehr")
    assert ([result.value for result in chart.results["sodium"]], len(chart.visits.all)) == ([140], 1)


def test_search_delimiters_in_an_identifier_are_escaped():
    assert build_identifier_url("urn:x", "1,2") == "Patient?identifier=urn%3Ax%7C1%5C%2C2"
