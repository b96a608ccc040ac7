"""The gateway process under oversized requests and stalled connections."""

import gzip
import json
import re
import resource
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.processes import TOKEN, Installation, build_cluster_settings

pytestmark = pytest.mark.faults

MIB = 2**20
MEMORY_BOUND = 1536 * MIB
PATIENT = {"resourceType": "Patient", "id": "p1", "birthDate": "1950-01-01"}


@pytest.fixture
def gateway(tmp_path, kafka_server, redis_server, postgres_server):
    settings = build_cluster_settings(kafka_server, redis_server, postgres_server, tmp_path.name, "native")
    with Installation(tmp_path, **settings) as installation:
        process = installation.start("gateway")
        assert post_body(process, json.dumps(PATIENT)).status_code == 200
        yield process


def post_body(process, content):
    return process.request("POST", "/ingest", authenticated=True, content=content)


def get_peak_memory(process):
    return 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.popen.pid}/status").read_text())[1])


def build_bundle(entry, entry_count):
    return b'{"resourceType":"Bundle","type":"batch","entry":[%s]}' % b",".join([entry] * entry_count)


def test_millions_of_bundle_entries_get_413(gateway):
    nested = build_bundle(b'{"resource":%s}' % build_bundle(b"{}", 400_000), 3)
    for body in (build_bundle(b"{}", 4_000_000), build_bundle(b"0", 9_000_000), nested):
        assert post_body(gateway, gzip.compress(body)).status_code == 413
    assert get_peak_memory(gateway) < 400 * MIB
    assert gateway.get_metric('afterward_http_refusals_total{reason="too_large"}') == 3


def test_concurrent_large_bodies_get_503_within_the_memory_bound(gateway):
    resource_json = json.dumps({"resource": {"resourceType": "Binary", "id": "b", "data": "A" * 5000}})
    body = build_bundle(resource_json.encode(), 250 * MIB // len(resource_json))
    for content in (body, gzip.compress(body, 1)):
        with ThreadPoolExecutor(8) as pool:
            responses = list(pool.map(post_body, [gateway] * 8, [content] * 8))
        assert {response.status_code for response in responses} == {200, 503}
        assert all(response.is_success or response.headers["Retry-After"] for response in responses)
    assert post_body(gateway, body).status_code == 200
    assert get_peak_memory(gateway) < MEMORY_BOUND


def test_stalled_connections_time_out_and_do_not_block_health_checks(gateway):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.prlimit(gateway.popen.pid, resource.RLIMIT_NOFILE, (1024, limits[1]))
    address = ("127.0.0.1", int(gateway.url.rpartition(":")[2]))
    head = f"POST /ingest HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: 99\r\n"
    partial_requests = [b"", head.encode(), head.encode() + b"\r\n{"]
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        connections = []
        for index in range(1050):
            connections.append(stack.enter_context(socket.create_connection(address, timeout=60)))
            connections[-1].sendall(partial_requests[index % 3])
        assert gateway.request("GET", "/healthz").status_code == 200
        assert post_body(gateway, json.dumps(PATIENT)).status_code == 200
        assert gateway.get_metric('afterward_http_refusals_total{reason="connection_limit"}') > 500
        assert [connection.recv(12) for connection in connections[-3:]] == [b"", *[b"HTTP/1.1 408"] * 2]
    assert gateway.log.stat().st_size < 20_000
