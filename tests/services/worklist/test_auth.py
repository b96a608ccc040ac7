import re
import time
import tomllib
from pathlib import Path

import httpx2
import pytest

from afterward.site_config.access import AccessSettings, ApiClient, CdsClient, OidcSettings, Role
from afterward.site_config.schema import Site
from afterward.timestamps import HOUR
from afterward_worklist.auth import sessions
from tests.support.fake_oidc_provider import generate_key
from tests.support.worklist_harness import TOKEN, build_access_settings


def log_in(worklist_harness, browser, return_path="/", state=None, **claims):
    """Run the login flow in `browser`, with `claims` in the ID token, and return the callback response."""
    authorization_parameters = httpx2.URL(
        browser.get("/auth/sign-in", params={"then": return_path}).headers["Location"]
    ).params
    claims = {
        "aud": "afterward",
        "sub": "ann",
        "groups": ["nurse"],
        "nonce": authorization_parameters["nonce"],
    } | claims
    worklist_harness.issuer.responses["/token"] = {"id_token": worklist_harness.issuer.sign(**claims)}
    return browser.get(
        "/auth/callback", params={"code": "a-code", "state": state or authorization_parameters["state"]}
    )


def test_token_link_starts_a_session_that_a_new_token_invalidates(worklist_harness_with):
    browser = worklist_harness_with(access={}).create_anonymous_client()
    cookie = browser.get("/", params={"token": TOKEN}).headers["Set-Cookie"]
    assert "HttpOnly" in cookie
    assert TOKEN not in cookie
    assert browser.get("/fhir/Task").status_code == 200
    for token, status in [(TOKEN, 200), ("another-token-altogether", 401), (None, 401)]:
        restarted = worklist_harness_with(access={}, token=token).create_anonymous_client(
            Cookie=cookie.partition(";")[0]
        )
        assert restarted.get("/").status_code == status


def test_login_redirects_back_to_the_requested_path(worklist_harness):
    task, browser = (
        worklist_harness.create_oncology_visit("p1"),
        worklist_harness.create_anonymous_client(Accept="text/html"),
    )
    assert browser.get("/?queue=mine").headers["Location"] == "/auth/sign-in?then=%2F%3Fqueue%3Dmine"
    user = "https://ehr.test/fhir/Practitioner/treating"
    response = log_in(worklist_harness, browser, "/?queue=mine", groups=["oncologist"], fhirUser=user)
    assert response.headers["Location"] == "/?queue=mine"
    assert "Secure" in response.headers["Set-Cookie"]
    assert browser.list_task_ids(queue="mine") == [task.id]
    assert log_in(worklist_harness, browser, "//other.test").headers["Location"] == "/"


def test_callback_with_invalid_state_or_id_token_is_rejected(worklist_harness):
    browser = worklist_harness.create_anonymous_client()
    for overrides in [
        {"state": "another"},
        {"nonce": "another"},
        {"nonce": None},
        {"sub": None},
        {"iat": None},
        {"algorithm": "none"},
        {"algorithm": "HS256", "key": "a-shared-secret-of-thirty-two-bytes"},
        {"aud": "another"},
        {"azp": "another"},
        {"aud": ["afterward", "another"]},
        {"iss": "urn:test:another"},
        {"exp": time.time() - 120},
        {"key": generate_key()},
        {"groups": ["porters"]},
    ]:
        assert log_in(worklist_harness, browser, **overrides).status_code == 403, overrides
        assert browser.get("/").status_code == 401


def test_audience_list_is_accepted_if_the_token_was_issued_to_this_client(worklist_harness):
    for claims in [{"aud": ["afterward"]}, {"aud": ["afterward", "another"], "azp": "afterward"}]:
        assert (
            log_in(worklist_harness, worklist_harness.create_anonymous_client(), **claims).status_code == 303
        )


def test_non_https_userinfo_endpoint_is_rejected(worklist_harness, monkeypatch):
    metadata = worklist_harness.issuer.responses["/.well-known/openid-configuration"]
    monkeypatch.setitem(metadata, "userinfo_endpoint", "http://login.test/me")
    response = worklist_harness.create_anonymous_client().get("/auth/sign-in")
    assert (response.status_code, "userinfo_endpoint" in response.text) == (502, True)


def test_losing_a_group_ends_access_in_other_browsers_too(worklist_harness):
    first_browser = worklist_harness.create_anonymous_client()
    log_in(worklist_harness, first_browser)
    log_in(worklist_harness, worklist_harness.create_anonymous_client(), groups=[])
    assert first_browser.get("/").status_code == 403


