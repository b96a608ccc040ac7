"""The explanation pages, and search by record number, on a running system."""

from types import SimpleNamespace

import pytest
from sqlalchemy import select

from afterward.database.worklist_tables import audit
from afterward.policy.formatting import get_program_title
from afterward.site_config.schema import Site
from afterward_cli.wiring.services.worklist import build_worklist_app
from afterward_worklist.pages import explanation
from afterward_worklist.queries.sessions import User
from tests.support.embedded_harness import open_embedded
from tests.support.explain_feed import FEED, build_case
from tests.support.worklist_harness import URL, WorklistClient, build_access_settings, extract_text

MARKUP = "<script>x</script>"


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    site = Site.model_validate({"access": build_access_settings("https://issuer.test")})
    markup_case = build_case("markup", **{"class": {"code": MARKUP}})
    with open_embedded(tmp_path_factory.mktemp("data"), *FEED, *markup_case, site=site) as deployment:
        yield SimpleNamespace(database=deployment.database, app=build_worklist_app(deployment, None))


def fetch_page(system, role, path, **query):
    """Return the response to a user who has `role`."""
    client = WorklistClient(system.app, base_url=URL, follow_redirects=False)
    user = User(subject=role, name=role, groups=(role,), practitioner=None)
    client.cookies["__Host-afterward-session"] = system.app.state.authenticator.sessions.create_session(user)
    return client.get(path, params=query)


def list_audited(system, actor, action):
    with system.database.read() as connection:
        query = select(audit.c.patient, audit.c.pathway, audit.c.facility).filter_by(
            actor=actor, action=action
        )
        return {tuple(row) for row in connection.execute(query)}


@pytest.mark.parametrize(
    ("patient", "expected"),
    [("class", "urn:test:local|ACUTE-7"), ("startless", "No start"), ("n-low", "urn:test:local|DX-9")],
)
def test_the_page_names_the_cause(system, patient, expected):
    assert expected in extract_text(fetch_page(system, "nurse", "/explain", patient=patient))


def test_the_page_shows_only_the_programs_of_the_users_pathways(system):
    nurse_text, oncologist_text = (
        extract_text(fetch_page(system, role, "/explain", patient="raised"))
        for role in ("nurse", "oncologist")
    )
    mortality_title = get_program_title("oncology-mortality")
    assert "Task raised" in nurse_text
    assert mortality_title not in nurse_text
    assert "oncology" not in nurse_text.lower()
    assert mortality_title in oncologist_text
    assert "Task raised" not in oncologist_text


def test_a_facility_role_sees_only_its_facility_and_is_audited(system):
    hidden, missing = (fetch_page(system, "north", "/explain", patient=name) for name in ("south", "nobody"))
    assert (hidden.status_code, extract_text(hidden)) == (404, extract_text(missing))
    assert fetch_page(system, "north", "/explain", patient="raised").status_code == 200
    assert list_audited(system, "north", "viewed the explanation") == {("raised", "transition", "north")}

    text = extract_text(fetch_page(system, "north", "/discharges"))
    assert "Family-raised" in text
    assert "Family-south" not in text
    assert ("raised", "transition", "north") in list_audited(system, "north", "viewed the discharges")
    assert "Family-" not in fetch_page(system, "oncologist", "/discharges").text


def test_the_discharge_list_gives_each_outcome(system):
    rows = fetch_page(system, "nurse", "/discharges").text.split("<tr>")
    expected_outcomes = {
        "raised": "Task raised", "class": "Unmapped class", "observation": "Observation stay",
        "unborn": "No birth date", "open": "status in-progress", "future": "in the future",
        "hospice": "Hospice", "low": "Below the threshold",
    }  # fmt: skip
    for patient, outcome in expected_outcomes.items():
        (row,) = (row for row in rows if f'patient={patient}"' in row)
        assert outcome in row


def test_the_discharge_list_is_paged(system, monkeypatch):
    monkeypatch.setattr(explanation, "PAGE_SIZE", 8)
    first, second = (fetch_page(system, "nurse", "/discharges", page=page).text for page in (1, 2))
    assert [text.count("/explain?patient=") for text in (first, second)] == [8, 4]
    assert ["Older" in text for text in (first, second)] == [True, False]


def test_a_code_from_the_feed_is_escaped(system):
    for response in (
        fetch_page(system, "nurse", "/explain", patient="markup"),
        fetch_page(system, "nurse", "/discharges"),
    ):
        assert "&lt;script&gt;x" in response.text
        assert MARKUP not in response.text


@pytest.mark.parametrize("query", ["muller", "N LOW", "low"])
def test_search_finds_a_scored_patient_without_a_task(system, query):
    assert "Müller n-low" in extract_text(fetch_page(system, "reader", "/", q=query))
    assert ("low", "transition", None) in list_audited(system, "reader", "viewed the list")
    for role in ("north", "oncologist"):
        assert "Müller" not in fetch_page(system, role, "/", q=query).text
