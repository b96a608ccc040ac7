"""OAuth, compression and a small message limit, on a real broker that requires TLS and SASL."""

import json
import random
import time
from base64 import b64encode, urlsafe_b64encode
from contextlib import closing
from urllib.parse import parse_qsl

import pytest

from afterward.bus.base import FHIR_EVENTS, FHIR_REJECTED, Message
from afterward.bus.kafka import KafkaBus
from afterward.bus.kafka_topics import create_topics
from afterward.runtime.dead_letters import iter_pending_dead_letters
from afterward.settings import load_settings
from afterward.site_config.retention import RetentionSettings
from afterward.site_config.schema import Site
from afterward_cli.wiring.cluster import select_bus_class
from afterward_gateway.client.kafka_transport import KafkaTransport
from afterward_gateway.ingest_batch import IngestBatch
from tests.support.diagnostics_runner import run_doctor
from tests.support.fhir_builders import build_patient
from tests.support.servers import PASSWORD, wait_until
from tests.support.stub_http_server import StubHttpServer, StubResponse

pytestmark = pytest.mark.stack

MAX_BYTES = 2**18


def build_unsigned_jwt():
    parts = (
        {"alg": "none"},
        {"sub": "afterward", "iat": int(time.time()) - 60, "exp": int(time.time()) + 3600},
    )
    return "".join(urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


@pytest.fixture
def token_server():
    with closing(StubHttpServer()) as server:
        grant = {"access_token": build_unsigned_jwt(), "expires_in": 3600}
        server.set_responses("/token", StubResponse(grant, headers={"Content-Type": "application/json"}))
        yield server


@pytest.fixture
def managed_settings(secure_servers, token_server):
    return secure_servers | {
        "kafka_sasl_mechanism": "OAUTHBEARER",
        "kafka_oauth_token_url": f"{token_server.origin}/token",
        "kafka_oauth_scope": "kafka",
        "kafka_partitions": 1,
        "kafka_max_message_bytes": MAX_BYTES,
        "kafka_properties": "client.id=ward;socket.keepalive.enable=true;sasl.oauthbearer.extensions=pool=a",
    }


def read_first_codec(broker, settings):
    """Return the compression codec's id from the attributes of the first record batch of `fhir.events`."""
    (segment,) = (broker.directory / "logs" / f"{settings.kafka_prefix}{FHIR_EVENTS}-0").glob("*.log")
    return segment.read_bytes()[22] & 7


@pytest.mark.parametrize("runtime", ["native", "faust"])
def test_each_runtime_authenticates_with_oauth_and_reads_zstd(
    runtime, managed_settings, token_server, tls_servers
):
    settings = load_settings(**managed_settings, runtime=runtime, kafka_compression="zstd")
    create_topics(settings, RetentionSettings())
    with closing(select_bus_class(settings)(settings)) as bus:
        bus.publish(FHIR_EVENTS, [Message(b"key", b"value" * 1000)])
        with closing(bus.create_consumer(FHIR_EVENTS, "features")) as consumer:
            records = wait_until(
                lambda: [record for batch in consumer.poll(0.5) for record in batch.records], "a record", 40
            )
    assert [record.value for record in records] == [b"value" * 1000]
    assert read_first_codec(tls_servers[0], settings) == 4
    for request in token_server.get_requests("/token"):
        assert (
            request.headers["Authorization"]
            == "Basic " + b64encode(f"afterward:{PASSWORD}".encode()).decode()
        )
        assert dict(parse_qsl(request.body.decode())) == {
            "grant_type": "client_credentials",
            "scope": "kafka",
        }


@pytest.mark.parametrize("publisher", ["gateway", "send"])
def test_only_a_resource_over_the_limit_is_dead_lettered(publisher, managed_settings, tls_servers):
    settings = load_settings(**managed_settings, kafka_compression="gzip")
    create_topics(settings, RetentionSettings())
    batch, generator = IngestBatch("a file", (), None, is_backfill=False), random.Random(1)
    for line, size in enumerate([100_000, MAX_BYTES, *[100_000] * 6, MAX_BYTES - 2000], 1):
        patient = build_patient(f"p{line}", text={"div": generator.randbytes(size // 2).hex()})
        batch.add_document(json.dumps(patient).encode(), line)
    with (
        closing(KafkaBus(settings)) as bus,
        closing(KafkaTransport(settings, Site(), is_backfill=False)) as transport,
    ):
        result = batch.publish(bus if publisher == "gateway" else transport)
        assert (result.accepted, result.rejected, bus.get_end_offsets(FHIR_EVENTS)) == (8, 1, {0: 8})
        (dead_letter,) = iter_pending_dead_letters(bus, bus.get_end_offsets(FHIR_REJECTED))
    assert (dead_letter.location, "too large" in dead_letter.reason) == ("a file, line 2", True)
    assert read_first_codec(tls_servers[0], settings) == 1


def test_the_doctor_checks_the_configured_limit_and_the_token_endpoint(managed_settings, token_server):
    def list_kafka_errors(**changes):
        return [
            error for error in run_doctor(**managed_settings | changes)[0] if error.startswith("FAULT kafka")
        ]

    create_topics(load_settings(**managed_settings), RetentionSettings())
    assert list_kafka_errors() == []
    errors = list_kafka_errors(kafka_max_message_bytes=MAX_BYTES + 1)
    assert [f"AFTERWARD_KAFKA_MAX_MESSAGE_BYTES={MAX_BYTES}" in error for error in errors] == [True] * 4
    token_server.set_responses("/token", StubResponse({"error_description": PASSWORD}, 401))
    (error,) = list_kafka_errors()
    assert "HTTP 401" in error
