"""The embedded server, killed and out of disk."""

import resource

import pytest

from afterward.bus.base import FHIR_EVENTS
from tests.support.fault_harness import POISON, FaultHarness, build_fault_command, long_form
from tests.support.servers import wait_until
from tests.support.simulated_feed import to_messages

pytestmark = pytest.mark.faults


@pytest.fixture(scope="module")
def embedded(tmp_path_factory, trained_models):
    directory = tmp_path_factory.mktemp("embedded")
    (directory / "data").mkdir()
    with FaultHarness(directory, trained_models, data=directory / "data") as fault_harness:
        yield fault_harness
        fault_harness.stop(None)
        fault_harness.check_logs()


@pytest.mark.parametrize(
    "point",
    [
        pytest.param("embedded-stored", marks=long_form),
        "embedded-published",
        pytest.param("embedded-saved", marks=long_form),
    ],
)
def test_the_embedded_server_is_killed(embedded, point):
    embedded.stop(None)
    embedded.deployment.bus.publish(FHIR_EVENTS, to_messages([POISON, *embedded.generate_batch()]))
    embedded.start(module=build_fault_command(f"kill:{point}")).wait_for_crash()
    assert embedded.start().url
    embedded.assert_consistent()


def test_the_disk_fills_and_is_cleared(embedded):
    """A file size limit of 0 makes every write of the server fail, including those to its log."""
    (server,) = embedded.list_running() or [embedded.start()]
    documents = embedded.generate_batch()
    body = {"content": b"\n".join(documents[::2]), "headers": {"Content-Type": "application/fhir+ndjson"}}
    assert server.request("GET", "/readyz").status_code == 200

    soft, hard = resource.prlimit(server.popen.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.popen.pid, resource.RLIMIT_FSIZE, (0, hard))
    embedded.deployment.bus.publish(FHIR_EVENTS, to_messages(documents[1::2]))
    wait_until(lambda: server.request("GET", "/readyz").status_code == 503, "the server to notice")
    assert server.request("POST", "/ingest", authenticated=True, **body).status_code == 503

    resource.prlimit(server.popen.pid, resource.RLIMIT_FSIZE, (soft, hard))
    assert server.request("POST", "/ingest", authenticated=True, **body).is_success
    embedded.assert_consistent()
