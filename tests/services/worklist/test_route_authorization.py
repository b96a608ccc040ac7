"""Authorization of every route that the application declares, so that new routes are covered
automatically.
"""

import re
from urllib.parse import quote

import pytest
from fastapi.routing import iter_route_contexts

from afterward.events import Reason
from afterward_worklist.api.resource_types import RESOURCE_DEFINITIONS
from tests.support.alerting_harness import build_scored_point, build_stay
from tests.support.task_factory import build_hook_request
from tests.support.worklist_harness import TOKEN

PUBLIC_ROUTES = {
    ("GET", "/auth/sign-in"),
    ("GET", "/auth/callback"),
    ("POST", "/auth/sign-out"),
    ("GET", "/fhir/metadata"),
    ("GET", "/cds-services"),
    ("GET", "/openapi.json"),
    ("GET", "/static"),
}


def list_routes(app):
    """Return the sorted `(method, path)` pairs of all routes of `app`, except HEAD."""
    declared_routes = {
        (method, route.path)
        for route in iter_route_contexts(app.routes)
        for method in getattr(route, "methods", None) or ["GET"]
        if method != "HEAD"
    }
    assert declared_routes > PUBLIC_ROUTES | {("GET", "/"), ("PUT", "/fhir/Task/{id}")}
    return sorted(declared_routes)


def fill_path_parameters(path, value):
    """Return the route `path` with `{service}` set to `patient-view` and other parameters set to `value`."""
    return re.sub(r"\{\w+\}", value, path.replace("{service}", "patient-view"))


@pytest.mark.parametrize(
    "credentials",
    [
        {},
        {"Authorization": "Bearer wrong"},
        {"Cookie": "__Host-afterward-session=local.wrong"},
    ],
)
def test_each_non_public_route_returns_401_without_valid_credentials(worklist_harness, credentials):
    task = worklist_harness.create_discharge("p1")
    anonymous_client = worklist_harness.create_anonymous_client(**credentials)
    for method, path in list_routes(worklist_harness.app):
        response = anonymous_client.request(
            method, fill_path_parameters(path, task.id), params={"id": "p1", "token": "x"}, content="{"
        )
        assert (response.status_code == 401) == ((method, path) not in PUBLIC_ROUTES), (method, path)
        assert "Name p1" not in response.text
        assert response.headers["Content-Security-Policy"].startswith(
            "default-src 'none'; script-src 'self';"
        )
        assert response.headers["Cache-Control"] == "no-store"


def test_all_protected_routes_return_401_when_no_authentication_is_configured(worklist_harness_with):
    worklist_harness = worklist_harness_with(token=None, access={})
    for token in ("", "None", TOKEN):
        anonymous_client = worklist_harness.create_anonymous_client(Authorization=f"Bearer {token}")
        for method, path in set(list_routes(worklist_harness.app)) - PUBLIC_ROUTES:
            assert (
                anonymous_client.request(
                    method, fill_path_parameters(path, "x"), params={"token": token}
                ).status_code
                == 401
            )


def test_each_credential_type_is_accepted_only_by_its_routes(worklist_harness):
    assert worklist_harness.create_api_client("nurse").get("/").status_code == 401
    for client in (
        worklist_harness.create_api_client("nurse"),
        worklist_harness.create_user_client("nurse"),
    ):
        assert client.post("/cds-services/patient-view", json=build_hook_request("p1")).status_code == 401
    assert worklist_harness.post_as_ehr("/tasks/x", {}).status_code == 401


def list_request_variants(path, ids):
    """Return the `(URL path, query)` pairs with which the route `path` can be asked for the records `ids`."""
    if "{" in path:
        return [(fill_path_parameters(path, id_), {}) for id_ in ids]
    if path.startswith("/fhir"):
        return [(path, {name: ",".join([*ids, "conversation"])}) for name in ("_id", "patient", "pathway")]
    queries = [{}, {"queue": "closed"}, {"pathway": "conversation"}, {"q": "Name"}]
    return [(path, query) for query in queries + [{"id": id_, "done": id_, "patient": id_} for id_ in ids]]


def fetch_all_routes(worklist_harness, client, ids):
    """Request the records `ids` from every protected route with `client`, and return all response text."""
    texts = []
    for method, path in set(list_routes(worklist_harness.app)) - PUBLIC_ROUTES:
        form = (
            {"form_token": client.csrf_token, "action": "claim", "version": 0} if method == "POST" else None
        )
        for url_path, query in list_request_variants(path, ids):
            response = client.request(method, url_path, params=query, data=form, headers={"If-Match": '"0"'})
            # Remove echoed query values, which disclose nothing.
            texts.append(re.sub("|".join(map(quote, query.values())) or "$^", "", response.text))
    return "\n".join(texts)


