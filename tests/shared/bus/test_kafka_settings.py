"""Validation and translation of the Kafka settings, without a broker."""

from contextlib import closing

import pytest
from kafka import codec

from afterward.bus.base import MAX_MESSAGE_BYTES
from afterward.bus.kafka_config import build_kafka_python_config, build_librdkafka_config
from afterward.bus.kafka_oauth import TokenProvider
from afterward.errors import TransientError, UserError
from afterward.settings import load_settings
from afterward.site_config.schema import Site
from afterward_gateway.client.kafka_transport import KafkaTransport
from tests.support.stub_http_server import StubHttpServer, StubResponse

SECRET = "s3cret-value"
OAUTH_SETTINGS = {
    "kafka_security_protocol": "SASL_SSL",
    "kafka_sasl_mechanism": "OAUTHBEARER",
    "kafka_username": "afterward",
    "kafka_password": SECRET,
}


def build_settings(**options):
    return load_settings(kafka_servers="kafka.invalid:9093", **options)


@pytest.mark.parametrize(
    "text",
    [
        f"client.id=ward; linger.ms = 20;ssl.key.password={SECRET}\n"
        "ssl.endpoint.identification.algorithm=none;",
        f'{{"client.id": "ward", "linger.ms": 20, "ssl.key.password": "{SECRET}", '
        '"ssl.endpoint.identification.algorithm": "none"}',
    ],
)
def test_properties_reach_both_clients_and_are_not_printed(text, monkeypatch):
    monkeypatch.setenv("AFTERWARD_KAFKA_PROPERTIES", text)
    settings = build_settings()
    expected = {"client.id": "ward", "linger.ms": "20", "ssl.key.password": SECRET}
    assert expected.items() <= build_librdkafka_config(settings).items()
    expected = {"client_id": "ward", "ssl_password": SECRET, "ssl_check_hostname": False}
    assert expected.items() <= build_kafka_python_config(settings).items()
    assert SECRET not in repr(settings)


@pytest.mark.parametrize(
    "name",
    [
        *("acks", "request.required.acks", "topic.acks", "enable.idempotence", "partitioner", "retries"),
        *("enable.auto.commit", "auto.offset.reset", "isolation.level", "group.id", "check.crcs", "debug"),
        *(
            "allow.auto.create.topics",
            "compression.codec",
            "message.max.bytes",
            "sasl.jaas.config",
            "lingerms",
        ),
    ],
)
@pytest.mark.parametrize("build_config", [build_librdkafka_config, build_kafka_python_config])
def test_an_unsafe_or_unknown_property_is_refused_by_name(name, build_config):
    with pytest.raises(UserError, match=name) as error:
        build_config(build_settings(kafka_properties=f"{name}={SECRET}"))
    assert SECRET not in str(error.value)
    assert ("may not set" in str(error.value)) == (name != "lingerms")


def test_a_consumer_property_is_refused_only_on_faust():
    options = {"kafka_properties": "client.rack=zone-a"}
    assert build_librdkafka_config(build_settings(**options))["client.rack"] == "zone-a"
    with pytest.raises(UserError, match="AFTERWARD_RUNTIME=native"):
        build_librdkafka_config(build_settings(**options, runtime="faust"))


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"kafka_properties": SECRET}, "name=value"),
        ({"kafka_properties": f'{{"ssl.key.password": "{SECRET}'}, "KAFKA_PROPERTIES"),
        ({"kafka_max_message_bytes": 1000}, "KAFKA_MAX_MESSAGE_BYTES"),
        (OAUTH_SETTINGS, "KAFKA_OAUTH_TOKEN_URL"),
        ({"kafka_oauth_token_url": "https://login.invalid/token"}, "OAUTHBEARER"),
        (OAUTH_SETTINGS | {"kafka_oauth_token_url": "http://login.invalid/token"}, "https://"),
        (OAUTH_SETTINGS | {"kafka_oauth_token_url": f"https://id:{SECRET}@login.invalid"}, "no password"),
    ],
)
def test_invalid_settings_are_refused_without_their_values(options, expected_message):
    with pytest.raises(UserError, match=expected_message) as error:
        build_settings(**options)
    assert SECRET not in str(error.value)


def test_the_default_limit_has_room_for_dead_letter_headers_on_the_largest_message():
    assert build_settings().kafka_max_message_bytes == MAX_MESSAGE_BYTES + 2**20


def test_send_refuses_a_codec_that_is_not_installed(monkeypatch):
    monkeypatch.setattr(codec, "has_zstd", lambda: False)
    with pytest.raises(UserError, match="zstandard"):
        KafkaTransport(build_settings(kafka_compression="zstd"), Site(), is_backfill=False)


def test_a_token_is_cached_until_it_expires_and_a_failure_is_transient():
    with closing(StubHttpServer()) as server:
        server.set_responses(
            "/token",
            StubResponse({"error_description": SECRET}, 401),
            b"<html>",
            {"access_token": "first", "expires_in": 0},
            {"access_token": "second", "expires_in": "300"},
            {"access_token": "third"},
        )
        settings = build_settings(**OAUTH_SETTINGS, kafka_oauth_token_url=f"{server.origin}/token")
        provider = TokenProvider(settings, "logicalCluster=lkc-1,identityPoolId=pool-2")
        for expected_message in (r"it returned HTTP 401\.$", "invalid response"):
            with pytest.raises(TransientError, match=expected_message):
                provider.token()
        assert [provider.token() for _ in range(3)] == ["first", "second", "second"]
    assert provider.extensions() == {"logicalCluster": "lkc-1", "identityPoolId": "pool-2"}
