import gzip
import json
import socket
import time
from codecs import BOM_UTF8

import pytest

from afterward.bus.base import MAX_MESSAGE_BYTES
from afterward.fhir.limits import MAX_DOCUMENT_BYTES, MAX_LINE_BYTES
from afterward.timestamps import to_iso
from afterward_gateway.ingest_batch import MAX_REJECTED_RECORDS, MAX_REQUEST_RECORDS
from tests.support.gateway_builders import (
    build_bundle,
    build_delete_entry,
    build_patient,
    build_sodium,
    to_ndjson,
)
from tests.support.gateway_harness import TOKEN

NDJSON = {"Content-Type": "application/fhir+ndjson; charset=utf-8"}


def get_diagnostics(response):
    """Assert that `response` is an OperationOutcome, and return the diagnostics of its last issue."""
    assert response.headers["content-type"] == "application/fhir+json"
    assert response.json()["resourceType"] == "OperationOutcome"
    return response.json()["issue"][-1]["diagnostics"]


def test_post_and_put_are_both_accepted(gateway):
    assert gateway.http.post("/ingest", json=build_sodium("posted")).status_code == 200
    assert gateway.http.post("/ingest/Observation", json=build_sodium("typed")).status_code == 200
    for path, name in (("put", "put"), ("versioned/_history/3", "versioned")):
        response = gateway.http.put(f"/ingest/Observation/{path}", json=build_sodium(name))
        assert (response.status_code, response.json()) == (200, build_sodium(name))
        assert response.headers["content-type"] == "application/fhir+json"
    assert set(gateway.get_sodium_values()) == {"posted", "typed", "put", "versioned"}


def test_a_delete_supersedes_a_resent_earlier_version(gateway):
    version = build_sodium(updated=to_iso(time.time() - 60))
    gateway.http.put("/ingest/Observation/o1", json=version)
    assert gateway.http.delete("/ingest/Observation/o1").status_code == 200
    gateway.http.put("/ingest/Observation/o1", json=version)
    assert gateway.get_sodium_values() == {}


def test_a_resource_recreated_after_its_deletion_is_stored(gateway):
    gateway.http.delete("/ingest/Observation/o1")
    for minutes_ahead, expected_values in ((-1, {}), (1, {"o1": 131})):
        updated = to_iso(time.time() + 60 * minutes_ahead)
        gateway.http.put("/ingest/Observation/o1", json=build_sodium(updated=updated))
        assert gateway.get_sodium_values() == expected_values


def test_a_put_takes_a_missing_id_from_its_url_and_dead_letters_a_different_id(gateway):
    resource_without_id = {key: value for key, value in build_sodium().items() if key != "id"}
    assert gateway.http.put("/ingest/Observation/named", json=resource_without_id).json()["id"] == "named"
    assert "id is not the one in the URL" in get_diagnostics(
        gateway.http.put("/ingest/Observation/other", json=build_sodium())
    )
    assert (gateway.read_keys(), len(gateway.read_dead_letters())) == (["Observation/named"], 1)


def test_nothing_is_acknowledged_during_an_outage(gateway):
    gateway.transient_error_count = 3
    for method, path in (("POST", ""), ("PUT", "/Observation/o1"), ("DELETE", "/Observation/o1")):
        response = gateway.http.request(method, f"/ingest{path}", json=build_sodium())
        assert (response.status_code, response.headers["retry-after"]) == (503, "5")
        assert "Send it again" in get_diagnostics(response)
    assert gateway.read_keys() == gateway.read_dead_letters() == []
    assert gateway.http.post("/ingest", json=build_sodium()).status_code == 200
    assert gateway.get_sodium_values() == {"o1": 131}


def test_every_request_needs_a_token(gateway):
    for authorization in ("", "Bearer", "Bearer wrong", f"Basic {TOKEN}", "Bearer é"):
        for method, path in (
            ("POST", ""),
            ("GET", "/metadata"),
            ("DELETE", "/Patient/p1"),
            ("PUT", "/x/y/z"),
        ):
            headers = {"Authorization": authorization.encode()}
            response = gateway.http.request(method, f"/ingest{path}", json=build_patient(), headers=headers)
            assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
    assert gateway.read_keys() == []
    old_token_headers = {"Authorization": f"bearer old-{TOKEN}"}
    assert gateway.http.post("/ingest", json=build_patient(), headers=old_token_headers).status_code == 200


def test_a_bundle_is_split_once_its_references_are_resolved(gateway):
    patient_entry = {"fullUrl": "urn:uuid:7", "resource": build_patient("p9")}
    bundle = build_bundle(
        "transaction",
        build_sodium(patient="urn:uuid:7"),
        {"resource": 5},
        patient_entry,
        build_delete_entry("Observation/gone"),
    )
    response = gateway.http.post("/ingest", json=bundle).json()
    assert response["type"] == "transaction-response"
    assert [entry["response"]["status"][:3] for entry in response["entry"]] == ["200", "400", "200", "200"]
    assert gateway.read_keys() == ["Observation/o1", "Patient/p9", "Observation/gone"]
    assert gateway.resolve_facts()["Observation/o1"].key == "Patient/p9"
    assert [dead_letter.location for dead_letter in gateway.read_dead_letters()] == ["POST /ingest, entry 2"]


