import threading
import time
from contextlib import nullcontext

import pytest

from afterward.errors import TransientError, UserError
from afterward_gateway.sources.bulk import BulkExport
from afterward_gateway.sources.context import ShutdownRequestedError
from tests.support.gateway_builders import (
    build_bundle,
    build_delete_entry,
    build_encounter,
    build_patient,
    build_sodium,
    to_ndjson,
)
from tests.support.stub_http_server import StubResponse

FREQUENT_EXPORT = {"mode": "export", "every_minutes": 1e-6}


def stub_export(
    server, transaction_time="2024-03-10T12:00:00Z", status_responses=(), requires_token=True, **files
):
    """Script a complete export on `server`.

    `files` maps each list of the manifest to its files' resources. `status_responses` precede the manifest.
    """
    manifest = {"transactionTime": transaction_time, "requiresAccessToken": requires_token}
    for role, contents in files.items():
        manifest[role] = []
        for number, resources in enumerate(contents):
            server.set_responses(f"/{role}/{number}", to_ndjson(*resources))
            url = f"{server.origin}/{role}/{number}"
            manifest[role].append({"type": resources[0]["resourceType"], "url": url})
    for path in ("/fhir/$export", "/fhir/Group/wards/$export"):
        server.set_responses(
            path, StubResponse(status=202, headers={"Content-Location": f"{server.origin}/job"})
        )
    server.set_responses("/job", *status_responses, manifest)


def get_since_parameters(server):
    """Return the `_since` parameter of each kick-off request that `server` received."""
    return [call.query.get("_since") for call in server.get_requests("/fhir/$export")]


@pytest.mark.parametrize(("requires_token", "expected_header"), [("true", "Bearer secret"), ("false", None)])
def test_requires_access_token_may_be_a_string(
    server, make_context, monkeypatch, requires_token, expected_header
):
    monkeypatch.setenv("EXPORT_TOKEN", "secret")
    stub_export(server, requires_token=requires_token, output=[[build_sodium("a")]])
    BulkExport(make_context(**FREQUENT_EXPORT, token_env="EXPORT_TOKEN"))()
    assert server.get_requests("/output/0")[0].headers["Authorization"] == expected_header


def test_a_non_incremental_export_omits_since_and_is_always_a_backfill(idle_gateway, server, make_context):
    for name in "ab":
        stub_export(server, output=[[build_sodium(name)]])
        BulkExport(make_context(**FREQUENT_EXPORT, incremental=False))()
    assert get_since_parameters(server) == [None, None]
    assert idle_gateway.read_keys(is_backfill=True) == ["Observation/a", "Observation/b"]


def test_deletions_are_applied_and_only_the_first_export_is_a_backfill(idle_gateway, server, make_context):
    first = [build_sodium(name, updated="2024-03-09T00:00:00Z") for name in "ab"]
    stub_export(server, output=[[build_encounter()], first])
    BulkExport(make_context(**FREQUENT_EXPORT))()
    deletion_bundle = build_bundle("transaction", build_delete_entry("Observation/a"))
    stub_export(server, "2024-03-11T12:00:00Z", output=[[build_sodium("c")]], deleted=[[deletion_bundle]])
    BulkExport(make_context(**FREQUENT_EXPORT))()
    assert set(idle_gateway.get_sodium_values()) == {"b", "c"}
    assert idle_gateway.read_keys(is_backfill=True) == ["Observation/a", "Observation/b", "Encounter/e1"]
    assert get_since_parameters(server) == [None, "2024-03-10T11:55:00Z"]

    stub_export(server, output=[[first[0], build_sodium("a", 140, updated="2024-03-12T00:00:00Z")]])
    BulkExport(make_context(**FREQUENT_EXPORT))()
    assert idle_gateway.get_sodium_values()["a"] == 140


@pytest.mark.parametrize("requires_token", [True, False])
def test_a_group_is_exported_as_the_specification_says(server, make_context, monkeypatch, requires_token):
    monkeypatch.setenv("EHR_TOKEN", "secret")
    stub_export(
        server,
        status_responses=[StubResponse(status=202, headers={"Retry-After": "1"})],
        requires_token=requires_token,
        output=[[build_patient()]],
    )
    searches, started_at = ["Patient", "Observation?category=laboratory,vital-signs"], time.monotonic()
    BulkExport(make_context(mode="export", group="wards", searches=searches, token_env="EHR_TOKEN"))()
    assert time.monotonic() - started_at >= 1
    kick_off, _, _, download, delete_request = server.calls
    assert kick_off.query == {"_type": "Observation,Patient", "_typeFilter": searches[1]}
    assert kick_off.target.endswith(
        "Observation,Patient&_typeFilter=Observation%3Fcategory%3Dlaboratory%2Cvital-signs"
    )
    assert kick_off.headers["Prefer"] == "respond-async"
    assert download.headers["Authorization"] == ("Bearer secret" if requires_token else None)
    assert (delete_request.method, delete_request.path) == ("DELETE", "/job")


