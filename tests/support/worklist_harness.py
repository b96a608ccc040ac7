"""A worklist application on a real database, with tasks from the alerting service and test clients."""

import re
from functools import cached_property
from hashlib import sha256
from uuid import uuid4

from fastapi.testclient import TestClient
from sqlalchemy import select

from afterward.database.worklist_tables import audit
from afterward_scoring.handler import ScoringHandler
from afterward_worklist.app import create_app
from afterward_worklist.queries.sessions import User
from tests.support.task_factory import LIVE, TaskFactory, build_hook_request

URL = "https://worklist.test"
TOKEN = "the-local-token-of-this-test"
ROLES = {
    "nurse": {"pathways": ["transition"]},
    "north": {"pathways": ["transition"], "facilities": ["north"]},
    "reader": {"pathways": ["transition"], "read_only": True},
    "head-nurse": {"pathways": ["transition"], "manager": True, "auditor": True},
    "north-manager": {"pathways": ["transition"], "facilities": ["north"], "manager": True},
    "oncologist": {"pathways": ["conversation"]},
    "palliative": {"pathways": ["conversation"], "practitioners": ["Practitioner/palliative"]},
}


def extract_text(response):
    """Return the response's HTML without tags and with whitespace collapsed."""
    return " ".join(re.sub(r"<[^>]*>", " ", response.text).split())


def build_access_settings(issuer_url):
    """Return site `access` settings with an OIDC group and an API client named after each of `ROLES`."""
    return {
        "public_url": URL,
        "oidc": {"issuer": issuer_url, "client_id": "afterward"},
        "roles": {name: role | {"groups": [name]} for name, role in ROLES.items()},
        "machines": [
            {"name": name, "token_sha256": sha256(f"{name}-token".encode()).hexdigest(), "roles": [name]}
            for name in ROLES
        ],
        "cds_clients": [
            {
                "issuer": issuer_url,
                "jwks_url": f"{issuer_url}/keys",
                "roles": ["nurse", "oncologist", "palliative"],
            }
        ],
    }


class WorklistClient(TestClient):
    """A test client with helpers for the worklist's pages and forms."""

    @cached_property
    def csrf_token(self):
        return re.search(r'name="form_token" value="(\w*)"', self.get("/").text)[1]

    def submit_action(self, task, action, **fields):
        """Post the task form with `action` and the version of `task`. `fields` add or override form
        fields.
        """
        form = {"form_token": self.csrf_token, "version": task.version, "action": action} | fields
        return self.post(f"/tasks/{task.id}", data=form)

    def list_task_ids(self, **query):
        """Return the task ids on the list page for the `query` parameters, in display order."""
        response = self.get("/", params=query)
        assert response.status_code == 200
        return re.findall(r'<li id="(task-\w+)"', response.text)


class WorklistHarness(TaskFactory):
    """A worklist application whose clock (`now`), `charts` and `score` function tests can replace."""

    def __init__(self, database, issuer, *, token=TOKEN, **settings):
        super().__init__(
            database, **{"access": build_access_settings(issuer.url), "pathways": LIVE} | settings
        )
        self.issuer = issuer
        self.charts = {}
        self.score = lambda snapshot: ScoringHandler(None, self.site, live=True).score(
            [snapshot], explain_all=True
        )[0]
        self.app = create_app(
            database,
            self.site,
            clock=lambda: self.now,
            token=token,
            load_chart=lambda patient: self.charts.get(patient),
            score=lambda snapshot: self.score(snapshot),
        )

    def create_anonymous_client(self, **headers):
        return WorklistClient(self.app, base_url=URL, headers=headers, follow_redirects=False)

    def create_user_client(self, *groups, subject=None, practitioner=None):
        """Return a client with the session cookie of a user who is in `groups`."""
        subject = subject or "-".join(groups)
        user = User(subject=subject, name=subject.title(), groups=groups, practitioner=practitioner)
        client = self.create_anonymous_client()
        client.cookies["__Host-afterward-session"] = self.app.state.authenticator.sessions.create_session(
            user
        )
        return client

    def create_api_client(self, role_name):
        """Return a client with the bearer token of the API client that has the role `role_name`."""
        return self.create_anonymous_client(Authorization=f"Bearer {role_name}-token")

    def create_operator_client(self):
        """Return a client with the local token, which has all permissions."""
        return self.create_anonymous_client(Authorization=f"Bearer {TOKEN}")

    def post_as_ehr(self, path, body, **jwt_options):
        """Post `body` with a signed CDS client JWT. `jwt_options` override its claims or signing options."""
        jwt = self.issuer.sign(**{"aud": URL + path, "jti": str(uuid4())} | jwt_options)
        return self.create_anonymous_client(Authorization=f"Bearer {jwt}").post(path, json=body)

    def fetch_cards(self, patient, *, hook="patient-view", **request_fields):
        """Call the CDS service `hook` for `patient`, assert status 200, and return the cards."""
        response = self.post_as_ehr(
            f"/cds-services/{hook}", build_hook_request(patient, hook=hook, **request_fields)
        )
        assert response.status_code == 200, response.text
        return response.json()["cards"]

    @property
    def audit_entries(self):
        with self.database.read() as connection:
            return connection.execute(select(audit).order_by(audit.c.id)).all()
