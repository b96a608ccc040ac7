"""The CDS Hooks services: cards, their authorization, and feedback."""

import json
import time

import pytest
from msgspec.structs import replace

from afterward.errors import UserError
from tests.support.alerting_harness import to_timestamp
from tests.support.chart_factory import build_inpatient_chart
from tests.support.fake_oidc_provider import generate_key
from tests.support.task_factory import LIVE, build_hook_request
from tests.support.worklist_harness import URL, build_access_settings

PATIENT_VIEW_PATH = "/cds-services/patient-view"
DISCHARGE_HOOK = {"hook": "encounter-discharge", "encounter": "stay-p1"}


def test_discovery_offers_both_hooks(worklist_harness):
    services = worklist_harness.create_anonymous_client().get("/cds-services").json()["services"]
    assert [service["hook"] for service in services] == ["patient-view", "encounter-discharge"]


def test_task_has_a_card_until_it_is_closed(worklist_harness):
    task = worklist_harness.create_discharge("p1")
    (card,) = worklist_harness.fetch_cards("p1")
    assert card["summary"] == "Call after discharge. Risk of readmission in 30 days: 40%"
    assert "- Lowest sodium: 128 mmol/L" in card["detail"]
    assert "not validated" in card["detail"]
    assert card["links"][0]["url"] == f"{URL}/patient?id=p1"
    assert [(entry.action, entry.patient) for entry in worklist_harness.audit_entries] == [
        ("shown a card", "p1")
    ]
    worklist_harness.update_task(task, status="completed")
    assert worklist_harness.fetch_cards("p1") == worklist_harness.fetch_cards("unknown") == []


def test_no_card_is_shown_before_its_pathway_is_live(worklist_harness_with, tmp_path):
    worklist_harness = worklist_harness_with(pathways={"conversation": LIVE["conversation"]})
    worklist_harness.create_discharge("p1")
    worklist_harness.charts["p1"] = build_inpatient_chart(
        tmp_path, worklist_harness.site, "p1", since=-10, until=5
    )
    assert worklist_harness.fetch_cards("p1") == worklist_harness.fetch_cards("p1", **DISCHARGE_HOOK) == []
    assert worklist_harness.create_operator_client().post(
        PATIENT_VIEW_PATH, json=build_hook_request("p1")
    ).json() == {"cards": []}
    worklist_harness.create_oncology_visit("p2")
    assert worklist_harness.fetch_cards("p2", user="Practitioner/treating")
    assert worklist_harness_with(pathways={}).fetch_cards("p2", user="Practitioner/treating") == []


def test_mortality_card_is_limited_to_authorized_practitioners_and_portal_users_get_no_cards(
    worklist_harness,
):
    worklist_harness.create_oncology_visit("p1", enough_data=False)
    worklist_harness.create_discharge("p2")
    for user in ("Practitioner/treating", "https://ehr.test/fhir/Practitioner/palliative"):
        (card,) = worklist_harness.fetch_cards("p1", user=user)
        assert len(card["summary"]) < 140
    assert worklist_harness.fetch_cards("p1", user="Practitioner/ward") == []
    for user in ("Patient/p2", "RelatedPerson/1", "treating"):
        assert (
            worklist_harness.fetch_cards("p1", user=user)
            == worklist_harness.fetch_cards("p2", user=user)
            == []
        )


def test_record_number_takes_precedence_over_patient_id(worklist_harness):
    worklist_harness.create_discharge("p1", record_number="111")

    def build_prefetch(value):
        return {
            "patient": {"resourceType": "Patient", "identifier": [{"system": "urn:test:mrn", "value": value}]}
        }

    assert worklist_harness.fetch_cards("their-id", prefetch=build_prefetch("111"))
    assert worklist_harness.fetch_cards("p1", prefetch=build_prefetch("222")) == []
    assert worklist_harness.fetch_cards("p1", prefetch={"patient": None})


