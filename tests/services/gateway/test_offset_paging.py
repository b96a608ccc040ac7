import random
import threading
from contextlib import closing

import pytest

from afterward.errors import TransientError
from afterward.fhir.client.client import FhirClient
from afterward.site_config.sources import SourceSettings
from afterward_gateway.sources.context import SourceContext
from afterward_gateway.sources.polling import SearchPoller
from tests.support.gateway_builders import build_patient
from tests.support.offset_paging_server import OffsetServer

PATIENT_COUNT = 24
ALL_KEYS = {f"Patient/p{index}" for index in range(PATIENT_COUNT)}


def poll_once(gateway, server):
    source = SourceSettings(url=server.url)
    with FhirClient(source, "") as client:
        SearchPoller(
            SourceContext(source, gateway.site, client, gateway, gateway.store, threading.Event()),
            "Patient?_count=5",
        )()


@pytest.mark.parametrize(
    ("sort_support", "tie_size"), [("honor", 1), ("honor", 7), ("honor", 24), ("ignore", 1), ("reject", 1)]
)
def test_writes_during_a_pass_skip_no_resource(idle_gateway, sort_support, tie_size):
    generator = random.Random(tie_size)

    def write_fetched_resource(request_count):
        if request_count <= 3:
            key = generator.choice(list(server.resources)[:3])
            server.put(server.resources[key], 1000 + request_count)

    with closing(OffsetServer(sort_support=sort_support)) as server:
        for index in range(PATIENT_COUNT):
            server.put(build_patient(f"p{index}"), index // tie_size)
        server.after_request = write_fetched_resource
        poll_once(idle_gateway, server)
    assert set(idle_gateway.read_keys()) == ALL_KEYS
    assert len(idle_gateway.read_keys()) <= PATIENT_COUNT + 3


def test_a_pass_resumes_and_goes_past_the_maximum_offset(idle_gateway):
    def fail_third_page(request_count):
        idle_gateway.transient_error_count = int(request_count == 3)

    with closing(OffsetServer(max_offset=10)) as server:
        for index in range(PATIENT_COUNT):
            server.put(build_patient(f"p{index}"), -index)
        server.after_request = fail_third_page
        with pytest.raises(TransientError):
            poll_once(idle_gateway, server)
        poll_once(idle_gateway, server)
    assert set(idle_gateway.read_keys(is_backfill=True)) == ALL_KEYS
    assert server.request_count == 7
