"""Kafka connection settings, translated for librdkafka and for kafka-python."""

from collections.abc import Callable, Mapping
from typing import Any

from afterward.bus.kafka_oauth import TokenProvider
from afterward.bus.kafka_properties import get_client_properties
from afterward.settings import Settings

METADATA_REFRESH_MS = 3000
"""How soon a client sees added partitions. No chart is evaluated while a partition has no consumer."""

_CLIENT_OPTIONS = frozendict(
    {
        # setting: (librdkafka option, kafka-python option)
        "kafka_servers": ("bootstrap.servers", "bootstrap_servers"),
        "kafka_security_protocol": ("security.protocol", "security_protocol"),
        "kafka_ca_file": ("ssl.ca.location", "ssl_cafile"),
        "kafka_cert_file": ("ssl.certificate.location", "ssl_certfile"),
        "kafka_key_file": ("ssl.key.location", "ssl_keyfile"),
        "kafka_username": ("sasl.username", "sasl_plain_username"),
        "kafka_password": ("sasl.password", "sasl_plain_password"),
        "kafka_sasl_mechanism": ("sasl.mechanism", "sasl_mechanism"),
    }
)
_OAUTH_OPTIONS = frozendict(
    {
        # setting: librdkafka option
        "kafka_username": "sasl.oauthbearer.client.id",
        "kafka_password": "sasl.oauthbearer.client.secret",
        "kafka_oauth_token_url": "sasl.oauthbearer.token.endpoint.url",
        "kafka_oauth_scope": "sasl.oauthbearer.scope",
        "kafka_oauth_ca_file": "https.ca.location",
    }
)
_PROPERTY_OPTIONS: Mapping[str, tuple[str, Callable[[str], object]]] = frozendict(
    {
        # librdkafka property: (kafka-python option, conversion)
        "client.id": ("client_id", str),
        "ssl.key.password": ("ssl_password", str),
        "ssl.cipher.suites": ("ssl_ciphers", str),
        "ssl.endpoint.identification.algorithm": (
            "ssl_check_hostname",
            lambda value: value.lower() != "none",
        ),
    }
)


def _get_connection_settings(settings: Settings) -> dict[str, str]:
    """Return the Kafka settings that are set, by name. Raises `UserError` without `kafka_servers`."""
    settings.get_required("kafka_servers")
    values = {
        name: settings.get_required(name) for name in _CLIENT_OPTIONS if getattr(settings, name) is not None
    }
    if not settings.kafka_password:
        del values["kafka_sasl_mechanism"]
    if settings.kafka_oauth_token_url:
        del values["kafka_username"], values["kafka_password"]
    return values


def build_librdkafka_config(settings: Settings) -> dict[str, Any]:
    """Return the configuration that all librdkafka clients share."""
    config = {_CLIENT_OPTIONS[name][0]: value for name, value in _get_connection_settings(settings).items()}
    if settings.kafka_oauth_token_url:
        config["sasl.oauthbearer.method"] = "oidc"
        config |= {
            option: settings.get_required(name)
            for name, option in _OAUTH_OPTIONS.items()
            if getattr(settings, name)
        }
    defaults = {
        "client.id": "afterward",
        # A producer or admin client would create a missing topic, with the broker's short retention.
        "allow.auto.create.topics": False,
        "reconnect.backoff.max.ms": 2000,
        "topic.metadata.refresh.interval.ms": METADATA_REFRESH_MS,
        "metadata.max.age.ms": 900_000,  # librdkafka's default, which otherwise shrinks with the interval
    }
    return config | defaults | get_client_properties(settings)


def build_kafka_python_config(settings: Settings) -> dict[str, Any]:
    """Return keyword arguments for any kafka-python client. Topic names still need `kafka_prefix`.

    With OAuth, raises `TransientError` if the token endpoint grants no token.
    """
    config: dict[str, Any] = {
        _CLIENT_OPTIONS[name][1]: value for name, value in _get_connection_settings(settings).items()
    }
    servers = [server.strip() for server in config["bootstrap_servers"].split(",")]
    config |= {"bootstrap_servers": servers, "client_id": "afterward"}
    properties = get_client_properties(settings)
    for name, (option, convert) in _PROPERTY_OPTIONS.items():
        if name in properties:
            config[option] = convert(properties[name])
    if settings.kafka_oauth_token_url:
        provider = TokenProvider(settings, properties.get("sasl.oauthbearer.extensions", ""))
        provider.token()  # the client would report a failure only as a timeout
        config["sasl_oauth_token_provider"] = provider
    return config