def test_transition_role_cannot_read_mortality_data(worklist_harness):
    reasons = (Reason(feature="ldh_last", label="Telltale reason", value=900.0, effect=1),)
    stay = build_stay(encounter="stay-both")
    hidden = worklist_harness.create_oncology_visit(
        "both", 0.87, stays=[stay], other_points=[build_scored_point(stay)], reasons=reasons
    )
    closed = worklist_harness.create_oncology_visit("only", 0.87, name="Telltale Name", reasons=reasons)
    worklist_harness.create_user_client("oncologist").submit_action(
        closed, "complete:Conversation held", note="Telltale note"
    )
    assert worklist_harness.fetch_cards("both", user="Practitioner/treating")
    ids = ["both", "only", hidden.id, hidden.flag_id, hidden.assessment, closed.id]
    markers = ["Telltale reason", "Telltale Name", "Telltale note", "87%", "death", "goals of care", "NOPAT"]
    markers += ["oncology-mortality", "Conversation held", "Dr Treating", hidden.id, hidden.assessment]

    response_text = fetch_all_routes(worklist_harness, worklist_harness.create_user_client("head-nurse"), ids)
    response_text += "".join(
        worklist_harness.create_api_client("nurse").get(f"/fhir/{name}").text for name in RESOURCE_DEFINITIONS
    )
    response_text += str(worklist_harness.fetch_cards("both") + worklist_harness.fetch_cards("only"))
    assert "Name both" in response_text
    assert [marker for marker in markers if marker in response_text] == []

    # Control: the same requests return every marker to an authorized user.
    response_text = fetch_all_routes(worklist_harness, worklist_harness.create_operator_client(), ids[:2])
    assert [marker for marker in markers if marker not in response_text] == []


def test_out_of_scope_and_missing_records_get_identical_responses(worklist_harness):
    hidden = worklist_harness.create_oncology_visit("p1")
    nurse = worklist_harness.create_user_client("nurse")
    for hidden_url, missing_url in [
        ("/patient?id=p1", "/patient?id=p2"),
        (f"/fhir/Task/{hidden.id}", "/fhir/Task/x"),
    ]:
        assert nurse.get(hidden_url).status_code == 404
        assert nurse.get(hidden_url).text == nurse.get(missing_url).text


def test_facility_role_cannot_read_other_or_unknown_facilities(worklist_harness):
    north_task = worklist_harness.create_discharge("own", facility="north")
    hidden_tasks = [
        worklist_harness.create_discharge("s", name="Telltale", facility="south"),
        worklist_harness.create_discharge("u", name="Telltale"),
    ]
    manager = worklist_harness.create_user_client("north-manager")
    response_text = fetch_all_routes(worklist_harness, manager, ["s", "u", hidden_tasks[0].id])
    assert north_task.id in response_text
    assert "Telltale" not in response_text
    assert "south" not in response_text


def test_write_permission_of_one_role_does_not_extend_to_another_roles_scope(worklist_harness):
    south = worklist_harness.create_discharge("s", facility="south")
    north = worklist_harness.create_discharge("n", facility="north")
    client = worklist_harness.create_user_client("reader", "north")
    assert len(client.list_task_ids()) == 2
    assert client.submit_action(south, "claim").status_code == 403
    assert client.submit_action(north, "claim").status_code == 303


def test_shadow_assessment_is_not_exposed_by_any_route(worklist_harness):
    worklist_harness.create_discharge("p1", 0.87, may_alert=False)
    (shadow_assessment,) = worklist_harness.silent_assessments
    response_text = fetch_all_routes(
        worklist_harness, worklist_harness.create_operator_client(), ["p1", shadow_assessment.id]
    )
    assert "87" not in re.findall(r"\b(\d+)(?:%|\.0\b)", response_text)
    assert (
        worklist_harness.create_operator_client()
        .get(f"/fhir/RiskAssessment/{shadow_assessment.id}")
        .status_code
        == 404
    )
    assert worklist_harness.fetch_cards("p1") == []


def test_every_response_with_patient_data_is_audited(worklist_harness):
    task = worklist_harness.create_discharge("p1")
    audited_paths = set()
    for index, (method, path) in enumerate(list_routes(worklist_harness.app)):
        for id_ in (task.id, task.flag_id, task.assessment) if "{" in path else [""]:
            if method == "GET" and not path.startswith("/audit"):
                client = worklist_harness.create_user_client("head-nurse", subject=f"reader-{index}")
                text = client.get(
                    fill_path_parameters(path, id_), params={"id": "p1"} if path == "/patient" else {}
                ).text
                if "Name p1" in text or "Patient/p1" in text:
                    assert (f"reader-{index}", "p1") in {
                        (entry.actor, entry.patient) for entry in worklist_harness.audit_entries
                    }, path
                    audited_paths.add(path)
    assert len(audited_paths) >= 11


def test_extreme_url_parameters_cause_no_server_error(worklist_harness):
    worklist_harness.create_discharge("p1")
    operator = worklist_harness.create_operator_client()
    parameters_by_path = {
        "/": ("q", "page", "done"),
        "/patient": ("id",),
        "/audit": ("actor", "first", "last", "before"),
        "/manager": ("penalty", "capacity:Care transitions"),
        "/fhir/RiskAssessment": ("_count", "date"),
    }
    for value in ("\0", "9" * 400, "0001-01-01", "9999-12-31"):
        assert operator.get(f"/fhir/Task/{quote(value)}").status_code in (400, 404)
        for path, name in ((path, name) for path, names in parameters_by_path.items() for name in names):
            assert operator.get(path, params={name: value}).status_code < 500