def test_the_same_job_resumes_after_a_truncated_download(idle_gateway, server, make_context):
    stub_export(server, output=[[build_sodium("a")], [build_sodium("b")]])
    server.set_responses(
        "/output/1", StubResponse(b'{"resou', headers={"Content-Length": 500}), to_ndjson(build_sodium("b"))
    )
    with pytest.raises(TransientError):
        BulkExport(make_context(**FREQUENT_EXPORT))()
    BulkExport(make_context(**FREQUENT_EXPORT))()
    assert idle_gateway.read_keys(is_backfill=True) == ["Observation/a", "Observation/b"]
    assert (get_since_parameters(server), idle_gateway.read_dead_letters()) == ([None], [])


@pytest.mark.parametrize("status", [404, 500])
def test_a_failed_or_expired_job_is_restarted(idle_gateway, server, make_context, status):
    stub_export(server, status_responses=[StubResponse(status=status)], output=[[build_sodium()]])
    with pytest.raises(UserError, match=str(status)):
        BulkExport(make_context(**FREQUENT_EXPORT))()
    BulkExport(make_context(**FREQUENT_EXPORT))()
    assert (get_since_parameters(server), idle_gateway.read_keys(is_backfill=True)) == (
        [None, None],
        ["Observation/o1"],
    )


TIMEOUT_RESPONSE = StubResponse(
    {"resourceType": "OperationOutcome", "issue": [{"severity": "error", "code": "timeout"}]}, 500
)


def test_a_job_survives_a_transient_status_error(idle_gateway, server, make_context):
    stub_export(server, status_responses=[TIMEOUT_RESPONSE], output=[[build_sodium()]])
    export = BulkExport(make_context(**FREQUENT_EXPORT))
    with pytest.raises(TransientError):
        export()
    export()
    assert (get_since_parameters(server), idle_gateway.read_keys()) == ([None], ["Observation/o1"])


@pytest.mark.parametrize("status_response", [TIMEOUT_RESPONSE, StubResponse(status=503)])
def test_a_job_whose_status_never_recovers_is_restarted(idle_gateway, server, make_context, status_response):
    stub_export(server, status_responses=[status_response] * 12, output=[[build_sodium()]])
    export = BulkExport(make_context(**FREQUENT_EXPORT))
    for error in [TransientError] * 11 + [UserError]:
        with pytest.raises(error):
            export()
    export()
    assert (get_since_parameters(server), idle_gateway.read_keys()) == ([None, None], ["Observation/o1"])


def test_expired_file_links_are_refreshed(idle_gateway, server, make_context):
    stub_export(server, output=[[build_sodium("a")], [build_sodium("b")]])
    fresh = server.responses["/job"][0].body
    stale = fresh | {"output": [fresh["output"][0], {"type": "Observation", "url": f"{server.origin}/old"}]}
    server.set_responses("/job", stale, fresh)
    server.set_responses("/old", StubResponse(status=403))
    BulkExport(make_context(**FREQUENT_EXPORT))()
    assert (get_since_parameters(server), idle_gateway.read_keys()) == (
        [None],
        ["Observation/a", "Observation/b"],
    )


@pytest.mark.parametrize(
    ("role", "severity", "next_since"),
    [("error", "error", None), ("outcome", "error", None), ("error", "warning", "2024-03-10T11:55:00Z")],
)
def test_the_period_of_an_export_with_errors_is_exported_again(
    idle_gateway, server, make_context, role, severity, next_since
):
    stub_export(server, **{role: [[{"resourceType": "OperationOutcome", "issue": [{"severity": severity}]}]]})
    with pytest.raises(UserError, match="reported errors") if severity == "error" else nullcontext():
        BulkExport(make_context(**FREQUENT_EXPORT))()
    stub_export(server, output=[[build_sodium()]])
    BulkExport(make_context(**FREQUENT_EXPORT))()
    assert get_since_parameters(server) == [None, next_since]
    assert len(idle_gateway.read_dead_letters()) == (severity == "error")
    assert idle_gateway.read_keys(is_backfill=False) == ["Observation/o1"]


def test_a_restart_does_not_start_the_next_export_early(server, make_context):
    stub_export(server)
    BulkExport(make_context(mode="export"))()
    restarted = make_context(mode="export")
    threading.Timer(0.2, restarted.stop.set).start()
    with pytest.raises(ShutdownRequestedError):
        BulkExport(restarted)()
    assert get_since_parameters(server) == [None]
