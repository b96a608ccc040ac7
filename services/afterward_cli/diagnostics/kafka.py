"""Checks Kafka's topics, consumer groups and offsets, through a separate admin client."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import closing
from math import inf
from typing import Any

from kafka import KafkaAdminClient
from kafka.admin import ConfigResource
from kafka.errors import KafkaError

from afterward.bus.base import ERASURES, FHIR_EVENTS, SNAPSHOT_TOPICS, TOPICS
from afterward.bus.kafka import KafkaBus
from afterward.bus.kafka_config import build_kafka_python_config
from afterward.state_store.base import TOPIC_ID
from afterward.timestamps import DAY
from afterward_cli.diagnostics.check_result import CheckResult, report_error, report_ok, report_warning
from afterward_cli.wiring.cluster import ClusterDeployment, select_bus_class
from afterward_cli.wiring.services import load_consumer_services


def check_kafka(deployment: ClusterDeployment) -> Iterator[CheckResult]:
    """Check the connection, each topic's configuration, the consumer groups and the session timeout."""
    settings = deployment.settings
    select_bus_class(settings)  # Raises if the configured runtime is not installed.
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
    try:
        with closing(
            KafkaAdminClient(**build_kafka_python_config(settings), bootstrap_timeout_ms=5000)
        ) as admin:
            existing_topics = set(admin.list_topics())
            yield report_ok(f"Connected to {settings.kafka_servers} with {settings.kafka_security_protocol}.")
            if not settings.kafka_security_protocol.endswith("SSL"):
                yield report_warning(
                    "Patient data travels unencrypted.", "Outside one host, use SASL_SSL or SSL."
                )
            for topic in TOPICS:
                if (name := settings.kafka_prefix + topic) not in existing_topics:
                    yield report_error(f"There is no topic {name}.", "Run `afterward migrate`, or create it.")
                    continue
                retention = deployment.site.retention
                days = retention.states_days if topic in SNAPSHOT_TOPICS else retention.events_days
                config = _get_config(admin, "topic", name)
                if topic == ERASURES:
                    yield _check_unlimited_retention(name, config)
                    yield from _check_replication(admin, name, config)
                    continue
                problems = [
                    *_check_retention(name, config, days, topic in SNAPSHOT_TOPICS),
                    *_check_message_limit(name, config, settings.kafka_max_message_bytes),
                    *_check_timestamp_type(name, config, topic in SNAPSHOT_TOPICS),
                    *_check_replication(admin, name, config),
                ]
                yield from problems or [report_ok(f"{name} keeps messages for {days:,} days.")]
            yield from _check_consumer_groups(admin, settings.kafka_prefix)
            yield from _check_session_timeout(admin, settings.takeover_seconds)
    except (KafkaError, OSError) as error:
        yield report_error(
            f"Cannot use {settings.kafka_servers}: {error}",
            "Check that the brokers run and advertise addresses that this host reaches, and check "
            "AFTERWARD_KAFKA_SECURITY_PROTOCOL, _CA_FILE, _USERNAME, _PASSWORD and that user's ACLs.",
        )


def _get_config(admin: Any, resource_type: str, name: str) -> dict[str, str]:
    response = admin.describe_configs([ConfigResource(resource_type, name)], config_filter="all")
    return {key: entry["value"] for key, entry in response[resource_type][name].items()}


def _format_alter_command(name: str, setting: str) -> str:
    """Return the shell command that applies `setting` to the topic `name`."""
    return f"kafka-configs.sh --bootstrap-server HOST --alter --topic {name} --add-config {setting}"


def _check_retention(
    name: str, config: Mapping[str, str], days: int, is_snapshot_topic: bool
) -> Iterator[CheckResult]:
    """Check that the topic `name` retains messages for `days`."""
    if "compact" in config["cleanup.policy"] and not is_snapshot_topic:
        yield report_error(
            f"{name} is compacted, which drops events.", _format_alter_command(name, "cleanup.policy=delete")
        )
    retention_ms, expected_ms = int(config["retention.ms"]), int(days * DAY * 1000)
    if retention_ms != expected_ms:
        retention_days = inf if retention_ms < 0 else retention_ms / (DAY * 1000)
        duration = "indefinitely" if retention_ms < 0 else f"for {round(retention_days, 2):,g} days"
        report = report_error if retention_days < days else report_warning
        yield report(
            f"{name} keeps messages {duration}, and the site file says {days:,} days.",
            f"Change [retention], or: {_format_alter_command(name, f'retention.ms={expected_ms}')}",
        )
    if int(config["retention.bytes"]) >= 0:
        yield report_warning(
            f"{name} drops messages early when it is large.",
            _format_alter_command(name, "retention.bytes=-1"),
        )


def _check_message_limit(name: str, config: Mapping[str, str], max_bytes: int) -> Iterator[CheckResult]:
    """Check that the topic `name` accepts a message of `max_bytes`."""
    if (topic_limit := int(config["max.message.bytes"])) < max_bytes:
        yield report_error(
            f"{name} rejects messages over {topic_limit:,} bytes, and Afterward sends up to {max_bytes:,}.",
            f"Set AFTERWARD_KAFKA_MAX_MESSAGE_BYTES={topic_limit}, or: "
            + _format_alter_command(name, f"max.message.bytes={max_bytes}"),
        )


