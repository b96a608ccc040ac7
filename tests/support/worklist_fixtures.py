"""Worklist fixtures. They depend on `database`, so each test runs on SQLite and PostgreSQL."""

from functools import partial

import pytest

from tests.support.fake_oidc_provider import FakeOidcProvider
from tests.support.worklist_harness import WorklistHarness


@pytest.fixture(scope="session")
def issuer():
    with FakeOidcProvider() as server:
        yield server
        server.shutdown()


@pytest.fixture
def worklist_harness_with(database, issuer):
    """Return a factory of harnesses that takes site settings as keyword arguments."""
    return partial(WorklistHarness, database, issuer)


@pytest.fixture
def worklist_harness(worklist_harness_with):
    return worklist_harness_with()
