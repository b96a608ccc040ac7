"""The FHIR API: read, search and Task update."""

from afterward.timestamps import HOUR
from tests.support.alerting_harness import to_timestamp


def search_ids(client, query):
    """Run the FHIR search `query`, assert status 200, and return the ids of the matching resources."""
    response = client.get(f"/fhir/{query}")
    assert response.status_code == 200, response.text
    return {entry["resource"]["id"] for entry in response.json().get("entry", ())}


def put_task(client, task, version=None, **changes):
    """Read the Task, apply `changes` (None removes an element) and PUT it. `version` overrides `If-Match`."""
    read_response = client.get(f"/fhir/Task/{task.id}")
    body = {name: value for name, value in (read_response.json() | changes).items() if value is not None}
    return client.put(
        f"/fhir/Task/{task.id}", json=body, headers={"If-Match": version or read_response.headers["ETag"]}
    )


def test_task_and_its_flag_and_assessment_are_readable(worklist_harness):
    task = worklist_harness.create_discharge("p1")
    api_client = worklist_harness.create_api_client("nurse")
    response = api_client.get(f"/fhir/Task/{task.id}")
    assert (response.headers["Content-Type"], response.headers["ETag"]) == ("application/fhir+json", 'W/"1"')
    risk = api_client.get(f"/fhir/{response.json()['focus']['reference']}").json()
    assert risk["prediction"][0]["probabilityDecimal"] == 40
    assert api_client.get(f"/fhir/Flag/{task.flag_id}").json()["status"] == "active"
    assert api_client.get(f"/fhir/Flag/{task.id}").status_code == 404


def test_search_parameters_follow_fhir_semantics(worklist_harness):
    early = worklist_harness.create_discharge("a", day=4)
    late = worklist_harness.create_discharge("b")
    api_client = worklist_harness.create_api_client("nurse")
    worklist_harness.now += HOUR + 0.1234567
    worklist_harness.create_user_client("nurse").submit_action(late, "complete:Reached, no concerns")
    last_updated = api_client.get(f"/fhir/Task/{late.id}").json()["meta"]["lastUpdated"]
    for query, expected in {
        "Task": {early.id, late.id},
        "Task?patient=Patient/a": {early.id},
        "Task?subject=a,b&status=completed": {late.id},
        "Task?status=completed,": {late.id},
        "Task?status:not=completed": {early.id},
        "Task?status=http://hl7.org/fhir/task-status|requested": {early.id},
        "Task?status=urn:other|requested": set(),
        "Task?owner=nurse": {late.id},
        "Task?authored-on=2024-03-08": {early.id},
        "Task?authored-on=gt2024-03-08&authored-on=le2024-03": {late.id},
        "Task?authored-on=ge2024-03-09T13:00:00+01:00": {late.id},
        f"Task?_lastUpdated={last_updated}": {late.id},
        f"Task?_lastUpdated=gt{last_updated}": set(),
        f"Task?focus=RiskAssessment/{late.assessment}": {late.id},
        "Flag?status=active": {early.flag_id},
        f"Flag?identifier=urn:afterward:id|{late.flag_id}": {late.flag_id},
        "RiskAssessment?encounter=Encounter/stay-a&method=general-discharge": {early.assessment},
    }.items():
        assert search_ids(api_client, query) == expected, query
    assert early.authored == to_timestamp(4)


def test_post_search_equals_get_search(worklist_harness):
    expected_task = worklist_harness.create_discharge("a")
    worklist_harness.create_discharge("b")
    api_client = worklist_harness.create_api_client("nurse")
    get_bundle = api_client.get("/fhir/Task?status=requested&patient=a").json()
    assert [entry["resource"]["id"] for entry in get_bundle["entry"]] == [expected_task.id]
    assert api_client.post("/fhir/Task/_search?status=requested", data={"patient": "a"}).json() == get_bundle
    assert api_client.post("/fhir/Task/_search?status=requested&patient=a").json() == get_bundle
    for body in (b'{"patient": "a"}', b"patient=%00", b"patient=%ff", b"patinet=a"):
        assert api_client.post("/fhir/Task/_search", content=body).status_code == 400, body


def test_search_accepts_escaped_values_and_absolute_references(worklist_harness):
    task = worklist_harness.create_discharge("a")
    worklist_harness.create_discharge("b")
    api_client = worklist_harness.create_api_client("nurse")
    put_task(api_client, task, status="accepted", owner={"identifier": {"value": "ldap|cn=ann,ou=north"}})
    assert search_ids(api_client, r"Task?owner=nobody,ldap\|cn=ann\,ou=north") == {task.id}
    (risk,) = api_client.get("/fhir/RiskAssessment?patient=a").json()["entry"]
    assert search_ids(api_client, f"Task?focus={risk['fullUrl']}") == {task.id}


