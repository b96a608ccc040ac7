"""Shared setup of the performance benchmarks: input scale, temporary directories and real servers."""

import subprocess
import time
from contextlib import contextmanager
from functools import cached_property
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient

from afterward.bus.base import FHIR_EVENTS, compute_lag
from benchmarks.performance import inputs
from benchmarks.performance.resource_usage import Stopwatch, measure_command
from tests.support.processes import Installation
from tests.support.servers import Kafka, Postgres, Redis, run_server, wait_until


class PerformanceBenchmark:
    """The state of one run. Servers start on first use, and stop when the `ExitStack` `resources` closes."""

    def __init__(self, scale, resources):
        self._scale, self._resources, self._cluster_numbers = scale, resources, count()

    def scale_count(self, full_count):
        """Return `full_count` multiplied by `--scale`, and at least 1."""
        return max(1, round(full_count * self._scale))

    def make_temporary_directory(self):
        return Path(self._resources.enter_context(TemporaryDirectory(prefix="afterward-bench-")))

    @cached_property
    def kafka(self):
        return self._resources.enter_context(run_server(Kafka))

    @cached_property
    def redis(self):
        return self._resources.enter_context(run_server(Redis))

    @cached_property
    def postgres(self):
        return self._resources.enter_context(run_server(Postgres))

    @property
    def brokers(self):
        return self.kafka.settings["kafka_servers"]

    def reset_redis(self):
        """Empty Redis and restart its append-only file, which the manual requires in production."""
        client = self.redis.client
        client.config_set("appendonly", "no")
        client.flushall()
        client.config_set("appendonly", "yes")
        wait_until(
            lambda: not client.info()["aof_rewrite_in_progress"], "Redis to rewrite its append-only file"
        )
        self._empty_bytes = client.info()["used_memory"]

    def measure_redis_bytes(self):
        """Return the growth of Redis's memory use since `reset_redis`."""
        return self.redis.client.info()["used_memory"] - self._empty_bytes

    @contextmanager
    def start_cluster(self, *services, **settings):
        """Start `services` on new topics and empty stores, and yield the cluster once partitions are
        assigned.
        """
        self.reset_redis()
        prefix = f"bench{next(self._cluster_numbers)}."
        settings |= {"kafka_prefix": prefix, "redis_url": self.redis.url, "takeover_seconds": 30}
        if "alerting" in services:
            settings["database_url"] = self.postgres.create_database()
        with Installation(self.make_temporary_directory(), **self.kafka.settings, **settings) as cluster:
            cluster.deployment.bus.get_end_offsets(FHIR_EVENTS)  # Creates the topics.
            for service in services:
                cluster.start(service)
            admin = AdminClient({"bootstrap.servers": self.brokers})

            def has_assigned_partitions(service):
                (group,) = admin.describe_consumer_groups([prefix + service]).values()
                members = [] if group.exception() else group.result().members
                assigned_members = [member for member in members if member.assignment.topic_partitions]
                return len(assigned_members) == services.count(service)

            wait_until(lambda: all(map(has_assigned_partitions, services)), cluster.read_logs)
            yield cluster

    def publish_atomically(self, cluster, messages, servers, compression="lz4"):
        """Publish the (key, value) `messages` in one transaction, and return a `Stopwatch` started at the
        commit.

        The messages become visible together, so producing them is not timed. The stopwatch includes the CPU
        time of `servers`.
        """
        topic = get_events_topic(cluster)
        config = {
            "transactional.id": topic,
            "compression.type": compression,
            "transaction.timeout.ms": 600_000,
        }
        producer = Producer({"bootstrap.servers": self.brokers, "linger.ms": 50, **config})
        producer.init_transactions()
        producer.begin_transaction()
        for index, (key, value) in enumerate(messages):
            producer.produce(topic, value, key)
            if index % 20_000 == 0:
                producer.flush()
        producer.flush()
        stopwatch = Stopwatch([process.popen.pid for process in cluster.processes], servers)
        producer.commit_transaction()
        return stopwatch


@contextmanager
def run_embedded_ingest(path, directory, **settings):
    """Send `path` to `afterward serve`, and yield the installation and its resource usage once it is idle."""
    with Installation(directory, data=directory / "data", **settings) as embedded:
        server = embedded.start()
        wait_until(lambda: server.request("GET", "/readyz").is_success, embedded.read_logs)
        stopwatch = Stopwatch([server.popen.pid])
        measure_command(inputs.AFTERWARD, "send", path, env=embedded.environment)
        wait_until_idle(embedded)
        yield embedded, stopwatch.read()


def iter_unkeyed_messages(directory):
    return ((None, document) for document in inputs.iter_lines(directory))


def get_events_topic(cluster):
    return cluster.settings["kafka_prefix"] + FHIR_EVENTS


def wait_until_stored(cluster, event_count):
    """Wait until `event_count` events are committed to the topic and the state store has them all."""
    while True:
        end_offsets = cluster.deployment.bus.get_end_offsets(FHIR_EVENTS)
        if sum(end_offsets.values()) > event_count:  # Transaction markers take offsets too.
            break
        _check_alive_and_sleep(cluster)
    while compute_lag(cluster.deployment.store.get_offsets(), end_offsets):
        _check_alive_and_sleep(cluster)


def wait_until_idle(cluster, stage_count=None):
    """Wait until the first `stage_count` pipeline stages have no backlog, or all stages if it is None."""
    while any(cluster.get_backlog()[:stage_count]):
        _check_alive_and_sleep(cluster, 0.1)


def _check_alive_and_sleep(cluster, seconds=0.02):
    assert all(process.is_alive for process in cluster.processes), cluster.read_logs()
    time.sleep(seconds)


def run_baseline(command, servers, directory):
    """Run `command`, and return its resource usage between printing "started" and "done", and later lines."""
    log = directory / "baseline.log"
    with (
        log.open("wb") as errors,
        subprocess.Popen(
            list(map(str, command)), stdout=subprocess.PIPE, stderr=errors, cwd=directory
        ) as child,
    ):
        assert b"started\n" in child.stdout, log.read_text()[-3000:]
        stopwatch = Stopwatch([child.pid], servers)
        assert b"done\n" in child.stdout, log.read_text()[-3000:]
        return stopwatch.read(), child.stdout.readlines()