def test_discharge_hook_scores_the_ongoing_stay_and_stores_no_assessment(worklist_harness, tmp_path):
    worklist_harness.now = to_timestamp(15)
    worklist_harness.charts["p1"] = build_inpatient_chart(
        tmp_path, worklist_harness.site, "p1", since=0, until=15
    )
    (card,) = worklist_harness.fetch_cards("p1", **DISCHARGE_HOOK)
    # 7 points for 15 days and 3 for an emergency, on the LACE curve from 2.0% at 0 points to 43.7% at 19.
    assert card["summary"] == "If discharged now. Risk of readmission in 30 days: 12%"
    assert card["indicator"] == "warning"
    assert worklist_harness.assessments == worklist_harness.tasks == []

    worklist_harness.charts["p1"] = build_inpatient_chart(
        tmp_path, worklist_harness.site, "p1", since=14, until=15, emergency=False
    )
    (card,) = worklist_harness.fetch_cards("p1", **DISCHARGE_HOOK)
    assert (card["indicator"], "below the threshold" in card["detail"]) == ("info", True)

    original_score = worklist_harness.score
    worklist_harness.score = lambda snapshot: replace(
        original_score(snapshot),
        risks=tuple(replace(risk, may_alert=False) for risk in original_score(snapshot).risks),
    )
    assert worklist_harness.fetch_cards("p1", **DISCHARGE_HOOK) == []


def test_feedback_is_recorded_once_and_closes_nothing(worklist_harness):
    task = worklist_harness.create_discharge("p1")
    (card,) = worklist_harness.fetch_cards("p1")
    feedback = {
        "card": card["uuid"],
        "outcome": "overridden",
        "outcomeTimestamp": "2024-03-09T12:05:00Z",
        "overrideReason": {"reason": card["overrideReasons"][0], "userComment": "Seen in clinic"},
    }
    for _ in range(2):
        assert (
            worklist_harness.post_as_ehr(
                f"{PATIENT_VIEW_PATH}/feedback", {"feedback": [feedback]}
            ).status_code
            == 200
        )
    manager = worklist_harness.create_user_client("head-nurse")
    assert manager.get("/patient?id=p1").text.count("Seen in clinic") == 1
    assert "Overridden: Already handled" in manager.get("/manager").text
    assert worklist_harness.open_task == task
    assert (
        worklist_harness.create_operator_client()
        .post(f"{PATIENT_VIEW_PATH}/feedback", json={"feedback": [feedback]})
        .status_code
        == 400
    )


def test_malformed_hook_request_returns_400_with_the_cause(worklist_harness):
    for path, body, expected_message in [
        (PATIENT_VIEW_PATH, {}, "`hook`"),
        (PATIENT_VIEW_PATH, build_hook_request("p1", hook="order-sign"), "patient-view"),
        (
            "/cds-services/encounter-discharge",
            build_hook_request("p1", hook="encounter-discharge"),
            "encounterId",
        ),
        (f"{PATIENT_VIEW_PATH}/feedback", {"feedback": [{"card": "x", "outcome": "liked"}]}, "outcome"),
    ]:
        response = worklist_harness.post_as_ehr(path, body)
        assert (response.status_code, expected_message in response.json()["error"]) == (400, True)


def test_only_an_unused_valid_jwt_for_this_endpoint_is_accepted(worklist_harness, worklist_harness_with):
    hook_request = build_hook_request("p1")
    assert worklist_harness.post_as_ehr(PATIENT_VIEW_PATH, hook_request, jti="once").status_code == 200
    assert worklist_harness_with().post_as_ehr(PATIENT_VIEW_PATH, hook_request, jti="once").status_code == 401
    for jwt_options in [
        {"jti": None},
        {"exp": None},
        {"exp": time.time() - 120},
        {"aud": f"{URL}/cds-services/encounter-discharge"},
        {"iss": "urn:test:another"},
        {"key": generate_key()},
        {"algorithm": "none"},
        {"algorithm": "HS256", "key": "a-shared-secret-of-thirty-two-bytes"},
        {"header": {"kid": "two"}},
        {"header": {"jku": f"{worklist_harness.issuer.url}/other-keys"}},
    ]:
        assert (
            worklist_harness.post_as_ehr(PATIENT_VIEW_PATH, hook_request, **jwt_options).status_code == 401
        ), jwt_options


def test_jwks_loads_from_a_file_and_an_invalid_file_fails_startup(worklist_harness_with, issuer, tmp_path):
    jwks_path = tmp_path / "keys.json"
    client = {"issuer": issuer.url, "jwks_file": jwks_path, "roles": ["nurse"]}
    settings = build_access_settings(issuer.url) | {"cds_clients": [client]}
    jwks_path.write_text(
        json.dumps(issuer.responses["/keys"], indent=1), encoding="utf-8-sig", newline="\r\n"
    )
    assert worklist_harness_with(access=settings).fetch_cards("p1") == []
    for content, expected_message in [
        (b"[]", "no JWK Set"),
        (b"", "not valid JSON"),
        ("{}".encode("utf-16"), "not UTF-8"),
    ]:
        jwks_path.write_bytes(content)
        with pytest.raises(UserError, match=expected_message):
            worklist_harness_with(access=settings)
