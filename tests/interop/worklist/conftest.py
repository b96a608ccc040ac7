"""The worklist served to real Chromium, with a real OpenID provider."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

from afterward.database.connection import Database
from tests.support.browser import OidcProvider, launch_chromium, serve_app
from tests.support.servers import PASSWORD, find_free_port, run_server
from tests.support.task_factory import LIVE
from tests.support.worklist_harness import TOKEN, WorklistHarness, build_access_settings

PORT = find_free_port()
URL = f"http://127.0.0.1:{PORT}"


class Provider(OidcProvider):
    redirect_uri = f"{URL}/auth/callback"


@pytest.fixture(scope="session")
def provider():
    with run_server(Provider) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def writeback():
    return None


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path}/ledger.db"


@pytest.fixture
def pathways():
    return LIVE


@pytest.fixture
def worklist_harness(provider, writeback, pathways, database_url, monkeypatch):
    monkeypatch.setenv("OIDC_SECRET", PASSWORD)
    settings = build_access_settings(provider.url) | {"public_url": URL, "cds_clients": []}
    settings["oidc"] |= {"client_secret_env": "OIDC_SECRET", "scopes": ["openid", "profile", "groups"]}
    with closing(Database(database_url)) as database:
        database.migrate()
        worklist_harness = WorklistHarness(
            database, provider, access=settings, writeback=writeback, pathways=pathways
        )
        with serve_app(worklist_harness.app, PORT):
            yield worklist_harness


@pytest.fixture
def log_in(browser, worklist_harness, provider):
    """A function that logs in as `user`, or by the local token if None, and returns the page.

    Fails the test if a page requests another origin, violates the Content Security Policy or has a script
    error.
    """
    errors, contexts = [], []

    def open_logged_in_page(user, **options):
        contexts.append(context := browser.new_context(base_url=URL, **options))
        context.on(
            "request",
            lambda request: request.url.startswith((URL, provider.url)) or errors.append(request.url),
        )
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on(
            "console",
            lambda message: "Content Security Policy" in message.text and errors.append(message.text),
        )
        page.goto("/" if user else f"/?token={TOKEN}")
        if user:
            page.get_by_label("User").fill(user)
            page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_role("heading", name="Worklist")).to_be_visible()
        return page

    yield open_logged_in_page
    for context in contexts:
        context.close()
    assert errors == []
