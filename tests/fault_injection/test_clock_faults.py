"""A wrong clock halts the service, and closes or deletes nothing. These services run on real clocks."""

import time

import pytest

from afterward.bus.base import FHIR_EVENTS
from afterward.timestamps import DAY, to_iso
from tests.support.lace_feed import build_discharge, get_statuses, wait_for_log, wait_for_tasks
from tests.support.processes import SERVICES, Installation
from tests.support.servers import wait_until
from tests.support.simulated_feed import run_cli, to_messages

pytestmark = pytest.mark.faults


class ClockOffset:
    """The offset file of `shifted_clock`, and the `module` that starts a service with it."""

    def __init__(self, directory):
        self.path = directory / "clock-offset"
        self.module = ("tests.support.shifted_clock", str(self.path))
        self.set_days(0)

    def set_days(self, days):
        temporary_file = self.path.with_suffix(".draft")
        temporary_file.write_text(str(int(days * DAY)))
        temporary_file.replace(self.path)


def create_installation(directory, **settings):
    """Return an installation whose services use the wall clock instead of a pinned time."""
    installation = Installation(directory, **settings)
    del installation.settings["now"]
    return installation


def test_a_replica_with_a_wrong_clock_halts_and_closes_nothing(
    tmp_path, kafka_settings, redis_url, postgres_url
):
    offset, now = ClockOffset(tmp_path), time.time()
    with create_installation(
        tmp_path, **kafka_settings, redis_url=redis_url, database_url=postgres_url
    ) as cluster:
        features, _, alerting = (
            cluster.start(service, offset.module if service != "scoring" else ("afterward_cli",))
            for service in SERVICES
        )
        cluster.produce(build_discharge("a", now))
        wait_for_tasks(cluster, "a")

        offset.set_days(40)
        wait_for_log(features, "40.0 days ahead of Redis")
        wait_for_log(alerting, "40.0 days ahead of PostgreSQL")
        assert [process.request("GET", "/readyz").status_code for process in (features, alerting)] == [
            503,
            503,
        ]
        cluster.produce(build_discharge("b", now))
        offset.set_days(0)
        wait_for_tasks(cluster, "a", "b")

        cluster.settings["now"] = to_iso(now + 40 * DAY)
        pinned = cluster.start("features")
        wait_for_log(pinned, "afterward confirm-clock")
        pinned.kill()
        cluster.produce(build_discharge("c", now))
        wait_for_tasks(cluster, "a", "b", "c")


def test_the_embedded_server_halts_on_a_clock_jump_and_resumes_after_a_confirmed_downtime(tmp_path):
    offset, now, data = ClockOffset(tmp_path), time.time(), tmp_path / "data"
    data.mkdir()
    (tmp_path / "site.toml").write_text("[retention]\nledger_days = 365\n")
    with create_installation(tmp_path, data=data) as embedded:
        embedded.settings["site"] = tmp_path / "site.toml"
        bus, store, start = embedded.deployment.bus, embedded.deployment.store, embedded.start
        bus.publish(FHIR_EVENTS, to_messages(build_discharge("a", now)))
        server = start(module=offset.module)
        wait_for_tasks(embedded, "a")
        facts = store.get_facts(["Patient/a"])

        offset.set_days(800)
        wait_for_log(server, "afterward confirm-clock")
        body = {
            "content": b"\n".join(build_discharge("b", now)),
            "headers": {"Content-Type": "application/fhir+ndjson"},
        }
        assert server.request("POST", "/ingest", authenticated=True, **body).status_code == 503
        offset.set_days(0)
        assert server.request("POST", "/ingest", authenticated=True, **body).is_success
        wait_for_tasks(embedded, "a", "b")

        embedded.stop(None)
        offset.set_days(800)
        server = start(module=offset.module)
        for worker in ("features", "retention", "ledger-retention"):
            wait_for_log(server, f'"worker": "{worker}"')
        assert get_statuses(embedded) == [("a", "requested"), ("b", "requested")]
        assert (store.get_facts(["Patient/a"]), bus.get_start_offsets(FHIR_EVENTS)) == (facts, {0: 0})

        offset.set_days(40)
        run_cli(
            "confirm-clock",
            to_iso(now + 40 * DAY),
            "--data",
            data,
            env={"AFTERWARD_NOW": to_iso(now + 40 * DAY)},
        )
        wait_until(lambda: get_statuses(embedded) == [("a", "failed"), ("b", "failed")], embedded.read_logs)
