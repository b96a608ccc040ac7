"""Runs what docker-compose.yml describes without containers.

Commands and settings are the file's own. Only hosts, ports and mounted directories are replaced.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import psycopg
import redis
from psycopg import sql

from tests.support.deploy_tools import ROOT, run_tool
from tests.support.servers import Kafka, Redis, find_free_port


def load_compose_services(env_file, **variables):
    arguments = ["--env-file", env_file, "--profile", "*", "config", "--format", "json"]
    return json.loads(run_tool("docker-compose", *arguments, env={"PATH": os.defpath} | variables))[
        "services"
    ]


def write_secrets(env_file):
    script = ROOT / "deploy" / "compose" / "secrets.sh"
    return subprocess.run([script, env_file], check=True, capture_output=True, text=True).stdout


class ComposeRunner:
    """Runs Compose `services` as local processes, with their volumes and logs in `directory`."""

    def __init__(self, services, directory, postgres):
        self.services, self.directory = services, directory
        self.ports = {
            "kafka:9092": find_free_port(),
            "localhost:9093": find_free_port(),
            "redis:6379": find_free_port(),
        }
        self.ports["postgres:5432"] = postgres.port
        self._postgres, self.service_ports = postgres, {}

    def substitute_local_paths(self, service, text):
        """Replace a mount path or a server address of `service` in `text` with its local equivalent."""
        for mount in self.services[service].get("volumes", []):
            if text == mount["target"] or text.startswith(mount["target"] + "/"):
                source = self.directory / mount["source"]  # a bind mount's path is absolute
                source.mkdir(exist_ok=True)
                return text.replace(mount["target"], str(source), 1)
        for address, port in self.ports.items():
            text = text.replace(address, f"127.0.0.1:{port}")
        return text

    def build_environment(self, service):
        return {
            name: self.substitute_local_paths(service, text)
            for name, text in self.services[service]["environment"].items()
        }

    def start(self, service):
        """Start `service` as a child process on a free loopback port, and return the process."""
        port = find_free_port()
        environment = self.build_environment(service) | {"AFTERWARD_PORT": str(port), "OMP_NUM_THREADS": "1"}
        command = [Path(sys.executable).with_name("afterward"), *self.services[service]["command"]]
        with (self.directory / f"{service}.log").open("wb") as log:
            process = subprocess.Popen(
                command, env=environment | {"HOME": self.directory}, stdout=log, stderr=log
            )
        self.service_ports[service] = port
        return process

    def create_kafka(self, directory, _tls):
        runner = self

        class Configured(Kafka):
            def build_properties(self):
                self.port = runner.ports["kafka:9092"]
                environment = runner.build_environment("kafka").items()  # in the image's KAFKA_* format
                return {
                    name.removeprefix("KAFKA_").lower().replace("_", "."): value
                    for name, value in environment
                }

        return Configured(directory)

    def create_redis(self, directory, _tls):
        runner, port = self, self.ports["redis:6379"]

        class Configured(Redis):
            def prepare(self):
                self.client = redis.Redis.from_url(
                    runner.build_environment("features")["AFTERWARD_REDIS_URL"]
                )

            def build_command(self):
                arguments = [
                    runner.substitute_local_paths("redis", argument)
                    for argument in runner.services["redis"]["command"]
                ]
                return [*arguments, "--bind", "127.0.0.1", "--port", str(port)]

        return Configured(directory)

    def prepare_postgres(self):
        """Create the database and set the password, as the PostgreSQL image does on an empty volume."""
        environment = self.services["postgres"]["environment"]
        user, database = (
            sql.Identifier(environment["POSTGRES_USER"]),
            sql.Identifier(environment["POSTGRES_DB"]),
        )
        with psycopg.connect(self._postgres.get_url("postgres"), autocommit=True) as connection:
            connection.execute(sql.SQL("CREATE DATABASE {} OWNER {}").format(database, user))
            connection.execute(
                sql.SQL("ALTER USER {} PASSWORD {}").format(user, environment["POSTGRES_PASSWORD"])
            )
