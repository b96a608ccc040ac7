"""Ingestion from a real HAPI server by subscription, polling and bulk export."""

from contextlib import closing

import pytest

from afterward.bus.base import FHIR_EVENTS
from tests.support.gateway_builders import build_bundle, build_encounter, build_patient, build_sodium
from tests.support.gateway_harness import TOKEN, GatewayHarness
from tests.support.servers import wait_until

pytestmark = pytest.mark.peers

SEND_DELETES = {
    "url": "http://hapifhir.io/fhir/StructureDefinition/subscription-send-delete-messages",
    "valueBoolean": True,
}
PAYLOAD_SEARCH = "http://hapifhir.io/fhir/StructureDefinition/subscription-payload-search-criteria"


@pytest.fixture
def gateway(tmp_path):
    with closing(GatewayHarness(tmp_path)) as harness:
        yield harness


@pytest.fixture
def subscribe(hapi, gateway):
    """A function that subscribes as the manual describes, by default to one new patient's Observations."""
    subscription_ids = []

    def create_subscription(name, **overrides):
        channel = {
            "type": "rest-hook",
            "endpoint": f"{gateway.url}/ingest",
            "payload": "application/fhir+json",
            "header": [f"Authorization: Bearer {TOKEN}"],
            "extension": [SEND_DELETES],
        }
        criteria = f"Observation?subject=Patient/{name}"
        hapi.put(build_patient(name))
        hapi.subscribe(
            {"resourceType": "Subscription", "id": name, "status": "requested", "reason": "Afterward"}
            | {"criteria": criteria, "channel": channel, **overrides}
        )
        subscription_ids.append(name)
        # HAPI begins to match some time after it reports the subscription as active.
        for value in range(120, 160):
            hapi.put(build_sodium(f"{name}-0", value, patient=name))
            if gateway.bus.wait(FHIR_EVENTS, 0, 2):
                return
        pytest.fail("HAPI delivered nothing")

    yield create_subscription
    for name in subscription_ids:
        hapi.delete(f"Subscription/{name}")


def wait_for_sodium(gateway, name, value):
    """Wait until the gateway has published `value` for the sodium Observation `name`. None means deleted."""
    wait_until(lambda: gateway.get_sodium_values().get(name) == value, f"{name} to be {value}", 90)


def test_hapi_delivers_a_create_an_update_and_a_delete(hapi, gateway, subscribe):
    with gateway.serve():
        subscribe("hooked", criteria="[Encounter,Observation]")
        hapi.put(build_sodium("hooked-1", 128, patient="hooked"))
        wait_for_sodium(gateway, "hooked-1", 128)
        hapi.put(build_sodium("hooked-1", 138, patient="hooked", status="corrected"))
        wait_for_sodium(gateway, "hooked-1", 138)
        hapi.delete("Observation/hooked-1")
        wait_for_sodium(gateway, "hooked-1", None)
    assert gateway.read_dead_letters() == []
    assert "Failure handling subscription" not in (hapi.directory / "server.log").read_text()


def test_hapi_delivers_a_search_as_a_transaction(hapi, gateway, subscribe):
    search = "Observation?_id=${matched_resource_id}&_include=Observation:subject"
    with gateway.serve():
        subscribe("bundled", extension=[{"url": PAYLOAD_SEARCH, "valueString": search}])
        hapi.put(build_sodium("bundled-1", 128, patient="bundled"))
        wait_for_sodium(gateway, "bundled-1", 128)
    assert "Patient/bundled" in gateway.resolve_facts()
    assert gateway.read_dead_letters() == []


def test_polling_catches_up_after_the_gateway_was_down(hapi, gateway, subscribe):
    source = {"url": hapi.url, "searches": ["Observation?subject=Patient/polled&_count=2"]}
    with gateway.serve():
        subscribe("polled")
        for number in range(1, 6):
            hapi.put(build_sodium(f"polled-{number}", 130, patient="polled"))
        with gateway.run_sources(**source):
            wait_until(lambda: len(gateway.read_keys(is_backfill=True)) == 6, "a first load of three pages")

    hapi.put(build_sodium("polled-1", 141, patient="polled"))
    hapi.put(build_sodium("polled-6", 126, patient="polled"))
    hapi.delete("Observation/polled-2")
    hapi.delete("Observation/polled-3")
    hapi.put(build_sodium("polled-3", 133, patient="polled"))

    # The gateway's port stays closed, so none of HAPI's own retries can arrive.
    with gateway.run_sources(**source):
        wait_for_sodium(gateway, "polled-6", 126)
        wait_for_sodium(gateway, "polled-1", 141)
        wait_for_sodium(gateway, "polled-3", 133)
        wait_for_sodium(gateway, "polled-2", None)
    assert gateway.read_keys(is_backfill=True).count("Observation/polled-6") == 0
    assert gateway.read_dead_letters() == []


def test_a_group_is_loaded_by_bulk_export(hapi, gateway, monkeypatch):
    # HAPI's Retry-After is two minutes.
    monkeypatch.setattr("afterward_gateway.sources.bulk.parse_retry_after", lambda _: 1)
    for resource in (
        build_patient("exported"),
        build_encounter("exported", patient="exported"),
        build_sodium("exported", patient="exported"),
    ):
        hapi.put(resource)
    member = {"entity": {"reference": "Patient/exported"}}
    hapi.put({"resourceType": "Group", "id": "ward", "type": "person", "actual": True, "member": [member]})
    with gateway.run_sources(
        url=hapi.url, mode="export", group="ward", searches=["Encounter", "Observation", "Patient"]
    ):
        wait_until(lambda: len(gateway.read_keys()) == 3, "the export", 120)
    assert gateway.read_keys(is_backfill=True) == [
        "Observation/exported",
        "Patient/exported",
        "Encounter/exported",
    ]


def test_gateway_responses_are_valid_fhir(gateway, validate_fhir):
    with gateway.serve():
        responses = [
            gateway.http.get("/ingest/metadata"),
            gateway.http.get("/ingest/nothing"),
            gateway.http.post("/ingest", json=build_bundle("collection", build_patient(), {"resource": 5})),
            gateway.http.post("/ingest", json=build_bundle("batch", build_patient(), {"resource": 5})),
        ]
    assert validate_fhir([response.json() for response in responses]) == []
    assert validate_fhir([{"resourceType": "Task", "status": "no such status"}])
