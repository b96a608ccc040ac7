"""The services as separate processes, started as an operator would start them."""

import json
import os
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx2
from kafka import KafkaProducer

from afterward.bus.base import FEATURE_ROWS, FHIR_EVENTS, RISK_EVENTS, compute_lag
from afterward.bus.kafka_config import build_kafka_python_config
from afterward.errors import TransientError
from afterward.settings import load_settings
from afterward.site_config.schema import Site
from afterward.timestamps import to_iso
from afterward_cli.wiring.cluster import ClusterDeployment
from afterward_cli.wiring.embedded import DataDirectory
from tests.support.final_state import read_database_state
from tests.support.servers import PASSWORD, wait_until
from tests.support.simulated_feed import NOW

TOKEN = "a-token-only-for-these-tests"
SERVICES = ("features", "scoring", "alerting")


def build_cluster_settings(kafka, redis, postgres, name, runtime):
    """Return settings for a cluster on these servers, with its own topics (prefix `name`) and database."""
    return kafka.settings | {
        "kafka_prefix": f"{name}.{runtime}.",
        "kafka_partitions": 3,
        "runtime": runtime,
        "redis_url": redis.url,
        "database_url": postgres.create_database(),
    }


class ServiceProcess:
    """One `afterward serve` subprocess, run as the Python `module`, with its standard error in `log`."""

    def __init__(self, service, environment, log, module):
        self.service, self.log = service, log
        command = [sys.executable, "-m", *module, "serve", *([service] if service else []), "--port", "0"]
        with log.open("wb") as log_file:
            self.popen = subprocess.Popen(
                command,
                env=environment,
                stdout=subprocess.DEVNULL,
                stderr=log_file,
                cwd=Path(__file__).parents[2],
            )

    @property
    def is_alive(self):
        return self.popen.poll() is None

    def read_log_events(self):
        return [json.loads(line) for line in self.log.read_text().splitlines(True) if line.endswith("}\n")]

    @property
    def url(self):
        """The process's base URL. Blocks until it has logged its port."""
        return f"http://127.0.0.1:{self._wait_for_port('Serving')}"

    @property
    def mllp_port(self):
        return self._wait_for_port("Listening for MLLP")

    def _wait_for_port(self, event_name):
        def find_port():
            assert self.is_alive, self.log.read_text()
            return next(
                (event["port"] for event in self.read_log_events() if event["event"] == event_name), None
            )

        return wait_until(find_port, self.log.read_text)

    def request(self, method, path, authenticated=False, **arguments):
        headers = {"Authorization": f"Bearer {TOKEN}"} if authenticated else {}
        headers |= arguments.pop("headers", {})
        return httpx2.request(
            method, self.url + path, headers=headers, trust_env=False, timeout=60, **arguments
        )

    def get_metric(self, name):
        """Return the sum of the Prometheus samples whose line starts with `name`."""
        lines = self.request("GET", "/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name))

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def wait_for_crash(self):
        wait_until(lambda: not self.is_alive, f"{self.service} to reach its crash point")
        assert self.popen.returncode == -signal.SIGKILL, self.log.read_text()


class Installation:
    """Settings, service processes and access to their stores. With `kafka_servers` it is a cluster."""

    def __init__(self, directory, **settings):
        self.directory, self.processes = directory, []
        self.settings = {"now": to_iso(NOW), "token": TOKEN, "takeover_seconds": 2} | settings
        deployment_type = ClusterDeployment if "kafka_servers" in settings else DataDirectory
        self.deployment = deployment_type(load_settings(**self.settings), Site())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
        self.deployment.resources.close()

    @property
    def environment(self):
        return {f"AFTERWARD_{name.upper()}": str(value) for name, value in self.settings.items()}

    def start(self, service=None, module=("afterward_cli",)):
        """Start and return a process for `service`, or the embedded server for None."""
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("AFTERWARD_")}
        environment = inherited | self.environment | {"OMP_NUM_THREADS": "1"}
        log = self.directory / f"{len(self.processes)}-{service or 'embedded'}.log"
        self.processes.append(ServiceProcess(service, environment, log, module))
        return self.processes[-1]

    def list_running(self, service=None):
        return [process for process in self.processes if process.service == service and process.is_alive]

    def stop(self, *services):
        """Send SIGTERM to the processes of `services`, and assert that each exits cleanly."""
        stopping = [process for service in services for process in self.list_running(service) if process.url]
        for process in stopping:
            process.popen.terminate()
        for process in stopping:
            assert (process.popen.wait(60), process.read_log_events()[-1]["event"]) == (0, "Stopped"), (
                self.read_logs()
            )

    def produce(self, documents):
        """Publish `documents` to `fhir.events` without keys, through kafka-python."""
        self.deployment.bus.get_end_offsets(FHIR_EVENTS)  # creates the topics
        settings = self.deployment.settings
        with closing(KafkaProducer(**build_kafka_python_config(settings), linger_ms=5)) as producer:
            futures = [producer.send(settings.kafka_prefix + FHIR_EVENTS, document) for document in documents]
            for future in futures:
                future.get(60)

    def get_backlog(self):
        """Return the pending work at each of the four stages, or `[error]` if a server is unreachable.

        Upstream stages are read first, so that work that moves between two reads is still counted.
        """
        bus, store = self.deployment.bus, self.deployment.store
        try:
            return [
                compute_lag(store.get_offsets(), bus.get_end_offsets(FHIR_EVENTS)),
                store.count_pending_keys(load_settings(**self.settings).clock()),
                compute_lag(
                    bus.get_committed_offsets(FEATURE_ROWS, "scoring"), bus.get_end_offsets(FEATURE_ROWS)
                ),
                compute_lag(
                    bus.get_committed_offsets(RISK_EVENTS, "alerting"), bus.get_end_offsets(RISK_EVENTS)
                ),
            ]
        except TransientError as error:
            return [error]

    def wait_until_idle(self):
        """Wait until every backlog is empty, and return the final state of the database."""
        wait_until(
            lambda: not any(self.get_backlog()),
            lambda: f"{self.get_backlog()} to clear:\n{self.read_logs()[-6000:]}",
        )
        return read_database_state(
            self.deployment.database, self.deployment.site, load_settings(**self.settings).clock()
        )

    def read_logs(self):
        return "".join(process.log.read_text() for process in self.processes)

    def assert_logs_exclude(self, identifiers):
        """Assert that every log line is structured JSON, and that none has a secret or one of
        `identifiers`.
        """
        logs = self.read_logs()
        assert all(
            {"event", "level", "time", "service"} <= set(json.loads(line)) for line in logs.splitlines()
        ), logs
        assert len(identifiers) > 10
        assert [text for text in {*identifiers, TOKEN, PASSWORD, "valueQuantity"} if text in logs] == []
