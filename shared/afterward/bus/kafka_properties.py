"""Validation of the Kafka client properties that `AFTERWARD_KAFKA_PROPERTIES` passes through."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache

from confluent_kafka import Consumer, KafkaException, Producer

from afterward.errors import UserError
from afterward.settings import Settings

_SHARED_SECURITY_PROPERTIES = (
    "sasl.oauthbearer.extensions",
    "ssl.cipher.suites",
    "ssl.endpoint.identification.algorithm",
    "ssl.key.password",
)
"""Every service also connects with kafka-python, so a security property must have an equivalent there."""

_REFUSED_PATTERNS = frozendict(
    {
        # reason: patterns of property names, including librdkafka's aliases
        "use AFTERWARD_KAFKA_SERVERS": "bootstrap.servers metadata.broker.list",
        "use AFTERWARD_KAFKA_COMPRESSION": "compression.type compression.codec",
        "use AFTERWARD_KAFKA_MAX_MESSAGE_BYTES": "*message.max.bytes max.request.size",
        "use AFTERWARD_TAKEOVER_SECONDS": "session.timeout.ms heartbeat.interval.ms",
        "use the AFTERWARD_KAFKA_* settings for TLS and SASL, which apply to every client library": (
            "security.* ssl.* sasl.* https.* enable.ssl.* enable.sasl.*"
        ),
        "it could lose, reorder or block published messages": (
            "*acks *retries enable.idempotence enable.gapless.guarantee max.in.flight* transaction* "
            "partitioner queuing.strategy delivery.* message.timeout.ms queue.buffering.max.kbytes "
            "*auto.create.topics"
        ),
        "it could skip messages, or deliver corrupt or aborted ones": (
            "*auto.commit* *offset* isolation.level check.crcs enable.partition.eof group.* "
            "partition.assignment.strategy topic.*"
        ),
        "it could log secrets or patient data, or replace the client's code": (
            "debug log* plugin.* interceptors test.* default.topic.config *_*"
        ),
    }
)
_CONSUMER_PATTERNS = "client.rack fetch.* queued.* max.poll.* max.partition.fetch.bytes"


def get_client_properties(settings: Settings) -> dict[str, str]:
    """Return `settings.kafka_properties` in plain text. Raises `UserError` for a refused or invalid one."""
    properties = {name: value.get_secret_value() for name, value in (settings.kafka_properties or {}).items()}
    for name in properties:
        if reason := _find_refusal_reason(name, settings):
            raise UserError(f"AFTERWARD_KAFKA_PROPERTIES may not set {name}: {reason}.")
    if properties:
        _validate_with_librdkafka(tuple(properties.items()))
    return properties


def _find_refusal_reason(name: str, settings: Settings) -> str | None:
    """Return why the property `name` may not be set, or None if it may."""

    def is_matched(patterns: str) -> bool:
        return any(fnmatchcase(name.lower(), pattern) for pattern in patterns.split())

    if name in _SHARED_SECURITY_PROPERTIES:
        return None
    if settings.runtime == "faust" and is_matched(_CONSUMER_PATTERNS):
        return "Faust's consumer would ignore it, so it needs AFTERWARD_RUNTIME=native"
    return next((reason for reason, patterns in _REFUSED_PATTERNS.items() if is_matched(patterns)), None)


@cache
def _validate_with_librdkafka(properties: Iterable[tuple[str, str]]) -> None:
    """Raise `UserError` if librdkafka rejects a name or value. The clients have no broker to connect to."""
    config = dict(properties) | {"log_level": "0"}
    config.pop("ssl.key.password", None)  # librdkafka's errors quote values
    try:
        Producer(config)
        Consumer(config | {"group.id": "validation"}).close()
    except KafkaException as error:
        raise UserError(f"AFTERWARD_KAFKA_PROPERTIES is invalid: {error.args[0].str()}.") from None
