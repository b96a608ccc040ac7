"""A cluster's gateway polls a server that pages by offset."""

from contextlib import closing

import pytest

from afterward.bus.base import FHIR_EVENTS
from tests.support.gateway_builders import build_patient
from tests.support.offset_paging_server import OffsetServer
from tests.support.processes import Installation
from tests.support.servers import wait_until

pytestmark = pytest.mark.faults


def test_an_update_during_offset_paging_skips_no_patient(tmp_path, kafka_settings, redis_url):
    def update_first_patient(request_count):
        if request_count == 1:
            server.put(build_patient("p0"), 5000)

    def read_keys():
        batches = bus.scan(FHIR_EVENTS, {}, bus.get_end_offsets(FHIR_EVENTS))
        return {record.key.decode() for batch in batches for record in batch.records}

    with (
        closing(OffsetServer(max_offset=1000)) as server,
        Installation(tmp_path, **kafka_settings, redis_url=redis_url) as cluster,
    ):
        for index in range(1700):
            server.put(build_patient(f"p{index}"), index // 3)
        server.after_request, bus = update_first_patient, cluster.deployment.bus
        source = f'[[sources]]\nurl = "{server.url}"\nsearches = ["Patient"]\nreconcile_minutes = 0\n'
        (tmp_path / "site.toml").write_text(source)
        cluster.settings["site"] = tmp_path / "site.toml"
        cluster.start("gateway")
        wait_until(lambda: "Patient/p1699" in read_keys(), cluster.read_logs)
        assert read_keys() == {f"Patient/p{index}" for index in range(1700)}
