"""Fixtures for real servers and trained models.

A test that uses a server is marked `stack`, `faults` or `peers`.
"""

import os
import uuid
from pathlib import Path

import pytest

from tests.support.certificates import make_certificates
from tests.support.servers import Kafka, Postgres, Redis, run_server
lazy from afterward.batch.export_reader import read_export
lazy from afterward.batch.training_table import build_training_table
lazy from afterward.models.promotion import promote_version
lazy from afterward.models.registry import ModelRegistry
lazy from afterward.programs import PROGRAMS
lazy from afterward.site_config.schema import Site
lazy from afterward_simulator.export import write_export
lazy from afterward_training.pipeline import train_version
lazy from afterward_training.recipe_types import TrainingOptions

pytest_plugins = [
    "tests.support.adapter_fixtures",
    "tests.support.database_fixtures",
    "tests.support.gateway_fixtures",
    "tests.support.worklist_fixtures",
]


@pytest.fixture(scope="session")
def kafka_server():
    with run_server(Kafka) as server:
        yield server


@pytest.fixture(scope="session")
def redis_server():
    with run_server(Redis) as server:
        yield server


@pytest.fixture(scope="session")
def postgres_server():
    with run_server(Postgres) as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    """A new, empty database, as `postgresql://...`."""
    return postgres_server.create_database()


@pytest.fixture
def redis_url(redis_server):
    """The URL of the shared Redis server, after flushing it."""
    redis_server.client.flushall()
    return redis_server.url


@pytest.fixture
def kafka_settings(kafka_server):
    """Arguments for `load_settings` that give this test topics and groups of its own."""
    return kafka_server.settings | {"kafka_prefix": f"{uuid.uuid4().hex[:8]}.", "kafka_partitions": 3}


@pytest.fixture(scope="session")
def tls_servers(tmp_path_factory):
    tls = make_certificates(tmp_path_factory.mktemp("certificates"))
    with (
        run_server(Kafka, tls) as kafka,
        run_server(Redis, tls) as redis,
        run_server(Postgres, tls) as postgres,
    ):
        yield kafka, redis, postgres


@pytest.fixture
def secure_servers(tls_servers):
    """Settings for a cluster of this test's own, on servers that require TLS and passwords."""
    kafka, redis, postgres = tls_servers
    isolated_settings = {
        "kafka_prefix": f"{uuid.uuid4().hex[:8]}.",
        "database_url": postgres.create_database(),
    }
    return kafka.settings | isolated_settings | {"redis_url": redis.url}


@pytest.fixture(scope="session")
def shared_directory():
    """Public data and acceptance cases. A test that uses it is marked `public`."""
    directory = Path(os.environ.get("SHARED", Path(__file__).parents[2] / "shared")).resolve()
    assert (directory / "data").is_dir(), f"{directory} has no data directory: set SHARED"
    return directory


@pytest.fixture(scope="session")
def trained_models(tmp_path_factory):
    """A model directory with a promoted version for one program of each kind of prediction point."""
    export, models, site = tmp_path_factory.mktemp("export"), tmp_path_factory.mktemp("models"), Site()
    write_export(2000, 1000, export)
    export_data = read_export([export], site, None)
    for name in ("cancer-48h", "heart-failure", "oncology-mortality"):
        version = train_version(
            name, build_training_table(export_data, PROGRAMS[name]), site, models, TrainingOptions(fixed=True)
        )
        promote_version(ModelRegistry(models), name, version, "a test needs it")
    return models