def test_paging_skips_nothing_while_tasks_are_being_closed(worklist_harness):
    tasks = {task.id: task for task in map(worklist_harness.create_discharge, "abcde")}
    api_client = worklist_harness.create_api_client("nurse")
    url = "/fhir/Task?status=requested&_count=2"
    seen_ids = []
    assert api_client.get("/fhir/Task?_summary=count").json()["total"] == 5
    while url:
        bundle = api_client.get(url).json()
        for entry in bundle["entry"]:
            seen_ids.append(entry["resource"]["id"])
            worklist_harness.update_task(tasks[seen_ids[-1]], status="completed")
        url = next((link["url"] for link in bundle["link"] if link["relation"] == "next"), None)
    assert sorted(seen_ids) == sorted(tasks)


def test_invalid_request_returns_an_operation_outcome(worklist_harness):
    api_client = worklist_harness.create_api_client("nurse")
    for path, status in {
        "Task?patinet=a": 400,
        "Task?patient:missing=true": 400,
        "Task?modified=yesterday": 400,
        "Task?modified=ap2024": 400,
        "Task?_count=-1": 400,
        "Task?_id=" + "a," * 300: 400,
        "Task?_format=xml": 406,
        "Patient": 404,
    }.items():
        response = api_client.get(f"/fhir/{path}")
        assert (response.status_code, response.json()["resourceType"]) == (status, "OperationOutcome"), path
    assert api_client.delete("/fhir/Task/x").json()["issue"][0]["code"] == "not-supported"


def test_every_parameter_in_the_metadata_works_and_is_in_openapi(worklist_harness):
    api_client = worklist_harness.create_api_client("nurse")
    paths = worklist_harness.create_anonymous_client().get("/openapi.json").json()["paths"]
    for resource in (
        worklist_harness.create_anonymous_client().get("/fhir/metadata").json()["rest"][0]["resource"]
    ):
        openapi_names = {
            openapi_parameter["name"]
            for openapi_parameter in paths[f"/fhir/{resource['type']}"]["get"]["parameters"]
        }
        for parameter in resource["searchParam"]:
            assert search_ids(api_client, f"{resource['type']}?{parameter['name']}=2024") == set()
            assert parameter["name"] in openapi_names


def test_update_claims_and_completes_a_task_without_duplicating_notes(worklist_harness):
    task = worklist_harness.create_discharge("p1")
    api_client = worklist_harness.create_api_client("nurse")
    owner = {"reference": "Practitioner/7", "display": "Nurse Seven"}
    claim_response = put_task(
        api_client, task, status="in-progress", owner=owner, note=[{"text": "Rang once"}]
    )
    assert (claim_response.status_code, claim_response.headers["ETag"]) == (200, 'W/"2"')
    assert worklist_harness.create_user_client("nurse", practitioner="Practitioner/7").list_task_ids(
        queue="mine"
    ) == [task.id]
    output = [{"type": {"text": "outcome"}, "valueString": "Seen at home"}]
    completed_resource = put_task(api_client, task, status="completed", output=output).json()
    assert [note["text"] for note in completed_resource["note"]] == ["Rang once"]
    closed_task = worklist_harness.reload_task(task)
    assert (closed_task.outcome, closed_task.owner, closed_task.closed_by) == (
        "Seen at home",
        "Practitioner/7",
        "machine:nurse",
    )
    assert search_ids(api_client, "Flag?status=inactive") == {task.flag_id}
    assert put_task(api_client, task, status="requested").status_code == 422


def test_stale_invalid_or_unsupported_update_is_rejected(worklist_harness):
    task = worklist_harness.create_discharge("p1")
    api_client = worklist_harness.create_api_client("nurse")
    assert put_task(api_client, task, 'W/"7"', status="completed").status_code == 412
    assert put_task(api_client, task, "*", status="completed").status_code == 400
    assert put_task(worklist_harness.create_api_client("reader"), task, status="completed").status_code == 403
    for status, changes in [
        (422, {"for": {"reference": "Patient/p2"}}),
        (422, {"restriction": {"period": {"end": "2030-01-01"}}}),
        (422, {"output": [{"valueBoolean": True}]}),
        (400, {"status": "done"}),
        (400, {"id": "other"}),
        (400, {"owner": "me"}),
        (400, {"businessStatus": {"text": "a\0b"}}),
    ]:
        assert put_task(api_client, task, **changes).status_code == status, changes
    for body in (b"", b"[]", b"\xff", b"[" * 100_000, b'{"id": "\\ud800"}'):
        assert (
            api_client.put(f"/fhir/Task/{task.id}", content=body, headers={"If-Match": '"1"'}).status_code
            == 400
        )
    assert worklist_harness.open_task == task
