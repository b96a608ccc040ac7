"""Fixtures parametrized over each bus and state store. Kafka and Redis run with `make test-stack`."""

from contextlib import closing

import pytest

from afterward.bus.kafka_topics import create_topics
from afterward.bus.sqlite import SqliteBus
from afterward.settings import load_settings
from afterward.site_config.retention import RetentionSettings
from afterward.state_store.redis import RedisStore
from afterward.state_store.sqlite import SqliteStore
from afterward_cli.wiring.cluster import select_bus_class


@pytest.fixture(
    params=["sqlite", *(pytest.param(name, marks=pytest.mark.stack) for name in ("native", "faust"))]
)
def bus(request, tmp_path):
    if request.param == "sqlite":
        adapter = SqliteBus(tmp_path / "bus.sqlite")
    else:
        settings = load_settings(**request.getfixturevalue("kafka_settings"), runtime=request.param)
        create_topics(settings, RetentionSettings())
        adapter = select_bus_class(settings)(settings)
    with closing(adapter):
        yield adapter


@pytest.fixture(params=["sqlite", pytest.param("redis", marks=pytest.mark.stack)])
def store(request, tmp_path):
    if request.param == "sqlite":
        adapter = SqliteStore(tmp_path / "charts.sqlite")
    else:
        adapter = RedisStore(request.getfixturevalue("redis_url"), "", lease_seconds=0)
    with closing(adapter):
        yield adapter