def _check_unlimited_retention(name: str, config: Mapping[str, str]) -> CheckResult:
    if int(config["retention.ms"]) < 0 and int(config["retention.bytes"]) < 0:
        return report_ok(f"{name} keeps messages indefinitely.")
    remediation = _format_alter_command(name, "retention.ms=-1,retention.bytes=-1")
    return report_error(f"{name} drops messages, so an erased patient could return.", remediation)


def _check_timestamp_type(
    name: str, config: Mapping[str, str], is_snapshot_topic: bool
) -> Iterator[CheckResult]:
    """Warn if the broker overwrites an event topic's record timestamps."""
    if config.get("message.timestamp.type") == "LogAppendTime" and not is_snapshot_topic:
        yield report_warning(
            f"{name} overwrites record timestamps, so a resent record can override its correction.",
            _format_alter_command(name, "message.timestamp.type=CreateTime"),
        )


def _check_replication(admin: Any, name: str, config: Mapping[str, str]) -> Iterator[CheckResult]:
    """Check the leaders, replicas and acknowledgement settings of the topic `name`."""
    (topic,) = admin.describe_topics([name])
    partitions = topic["partitions"]
    replica_count = min(len(partition["replica_nodes"]) for partition in partitions)
    min_in_sync_count = min(replica_count, int(config["min.insync.replicas"]))
    if any(
        partition["leader_id"] < 0 or len(partition["isr_nodes"]) < min_in_sync_count
        for partition in partitions
    ):
        yield report_error(
            f"{name} has a partition that accepts no writes.", "Start the brokers that are down."
        )
    elif replica_count == 1 and len(admin.describe_cluster()["brokers"]) > 1:
        yield report_warning(f"{name} has one replica.", "Add replicas with kafka-reassign-partitions.sh.")
    elif replica_count > 2 and min_in_sync_count < 2:
        yield report_warning(
            f"{name} may acknowledge a write that has one replica.",
            _format_alter_command(name, "min.insync.replicas=2"),
        )
    if config.get("unclean.leader.election.enable") == "true":
        yield report_warning(
            f"{name} may lose acknowledged messages when a broker fails.",
            _format_alter_command(name, "unclean.leader.election.enable=false"),
        )


def _check_consumer_groups(admin: Any, prefix: str) -> Iterator[CheckResult]:
    """Check that each consumer service's group, named with `prefix`, has a member."""
    group_ids = {group["group_id"] for group in admin.list_groups()}
    for service in load_consumer_services():
        name = prefix + service.group
        member_count = len(admin.describe_groups([name])[name]["members"]) if name in group_ids else 0
        if member_count:
            yield report_ok(f"{member_count} of {service.group} running.")
        else:
            yield report_warning(
                f"No {service.group} service runs, so no task is raised.", f"afterward serve {service.group}"
            )


def _check_session_timeout(admin: Any, takeover_seconds: float) -> Iterator[CheckResult]:
    """Check that the brokers allow a session timeout of `takeover_seconds`."""
    try:
        config = _get_config(admin, "broker", str(admin.describe_cluster()["brokers"][0]["broker_id"]))
        min_timeout_seconds = int(config["group.min.session.timeout.ms"]) / 1000
    except KafkaError, KeyError:  # Managed services do not expose broker settings.
        return
    if takeover_seconds < min_timeout_seconds:
        yield report_error(
            "The session timeout is below the brokers' minimum, so no consumer can join its group.",
            f"Set AFTERWARD_TAKEOVER_SECONDS to {min_timeout_seconds:g} or more.",
        )


def check_stored_offsets(deployment: ClusterDeployment) -> Iterator[CheckResult]:
    """Check that the topic id and offsets stored in Redis are consistent with `fhir.events`."""
    bus, stored_offsets = KafkaBus(deployment.settings), deployment.store.get_offsets()
    start_offsets, end_offsets = bus.get_start_offsets(FHIR_EVENTS), bus.get_end_offsets(FHIR_EVENTS)
    truncated_partitions = [
        partition for partition, start in start_offsets.items() if stored_offsets.get(partition, 0) < start
    ]
    rebuild_remediation = "Run `afterward rebuild EXPORT` with a bulk export."
    resend_remediation = (
        "If it is the right topic: `afterward send EXPORT --history`, then `afterward rebuild EXPORT`."
    )
    if deployment.store.get_checkpoint(TOPIC_ID) not in (None, bus.get_topic_id(FHIR_EVENTS)):
        yield report_error(
            f"{FHIR_EVENTS} was recreated: its topic id differs from the one in Redis.", resend_remediation
        )
    elif any(offset > end_offsets.get(partition, 0) for partition, offset in stored_offsets.items()):
        yield report_error(
            f"Redis is ahead of {FHIR_EVENTS}: the topic has lost messages, or is a different topic.",
            resend_remediation,
        )
    elif any(
        stored_offsets.get(partition) or bus.get_committed_offsets(FHIR_EVENTS, "features").get(partition)
        for partition in truncated_partitions
    ):
        yield report_error(
            f"The state store lacks events that {FHIR_EVENTS} no longer holds.", rebuild_remediation
        )
    else:
        yield report_ok(f"{FHIR_EVENTS} holds every event that the state store still needs.")