def test_logout_deletes_the_session_and_forces_the_next_login(worklist_harness):
    browser = worklist_harness.create_anonymous_client()
    log_in(worklist_harness, browser)
    copied_session = worklist_harness.create_anonymous_client()
    copied_session.cookies = browser.cookies
    assert copied_session.get("/").status_code == 200
    browser.post("/auth/sign-out", data={"form_token": browser.csrf_token})
    assert copied_session.get("/").status_code == 401
    assert "prompt=login" in browser.get("/auth/sign-in").headers["Location"]
    assert [entry.action for entry in worklist_harness.audit_entries if "signed" in entry.action] == [
        "signed in",
        "signed out",
    ]


def test_session_expires_by_idle_time_or_age_despite_background_refreshes(worklist_harness, monkeypatch):
    active_client, idle_client, start_time = (
        worklist_harness.create_user_client("nurse"),
        worklist_harness.create_user_client("nurse"),
        time.time(),
    )
    for hours in [0.9 * step for step in range(1, 15)]:
        monkeypatch.setattr(sessions.time, "time", lambda hours=hours: start_time + hours * HOUR)
        assert active_client.get("/").status_code == (200 if hours < 12 else 401)
        assert idle_client.get("/refresh").status_code == (200 if hours < 1 else 401)


def test_unavailable_provider_returns_503(worklist_harness_with, issuer):
    worklist_harness = worklist_harness_with(access=build_access_settings(f"{issuer.url}/down"))
    assert worklist_harness.create_anonymous_client().get("/auth/sign-in").status_code == 503


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"public_url": None}, "need 'public_url'"),
        ({"public_url": "http://worklist.test"}, "must begin with https"),
        ({"machines": [{"name": "m", "token_sha256": "0" * 64, "roles": ["nurs"]}]}, "did you mean 'nurse'"),
        ({"roles": {"r": {"pathways": ["transition"], "facilities": []}}}, "at least 1 item"),
    ],
)
def test_invalid_access_settings_are_rejected(overrides, message):
    with pytest.raises(ValueError, match=message):
        Site.model_validate({"access": build_access_settings("https://provider.test") | overrides})


def test_the_manuals_example_is_a_valid_site_and_the_reference_names_every_key():
    docs = Path(__file__).parents[3] / "docs"
    manual, reference = (
        (docs / name).read_text(encoding="utf-8") for name in ("access.md", "reference/site.md")
    )
    site = Site.model_validate(tomllib.loads(re.search(r"```toml(.*?)```", manual, re.S)[1]))
    assert site.access.cds_clients
    keys = [
        key
        for section in (AccessSettings, CdsClient, ApiClient, OidcSettings, Role)
        for key in section.model_fields
    ]
    assert [
        key for key in keys if f"| `{key}` |" not in reference and f"[access.{key}" not in reference
    ] == []


def test_forced_login_rejects_a_stale_auth_time(worklist_harness):
    browser, an_hour_ago = worklist_harness.create_anonymous_client(), time.time() - HOUR
    assert log_in(worklist_harness, browser, auth_time=an_hour_ago).status_code == 303
    assert log_in(worklist_harness, browser, auth_time=an_hour_ago).status_code == 403
    assert log_in(worklist_harness, browser, auth_time=time.time()).status_code == 303


def test_cross_site_logout_and_a_stale_csrf_token_are_rejected(worklist_harness):
    nurse = worklist_harness.create_user_client("nurse")
    for headers in ({}, {"Sec-Fetch-Site": "cross-site"}):
        assert nurse.post("/auth/sign-out", headers=headers).status_code == 403
    for token, expected in [(nurse.csrf_token, 204), ("0" * 64, 401)]:
        assert nurse.get("/auth/session", headers={"Afterward-Form-Token": token}).status_code == expected


def test_unknown_and_long_header_parameters_and_a_string_amr_are_accepted(worklist_harness):
    browser = worklist_harness.create_anonymous_client()
    header = {"vendor": "value", "x5c": ["A" * 4000]}
    assert log_in(worklist_harness, browser, header=header, amr="pwd").status_code == 303


@pytest.mark.parametrize(
    "token_response",
    [
        {},
        {"error": "invalid_grant"},
        {"id_token": 1},
        {"id_token": "a.b.c"},
        {"id_token": "WyJhbGciXQ.e30.AA"},  # The header is a JSON array.
        {"id_token": "eyJhbGciOiJFUzM4NCJ9.W10.AA"},  # The payload is a JSON array.
        {"id_token": "eyJhbGciOiJFUzM4NCJ9.e30.AA"},  # The signature is too short.
    ],
)
def test_token_response_without_a_valid_id_token_is_rejected(worklist_harness, token_response):
    browser = worklist_harness.create_anonymous_client()
    state = httpx2.URL(browser.get("/auth/sign-in").headers["Location"]).params["state"]
    worklist_harness.issuer.responses["/token"] = token_response
    assert browser.get("/auth/callback", params={"code": "a-code", "state": state}).status_code == 403
