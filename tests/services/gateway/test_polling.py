import pytest

from afterward.errors import TransientError, UserError
from afterward_gateway.sources.deletion_sync import sync_deletions
from afterward_gateway.sources.polling import SearchPoller
from tests.support.gateway_builders import (
    build_bundle,
    build_delete_entry,
    build_encounter,
    build_patient,
    build_sodium,
)
from tests.support.servers import wait_until
from tests.support.stub_http_server import StubResponse


def build_page(*entries, next_url=None):
    return build_bundle(
        "searchset", *entries, link=[{"relation": "next", "url": next_url}] if next_url else []
    )


def test_the_initial_load_is_a_backfill_and_later_polls_overlap(idle_gateway, server, make_context):
    server.set_responses(
        "/fhir/Observation",
        build_page(build_sodium("a"), next_url=f"{server.url}/2"),
        build_page(build_sodium("b"), build_sodium("c")),
    )
    server.set_responses(
        "/fhir/2",
        StubResponse(build_page(build_sodium("b")), headers={"Date": "Sun, 10 Mar 2024 13:00:00 GMT"}),
    )
    poll = SearchPoller(make_context(), "Observation?category=laboratory")
    poll()
    poll()
    first, second = (call.query for call in server.get_requests("/fhir/Observation"))
    assert first == {"category": "laboratory", "_count": "500", "_sort": "_lastUpdated"}
    assert second == first | {"_lastUpdated": "ge2024-03-10T11:55:00Z"}
    assert idle_gateway.read_keys(is_backfill=True) == ["Observation/a", "Observation/b"]
    assert idle_gateway.read_keys(is_backfill=False) == ["Observation/c"]


def test_incrementing_load_fetches_everything_again_as_a_backfill(idle_gateway, server, make_context):
    server.set_responses("/fhir/Observation", build_page(build_sodium()))
    for load in (1, 2):
        SearchPoller(make_context(load=load, history_from="2020-01-01"), "Observation")()
    assert [call.query["_lastUpdated"] for call in server.calls] == ["ge2020-01-01T00:00:00Z"] * 2
    assert idle_gateway.read_keys(is_backfill=True) == ["Observation/o1"] * 2


def test_a_page_that_was_not_stored_is_fetched_again(idle_gateway, server, make_context):
    server.set_responses("/fhir/Observation", build_page(build_sodium()))
    poll, idle_gateway.transient_error_count = SearchPoller(make_context(), "Observation"), 1
    with pytest.raises(TransientError):
        poll()
    poll()
    assert idle_gateway.read_keys(is_backfill=True) == ["Observation/o1"]


@pytest.mark.parametrize(
    ("resume_responses", "expected_search_count"),
    [([], 1), ([StubResponse(status=410)], 2)],
    ids=["kept", "expired"],
)
def test_an_interrupted_pass_resumes_after_a_restart(
    idle_gateway, server, make_context, resume_responses, expected_search_count
):
    server.set_responses("/fhir/Observation", build_page(build_sodium("a"), next_url=f"{server.url}/2"))
    server.set_responses(
        "/fhir/2", StubResponse(status=503), *resume_responses, build_page(build_sodium("b"))
    )
    with pytest.raises(TransientError):
        SearchPoller(make_context(), "Observation")()
    SearchPoller(make_context(), "Observation")()
    assert set(idle_gateway.read_keys(is_backfill=True)) == {"Observation/a", "Observation/b"}
    assert len(server.get_requests("/fhir/Observation")) == expected_search_count


def test_an_incomplete_response_does_not_advance_the_checkpoint(server, other_server, make_context):
    failure = {"resourceType": "OperationOutcome", "issue": [{"severity": "error"}]}
    for response, expected_message in [
        (build_page({"resource": failure, "search": {"mode": "outcome"}}), "incomplete"),
        (build_page(next_url=other_server.url), "other_urls"),
        (build_page(next_url=f"{server.url}/Observation"), "cycle"),
        (b"<html>Sign in</html>", "cannot be read"),
        (failure, "cannot be read"),
        (StubResponse(status=403), "403"),
    ]:
        server.set_responses("/fhir/Observation", response)
        with pytest.raises(UserError, match=expected_message):
            SearchPoller(make_context(), "Observation")()
    assert not any("_lastUpdated" in call.query for call in server.calls)
    assert other_server.calls == []


def test_a_deletion_that_was_never_notified_is_found(idle_gateway, server, make_context):
    old = "2024-03-10T12:00:00.5Z"
    server.set_responses(
        "/fhir/Observation", build_page(build_sodium("gone", updated=old), build_sodium("back", updated=old))
    )
    server.set_responses(
        "/fhir/Observation/_history",
        build_bundle(
            "history", build_delete_entry("Observation/gone"), build_delete_entry("Observation/back")
        ),
    )
    server.set_responses("/fhir/Observation/gone", StubResponse(status=410))
    server.set_responses("/fhir/Observation/back", build_sodium("back"))
    SearchPoller(make_context(), "Observation")()
    sync_deletions(make_context(), "Observation")
    assert set(idle_gateway.get_sodium_values()) == {"back"}

    server.set_responses(
        "/fhir/Observation", build_page(build_sodium("gone", updated="2024-03-10T12:30:00Z"))
    )
    SearchPoller(make_context(), "Observation")()
    assert set(idle_gateway.get_sodium_values()) == {"back", "gone"}


def test_a_rejected_search_blocks_no_other_and_encounters_are_fetched_last(idle_gateway, server):
    server.set_responses("/fhir/Encounter", build_page(build_encounter()))
    server.set_responses("/fhir/Patient", build_page(build_patient()))
    with idle_gateway.run_sources(url=server.url):
        wait_until(lambda: len(idle_gateway.read_keys()) == 2, "the first load", 30)
    assert idle_gateway.read_keys(is_backfill=True) == ["Patient/p1", "Encounter/e1"]
