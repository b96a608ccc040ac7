"""Write-back to a real HAPI server, and validation of the output resources with HAPI's validator."""

import uuid
from contextlib import closing

import pytest

from afterward.database import outbox, tables
from afterward.database.connection import Database
from afterward_alerting.writeback.supporting_resources import build_observation_resource
from tests.support.alerting_harness import (
    HIGH,
    LOW,
    AlertingHarness,
    build_scored_contact,
    build_scored_point,
    build_stay,
)
from tests.support.output_fixtures import CODE, build_all_output_resources
from tests.support.servers import wait_until
from tests.support.writeback_harness import (
    create_live_harness,
    get_outbox_stats,
    run_writeback_service,
    run_writeback_until_idle,
)

pytestmark = pytest.mark.peers


@pytest.fixture
def database(tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/ledger.db")) as database:
        database.migrate()
        yield database


@pytest.fixture
def alerting_harness(database, hapi):
    return create_live_harness(database, hapi.url)


def generate_id():
    return f"w{uuid.uuid4().hex[:12]}"


def create_patient(hapi, record_number=None):
    """Create a Patient on `hapi` with the record number `record_number`, and return its id."""
    patient = generate_id()
    identifier = {"system": "urn:test:mrn", "value": record_number or f"n-{patient}"}
    return hapi.put({"resourceType": "Patient", "id": patient, "identifier": [identifier]})["id"]


def process_discharge(alerting_harness, patient, risk=HIGH, day=5, **snapshot):
    """Process a discharge of `patient` that is scored at `risk` on `day`."""
    stay = build_stay(encounter=f"e-{patient}")
    alerting_harness.process_event(day, [stay], build_scored_point(stay, risk), patient=patient, **snapshot)


def search_resources(hapi, resource_type, **query):
    """Return the resources of `resource_type` on `hapi` that match `query`."""
    bundle = hapi.http.get(resource_type, params=query).raise_for_status().json()
    return [entry["resource"] for entry in bundle.get("entry", [])]


def get_version_ids(hapi, patient):
    """Return the `versionId`s of the RiskAssessments, Tasks and Flags of `patient`, by resource type."""
    return {
        resource_type: [
            resource["meta"]["versionId"]
            for resource in search_resources(hapi, resource_type, patient=patient)
        ]
        for resource_type in ("RiskAssessment", "Task", "Flag")
    }


FIRST_VERSIONS = {"RiskAssessment": ["1"], "Task": ["1"], "Flag": ["1"]}


def test_the_validator_finds_no_error_in_any_resource_in_any_state(database, validate_fhir):
    resources = build_all_output_resources(AlertingHarness(database))
    states = {(resource["resourceType"], resource.get("status")) for resource in resources}
    assert len(states) == 19  # 8 of a Task, 2 of a Flag, 3 each of the risk's two forms, and 3 other kinds
    assert validate_fhir(resources) == []
    assert validate_fhir([resources[2] | {"status": "done"}]) != []


def test_alert_is_written_with_device_and_provenance_and_then_updated(alerting_harness, hapi):
    patient = create_patient(hapi)
    subject = {"reference": f"Patient/{patient}"}
    encounter = {"resourceType": "Encounter", "id": f"e-{patient}", "status": "finished", "subject": subject}
    hapi.put(encounter | {"class": {"code": "IMP"}})
    process_discharge(alerting_harness, patient)
    run_writeback_until_idle(alerting_harness)
    assert get_version_ids(hapi, patient) == FIRST_VERSIONS
    (risk,) = search_resources(hapi, "RiskAssessment", patient=patient)
    assert risk["encounter"] == {"reference": f"Encounter/e-{patient}"}
    assert hapi.http.get(risk["performer"]["reference"]).json()["version"] == [{"value": "v1"}]
    for target in (f"RiskAssessment/{risk['id']}", f"Task/{alerting_harness.open_task.id}"):
        assert len(search_resources(hapi, "Provenance", target=target)) == 1

    alerting_harness.update_task(status="completed", owner="ann", outcome="Reached")
    run_writeback_until_idle(alerting_harness)
    statuses = [
        resource["status"]
        for resource_type in ("Task", "Flag")
        for resource in search_resources(hapi, resource_type, patient=patient)
    ]
    assert (statuses, get_outbox_stats(alerting_harness)) == (["completed", "inactive"], (0, []))


def test_conversation_task_has_security_label_despite_missing_encounter_and_oncologist(
    alerting_harness, hapi
):
    patient = create_patient(hapi)
    point_fields = {"clinician": f"Practitioner/{generate_id()}", "clinician_name": "Dr Oak"}
    alerting_harness.process_event(0, [], build_scored_contact(0, point_fields=point_fields), patient=patient)
    run_writeback_until_idle(alerting_harness)
    (task,) = search_resources(hapi, "Task", patient=patient)
    assert (task["owner"]["display"], task["meta"]["security"][0]["code"]) == ("Dr Oak", "NOPAT")
    hapi.put(task | {"note": [{"text": "Seen"}]})
    run_writeback_until_idle(alerting_harness)
    assert not alerting_harness.open_task.has_user_activity


def test_repeated_and_concurrent_writes_are_idempotent(alerting_harness, hapi):
    """Parallel conditional creates make duplicates (hapifhir/hapi-fhir#3141). Fixed ids cannot."""
    patient = create_patient(hapi)
    process_discharge(alerting_harness, patient)
    with (
        run_writeback_service(alerting_harness),
        run_writeback_service(alerting_harness),
        run_writeback_service(alerting_harness),
    ):
        wait_until(lambda: get_outbox_stats(alerting_harness) == (0, []), "the outbox to empty")
    with alerting_harness.database.write() as connection:
        connection.execute(tables.outbox.delete())
    run_writeback_until_idle(alerting_harness)
    assert get_version_ids(hapi, patient) == FIRST_VERSIONS


@pytest.mark.parametrize("first_risk", [HIGH + 0.1, LOW], ids=["rescored locally", "cancelled locally"])
def test_remotely_closed_task_is_closed_locally_and_never_reopened(alerting_harness, hapi, first_risk):
    patient = create_patient(hapi)
    process_discharge(alerting_harness, patient)
    run_writeback_until_idle(alerting_harness)
    (task,) = search_resources(hapi, "Task", patient=patient)
    closed = hapi.put(task | {"status": "completed"})
    for risk in (first_risk, 0.9):
        process_discharge(alerting_harness, patient, risk, day=6)
        run_writeback_until_idle(alerting_harness)
        assert alerting_harness.statuses == ["completed"]
    assert (
        search_resources(hapi, "Task", patient=patient)[0]["meta"]["versionId"] == closed["meta"]["versionId"]
    )
    assert [flag["status"] for flag in search_resources(hapi, "Flag", patient=patient)] == ["inactive"]


def test_remotely_claimed_task_survives_rescoring_and_keeps_its_note(alerting_harness, hapi):
    patient, nurse = (
        create_patient(hapi),
        hapi.put({"resourceType": "Practitioner", "id": generate_id()})["id"],
    )
    process_discharge(alerting_harness, patient)
    run_writeback_until_idle(alerting_harness)
    remote_changes = {
        "status": "in-progress",
        "owner": {"reference": f"Practitioner/{nurse}"},
        "note": [{"text": "Rang"}],
    }
    hapi.put(search_resources(hapi, "Task", patient=patient)[0] | remote_changes)
    run_writeback_until_idle(alerting_harness)
    process_discharge(alerting_harness, patient, LOW, day=6)
    run_writeback_until_idle(alerting_harness)
    (task,) = search_resources(hapi, "Task", patient=patient)
    assert {name: task[name] for name in remote_changes} == remote_changes
    assert (alerting_harness.open_task.owner, get_outbox_stats(alerting_harness)) == (
        f"Practitioner/{nurse}",
        (0, []),
    )


def test_remotely_deleted_task_is_cancelled_locally(alerting_harness, hapi):
    patient = create_patient(hapi)
    process_discharge(alerting_harness, patient)
    run_writeback_until_idle(alerting_harness)
    task = alerting_harness.open_task
    for provenance in search_resources(hapi, "Provenance", target=f"Task/{task.id}"):
        hapi.delete(f"Provenance/{provenance['id']}")
    hapi.delete(f"Task/{task.id}")
    run_writeback_until_idle(alerting_harness)
    assert (
        alerting_harness.statuses,
        search_resources(hapi, "Task", patient=patient),
        get_outbox_stats(alerting_harness),
    ) == (
        ["cancelled"],
        [],
        (0, []),
    )


def test_an_alert_follows_a_merge(alerting_harness, hapi):
    retired, survivor = create_patient(hapi), create_patient(hapi)
    process_discharge(alerting_harness, retired)
    run_writeback_until_idle(alerting_harness)
    stay = build_stay(encounter=f"e-{retired}")
    alerting_harness.process_event(6, [stay], build_scored_point(stay), patient=survivor, merged=(retired,))
    run_writeback_until_idle(alerting_harness)
    assert get_version_ids(hapi, survivor) == {resource_type: ["2"] for resource_type in FIRST_VERSIONS}


def test_a_patient_is_found_by_record_number_and_several_matches_are_surfaced(database, hapi):
    alerting_harness = create_live_harness(database, hapi.url, patients="identifier")
    unique_id, ambiguous_id = f"{generate_id()},|$", generate_id()
    remote_id, duplicate_ids = (
        create_patient(hapi, f"n-{unique_id}"),
        [create_patient(hapi, f"n-{ambiguous_id}") for _ in range(2)],
    )
    process_discharge(alerting_harness, unique_id)
    process_discharge(alerting_harness, ambiguous_id)
    run_writeback_until_idle(alerting_harness)
    assert get_version_ids(hapi, remote_id) == FIRST_VERSIONS
    assert get_outbox_stats(alerting_harness) == (
        0,
        ["several Patients on the server have the record number"] * 2,
    )

    hapi.delete(f"Patient/{duplicate_ids[0]}")
    with database.write() as connection:
        assert outbox.retry_failed(connection, alerting_harness.now) == 2
    run_writeback_until_idle(alerting_harness)
    assert (get_version_ids(hapi, duplicate_ids[1]), get_outbox_stats(alerting_harness)) == (
        FIRST_VERSIONS,
        (0, []),
    )


def test_nothing_is_written_to_a_different_patient_with_the_same_id(alerting_harness, hapi):
    other_patient = create_patient(hapi, "someone-else")
    process_discharge(alerting_harness, other_patient)
    run_writeback_until_idle(alerting_harness)
    assert get_version_ids(hapi, other_patient) == {resource_type: [] for resource_type in FIRST_VERSIONS}
    assert "another record number" in get_outbox_stats(alerting_harness)[1][0]


def test_create_mode_creates_patients_on_the_server(database, hapi):
    alerting_harness = create_live_harness(database, hapi.url, patients="create")
    patient = str(uuid.uuid4().int)[:12]
    process_discharge(alerting_harness, patient)
    run_writeback_until_idle(alerting_harness)
    (created_patient,) = search_resources(hapi, "Patient", identifier=f"urn:test:mrn|n-{patient}")
    assert get_version_ids(hapi, created_patient["id"]) == FIRST_VERSIONS


def test_one_observation_per_value_and_remote_duplicates_are_reported(database, hapi):
    alerting_harness = create_live_harness(database, hapi.url, observations=[CODE.model_dump()])
    patient = create_patient(hapi)
    for risk in (0.2, 0.2, 0.3):
        process_discharge(alerting_harness, patient, risk)
        run_writeback_until_idle(alerting_harness)
        with database.write() as connection:
            connection.execute(tables.outbox.delete())
    values = [
        resource["valueQuantity"]["value"]
        for resource in search_resources(hapi, "Observation", patient=patient)
    ]
    assert (sorted(values), search_resources(hapi, "Task", patient=patient)) == ([20, 30], [])

    duplicate = build_observation_resource(alerting_harness.assessments[0], CODE, alerting_harness.site) | {
        "id": generate_id()
    }
    del duplicate["encounter"]
    hapi.put(duplicate)
    run_writeback_until_idle(alerting_harness)
    assert "several Observations" in get_outbox_stats(alerting_harness)[1][0]


def test_every_write_is_applied_once_across_a_server_restart(alerting_harness, hapi):
    patients = [create_patient(hapi) for _ in range(12)]
    with run_writeback_service(alerting_harness):
        for patient in patients[:8]:
            process_discharge(alerting_harness, patient)
        wait_until(lambda: 0 < get_outbox_stats(alerting_harness)[0] < 16, "writing to be under way")
        hapi.stop()
        try:
            for patient in patients[8:]:
                process_discharge(alerting_harness, patient)
            assert get_outbox_stats(alerting_harness)[0] >= 8
        finally:
            hapi.start()
        wait_until(lambda: get_outbox_stats(alerting_harness) == (0, []), "the outbox to empty", 120)
    assert [get_version_ids(hapi, patient) for patient in patients] == [FIRST_VERSIONS] * 12
