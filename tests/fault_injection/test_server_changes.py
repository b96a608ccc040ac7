"""Redis and PostgreSQL fail over or are reconfigured under running services."""

import os
import shutil
import subprocess
from contextlib import ExitStack, closing
from types import SimpleNamespace

import psycopg
import pytest

from afterward.database.connection import Database
from afterward.errors import TransientError
from tests.support.lace_feed import build_discharge, get_statuses, wait_for_log, wait_for_tasks
from tests.support.processes import SERVICES, Installation
from tests.support.servers import Postgres, Redis, run_server, wait_until
from tests.support.simulated_feed import run_cli
from tests.support.tcp_proxy import TcpProxy

pytestmark = pytest.mark.faults


@pytest.fixture(scope="module")
def stack(tmp_path_factory, kafka_server):
    """Yield a running cluster that reaches its dedicated Redis and PostgreSQL through proxies."""
    with ExitStack() as resources:
        redis, postgres = (resources.enter_context(run_server(kind)) for kind in (Redis, Postgres))
        redis_proxy = resources.enter_context(closing(TcpProxy(redis.port)))
        postgres_proxy = resources.enter_context(closing(TcpProxy(postgres.port)))
        settings = kafka_server.settings | {
            "kafka_prefix": "server-changes.",
            "kafka_partitions": 1,
            "redis_url": redis.url.replace(f":{redis.port}/", f":{redis_proxy.port}/"),
            "database_url": postgres.get_url("postgres").replace(
                f":{postgres.port}/", f":{postgres_proxy.port}/"
            ),
        }
        cluster = resources.enter_context(Installation(tmp_path_factory.mktemp("changes"), **settings))
        for service in SERVICES:
            cluster.start(service)
        stack = SimpleNamespace(
            cluster=cluster,
            resources=resources,
            redis=redis,
            redis_proxy=redis_proxy,
            postgres=postgres,
            postgres_proxy=postgres_proxy,
            patient_ids=[],
        )
        require_new_task(stack, "first")
        yield stack


def require_new_task(stack, patient_id):
    """Discharge a new patient, and wait until all patients so far have their Task."""
    stack.cluster.produce(build_discharge(patient_id))
    stack.patient_ids.append(patient_id)
    wait_for_tasks(stack.cluster, *stack.patient_ids)


def test_an_evicting_redis_halts_the_service_until_the_charts_are_rebuilt(stack):
    cluster, client = stack.cluster, stack.redis.client
    (features,), before = cluster.list_running("features"), get_statuses(cluster)
    client.config_set("maxmemory-policy", "volatile-random")
    wait_for_log(features, "maxmemory-policy is volatile-random")
    gateway = cluster.start("gateway")
    wait_for_log(gateway, "maxmemory-policy is volatile-random")
    gateway.kill()

    assert client.expire("afterward:server-changes.facts:Patient/first", 3600)
    client.config_set("maxmemory", 1)
    wait_until(lambda: client.info("stats")["evicted_keys"], "an eviction")
    client.config_set("maxmemory", 0, "maxmemory-policy", "noeviction")
    wait_for_log(features, "afterward rebuild")
    assert features.request("GET", "/readyz").status_code == 503
    assert get_statuses(cluster) == before

    run_cli("rebuild", env=cluster.environment)
    require_new_task(stack, "after-eviction")


def test_redis_fails_over_and_the_old_primary_keeps_its_connections(stack):
    old, new = stack.redis, stack.resources.enter_context(run_server(Redis))
    for server in (old, new):
        server.client.config_set("repl-diskless-sync-delay", 0)
    new.client.replicaof("127.0.0.1", old.port)
    wait_until(lambda: new.client.info("replication")["master_link_status"] == "up", "the replica to sync")
    new.client.replicaof("NO", "ONE")
    stack.redis, stack.redis_proxy.target_port = new, new.port
    old.client.replicaof("127.0.0.1", new.port)
    require_new_task(stack, "after-redis-failover")


def test_postgresql_fails_over_and_the_old_primary_keeps_its_connections(stack):
    old = stack.postgres

    class BaseBackup(Postgres):
        def prepare(self):
            self.bin = old.bin
            if self.user:
                shutil.chown(self.directory, self.user)
            command = [
                old.bin / "pg_basebackup",
                "-d",
                old.get_url("postgres"),
                "-D",
                "data",
                "-N",
                "-c",
                "fast",
            ]
            subprocess.run(command, cwd=self.directory, user=self.user, check=True, env={"PATH": os.defpath})

    stack.cluster.wait_until_idle()
    stack.postgres_proxy.target_port = stack.resources.enter_context(run_server(BaseBackup)).port
    # A managed service demotes a primary in this way, with no restart.
    with psycopg.connect(old.get_url("postgres"), autocommit=True) as connection:
        connection.execute("ALTER SYSTEM SET default_transaction_read_only = on")
        connection.execute("SELECT pg_reload_conf()")
    stack.cluster.deployment.database.engine.dispose()  # the test's own connections
    require_new_task(stack, "after-postgresql-failover")


def test_one_read_only_error_replaces_every_pooled_connection(postgres_url):
    statement = "CREATE TABLE written (id integer)"
    with closing(Database(postgres_url)) as database:
        with database.write() as first, database.write() as second:
            for connection in (first, second):
                connection.exec_driver_sql("SET default_transaction_read_only = on")
        with pytest.raises(TransientError, match="ReadOnlySqlTransaction"), database.write() as connection:
            connection.exec_driver_sql(statement)
        with database.write() as connection:
            connection.exec_driver_sql(statement)
