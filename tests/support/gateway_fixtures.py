import threading
from contextlib import ExitStack, closing

import pytest

from afterward.fhir.client.client import FhirClient
from afterward.site_config.sources import SourceSettings
from afterward_gateway.sources.context import SourceContext
from tests.support.gateway_harness import GatewayHarness
from tests.support.stub_http_server import StubHttpServer


@pytest.fixture
def idle_gateway(tmp_path):
    with closing(GatewayHarness(tmp_path)) as gateway:
        yield gateway


@pytest.fixture
def gateway(idle_gateway):
    with idle_gateway.serve():
        yield idle_gateway


@pytest.fixture
def server():
    with closing(StubHttpServer()) as stub_server:
        yield stub_server


@pytest.fixture
def other_server():
    with closing(StubHttpServer()) as stub_server:
        yield stub_server


@pytest.fixture
def make_context(idle_gateway, server):
    """Return a function that builds a new `SourceContext` for `server` from source settings."""
    with ExitStack() as clients:

        def build_context(**settings):
            source, gateway = SourceSettings(url=server.url, **settings), idle_gateway
            client = clients.enter_context(FhirClient(source, ""))
            return SourceContext(source, gateway.site, client, gateway, gateway.store, threading.Event())

        yield build_context