def test_invalid_lines_are_dead_lettered_with_their_location_and_the_rest_is_accepted(gateway):
    local = build_sodium("local", effectiveDateTime="2024-03-02T08:00:00")
    body = (
        b"\n"
        + to_ndjson(build_sodium("a"))
        + b'{"cut": \n'
        + to_ndjson(local, {"resourceType": "Claim"}, build_sodium("b"))
    )
    response = gateway.http.post("/ingest", content=body, headers=NDJSON | {"Afterward-History": "true"})
    counts = [response.headers[f"afterward-{name}"] for name in ("accepted", "rejected", "passed-over")]
    assert (response.status_code, counts) == (200, ["2", "2", "1"])
    assert gateway.read_keys(is_backfill=True) == ["Observation/a", "Observation/b"]
    truncated, missing_timezone = gateway.read_dead_letters()
    assert (truncated.location, truncated.record, truncated.is_backfill) == (
        "POST /ingest, line 3",
        b'{"cut":',
        True,
    )
    assert "`timezone`" in missing_timezone.reason
    assert json.loads(missing_timezone.record) == local
    assert response.json()["issue"][2]["location"] == [missing_timezone.location] == ["POST /ingest, line 4"]


def test_bom_crlf_and_gzip_bodies_give_the_same_messages(gateway):
    first, second = to_ndjson(build_patient()), to_ndjson(build_sodium())
    bodies = [
        first + second,
        BOM_UTF8 + first + BOM_UTF8 + second,
        (first + b"\n" + second).replace(b"\n", b"\r\n"),
        gzip.compress(first) + gzip.compress(second),
    ]
    for body in bodies:
        gateway.http.post("/ingest", content=body, headers=NDJSON).raise_for_status()
    assert [record.value for record in gateway.read_records()] == [first.strip(), second.strip()] * len(
        bodies
    )


def test_an_invalid_request_gets_a_diagnostic(gateway):
    body = to_ndjson(build_patient())
    for status, expected_message, content, headers in [
        (400, "no body", b"", {}),
        (400, "not valid JSON", b"id,name", {}),
        (400, "MSH-9", b"MSH|^~\\&|", {}),
        (400, "application/fhir+ndjson", body * 2, {}),
        (400, "resourceType", b"{}", {}),
        (400, "nested too deeply", b'{"resourceType":"Patient","x":' + b"[" * 200_000, {}),
        (400, "R5", to_ndjson(build_bundle("subscription-notification")), {}),
        (400, "complete gzip", gzip.compress(body)[:-9], {"Content-Encoding": "gzip"}),
        (400, "true or false", body, {"Afterward-History": "maybe"}),
        (415, "UTF-8", body.decode().encode("utf-16"), {}),
        (415, "gzip", body, {"Content-Encoding": "br"}),
        (415, "fhir+json", b"<Patient/>", {"Content-Type": "application/fhir+xml"}),
    ]:
        response = gateway.http.post("/ingest", content=content, headers=headers)
        assert response.status_code == status, expected_message
        assert expected_message in get_diagnostics(response)
    assert gateway.http.get("/ingest/Patient/p1").status_code == 405
    assert gateway.http.delete("/ingest/Patient?identifier=7").status_code == 405
    assert gateway.read_keys() == []


def test_a_declared_size_over_the_limit_is_rejected_before_the_body_is_sent(gateway):
    head = f"POST /ingest HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\n"
    with socket.create_connection(("127.0.0.1", gateway.port), timeout=30) as connection:
        connection.sendall(f"{head}Content-Length: {MAX_DOCUMENT_BYTES + 1}\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize(
    ("expected_message", "build_remainder"),
    [
        ("256 MiB", lambda: gzip.compress(b" " * 2**20) * 256),
        ("64 MiB", lambda: gzip.compress(b"x" * 2**20) * (MAX_LINE_BYTES >> 20) + gzip.compress(b"x")),
        ("1,000,000 lines", lambda: gzip.compress(b"{}\n" * MAX_REQUEST_RECORDS)),
        ("100,000 records", lambda: gzip.compress(b"x\n" * (MAX_REJECTED_RECORDS + 1))),
    ],
)
def test_nothing_is_stored_from_a_request_over_a_limit(gateway, expected_message, build_remainder):
    response = gateway.http.post(
        "/ingest", content=gzip.compress(to_ndjson(build_patient())) + build_remainder(), headers=NDJSON
    )
    assert response.status_code == 413
    assert expected_message in get_diagnostics(response)
    assert gateway.read_keys() == gateway.read_dead_letters() == []


def test_a_resource_too_large_for_the_bus_is_dead_lettered(gateway):
    large_patient = build_patient("pictured", photo=[{"data": "A" * MAX_MESSAGE_BYTES}])
    response = gateway.http.post("/ingest", json=build_bundle("collection", large_patient, build_patient()))
    assert "16 MiB" in get_diagnostics(response)
    assert gateway.read_keys() == ["Patient/p1"]
