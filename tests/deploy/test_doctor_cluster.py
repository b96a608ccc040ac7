"""Checks `afterward doctor` against real servers that are misconfigured on purpose."""

import gc
import time
from contextlib import closing
from types import SimpleNamespace

import psycopg
import pytest
from kafka import KafkaAdminClient, TopicPartition
from kafka.admin import ConfigResource

from afterward.bus.base import FHIR_EVENTS, Message
from afterward.bus.kafka_config import build_kafka_python_config
from afterward.errors import TransientError
from afterward.settings import load_settings
from afterward.site_config.schema import Site
from afterward.state_store.base import OffsetRange
from afterward_cli.diagnostics import check_result
from afterward_cli.wiring.cluster import ClusterDeployment
from tests.support.diagnostics_runner import get_single_error, run_doctor
from tests.support.servers import PASSWORD, find_free_port, wait_until
from tests.support.simulated_feed import run_cli

pytestmark = pytest.mark.stack


def run_migrate(settings, *options):
    run_cli(
        "migrate", *options, env={f"AFTERWARD_{name.upper()}": str(value) for name, value in settings.items()}
    )


@pytest.fixture
def redis(tls_servers):
    client = tls_servers[1].client
    client.config_set("appendonly", "yes")
    yield client
    client.config_set("maxmemory", 0, "maxmemory-policy", "noeviction", "appendonly", "no", "save", "")
    client.config_resetstat()


@pytest.fixture
def unmigrated_settings(secure_servers, redis):
    return secure_servers | {"kafka_partitions": 1}


@pytest.fixture
def cluster_settings(unmigrated_settings):
    run_migrate(unmigrated_settings)
    return unmigrated_settings


@pytest.fixture
def admin(cluster_settings):
    with closing(KafkaAdminClient(**build_kafka_python_config(load_settings(**cluster_settings)))) as client:
        yield client


def test_new_servers_need_migrate_and_nothing_else(unmigrated_settings):
    for _ in range(2):  # the doctor changes nothing
        errors, _ = run_doctor(**unmigrated_settings)
        assert len(errors) == 6
        assert all("afterward migrate" in error for error in errors)
    run_migrate(unmigrated_settings)
    run_migrate(unmigrated_settings)
    errors, warnings = run_doctor(**unmigrated_settings)
    assert not errors
    assert "No scoring service runs" in warnings
    assert "unencrypted" not in warnings


# kafka-python does not close the socket of a refused connection.
@pytest.mark.filterwarnings("ignore:unclosed <socket.socket:ResourceWarning")
def test_wrong_passwords_and_servers_that_are_down_are_named(cluster_settings):
    mistyped = {name: str(value).replace(PASSWORD, "mistyped") for name, value in cluster_settings.items()}
    port = find_free_port()
    unreachable = {
        "kafka_servers": f"127.0.0.1:{port}",
        "redis_url": f"redis://:{PASSWORD}@127.0.0.1:{port}",
        "database_url": f"postgresql://afterward:{PASSWORD}@127.0.0.1:{port}/afterward",
    }
    for settings in (mistyped, unreachable):
        errors, _ = run_doctor(**settings)
        assert [error.split()[1] for error in errors] == ["kafka", "redis", "database"]
        assert all("To fix:" in error and "mistyped" not in error for error in errors)
    with pytest.raises(TransientError):
        run_migrate(unreachable, "--patience", 0)
    gc.collect()  # Finalize those sockets while the filter applies.


def test_a_topic_that_would_lose_events_is_an_error(cluster_settings, admin):
    configs = {"cleanup.policy": "compact", "retention.ms": "604800000", "max.message.bytes": "1048588"}
    admin.alter_configs([ConfigResource("topic", cluster_settings["kafka_prefix"] + FHIR_EVENTS, configs)])
    wait_until(lambda: len(run_doctor(**cluster_settings)[0]) == 3, "the change to show", 20)
    compacted, short, small = run_doctor(**cluster_settings)[0]
    assert "cleanup.policy=delete" in compacted
    assert "for 7 days, and the site file says 400" in short
    assert "max.message.bytes=" in small


def test_log_append_time_and_unclean_leader_election_are_warnings(cluster_settings, admin):
    configs = {"message.timestamp.type": "LogAppendTime", "unclean.leader.election.enable": "true"}
    admin.alter_configs([ConfigResource("topic", cluster_settings["kafka_prefix"] + FHIR_EVENTS, configs)])
    wait_until(lambda: "type=CreateTime" in run_doctor(**cluster_settings)[1], "the change to show", 20)
    assert "election.enable=false" in run_doctor(**cluster_settings)[1]


def test_redis_without_scripting_is_an_error(cluster_settings, redis):
    redis.execute_command("ACL SETUSER default -@scripting")
    try:
        assert "+@scripting" in get_single_error(**cluster_settings)
    finally:
        redis.execute_command("ACL SETUSER default +@all")


def test_stored_offsets_outside_the_topic_are_an_error(cluster_settings, admin):
    with ClusterDeployment(load_settings(**cluster_settings), Site()) as cluster:
        cluster.store.append([], OffsetRange(0, 0, 2), 0)
        assert "Redis is ahead" in get_single_error(**cluster_settings)
        cluster.bus.publish(FHIR_EVENTS, [Message(None, b"{}")] * 5)
        assert not run_doctor(**cluster_settings)[0]
    admin.delete_records({TopicPartition(cluster_settings["kafka_prefix"] + FHIR_EVENTS, 0): 4})
    assert "no longer holds" in get_single_error(**cluster_settings)


def test_redis_with_eviction_or_without_persistence_is_an_error(cluster_settings, redis):
    redis.config_set("appendonly", "no")
    assert "saves nothing" in get_single_error(**cluster_settings)
    redis.config_set("save", "3600 1", "maxmemory-policy", "allkeys-lru")
    assert "maxmemory-policy noeviction" in get_single_error(**cluster_settings)
    redis.config_set("maxmemory-policy", "volatile-random")
    redis.hset(f"afterward:{cluster_settings['kafka_prefix']}facts:Patient/p", "fact", "arrival")
    redis.set("evicted", "soon", ex=3600)
    redis.config_set("maxmemory", 1)
    wait_until(lambda: redis.info()["evicted_keys"], "an eviction")
    redis.config_set("maxmemory", 0, "maxmemory-policy", "noeviction")
    assert "afterward rebuild" in get_single_error(**cluster_settings)


def test_a_read_only_or_asynchronous_database_is_an_error(cluster_settings):
    with psycopg.connect(cluster_settings["database_url"], autocommit=True) as connection:
        for setting in ("synchronous_commit = off", "default_transaction_read_only = on"):
            connection.execute(f"ALTER DATABASE {connection.info.dbname} SET {setting}")
    read_only, unsynchronised = run_doctor(**cluster_settings)[0]
    assert "read-only" in read_only
    assert "synchronous_commit = on" in unsynchronised


def test_clock_skew_is_reported_for_each_server(cluster_settings, monkeypatch):
    monkeypatch.setattr(check_result, "time", SimpleNamespace(time=lambda: time.time() + 600))
    errors, _ = run_doctor(**cluster_settings)
    assert [(error.split()[1], "NTP" in error) for error in errors] == [("redis", True), ("database", True)]
