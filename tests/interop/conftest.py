"""Fixtures for real third-party software. Tests that use them are marked `peers`."""

from contextlib import closing

import pytest

from tests.support.hapi import Hapi, Validator
from tests.support.servers import run_server


@pytest.fixture(scope="session")
def hapi():
    """One HAPI server for the whole session, since it starts slowly. Each test must use unique ids."""
    with run_server(Hapi) as server, closing(server.http):
        # HAPI builds its first CapabilityStatement more slowly than the product's read timeout allows.
        server.http.get("metadata").raise_for_status()
        yield server


@pytest.fixture(scope="session")
def validate_fhir():
    """A function that returns the errors that HAPI's R4 validator finds in a list of resources."""
    validator = Validator()
    yield validator.find_errors
    validator.stop()
