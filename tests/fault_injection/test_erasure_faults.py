"""An erased patient stays erased, whatever is rebuilt, refilled, redelivered or restored."""

import pytest

from afterward.bus.base import RISK_EVENTS, Message
from tests.support.lace_feed import build_discharge, wait_for_tasks
from tests.support.processes import SERVICES, Installation
from tests.support.servers import wait_until
from tests.support.simulated_feed import run_cli

pytestmark = pytest.mark.faults


def test_an_erasure_survives_recovery(tmp_path, kafka_settings, redis_url, redis_server, postgres_url):
    redis, patient_ids = redis_server.client, ["other"]

    def require_erased(new_patient_id):
        """Assert that the patient is still erased once a new patient's Task shows earlier events are
        handled.
        """
        cluster.produce(build_discharge(new_patient_id))
        patient_ids.append(new_patient_id)
        cluster.wait_until_idle()
        wait_for_tasks(cluster, *patient_ids)
        assert redis.keys("*zelda*") == []

    with Installation(tmp_path, **kafka_settings, redis_url=redis_url, database_url=postgres_url) as cluster:
        bus = cluster.deployment.bus
        for service in SERVICES:
            cluster.start(service)
        cluster.produce([*build_discharge("zelda"), *build_discharge("other")])
        wait_for_tasks(cluster, "other", "zelda")
        cluster.wait_until_idle()
        redis.save()
        run_cli("erase", "zelda", "--yes", env=cluster.environment)

        redis_server.stop()
        redis_server.start()
        wait_until(lambda: len(cluster.get_backlog()) > 1, "Redis to respond")
        require_erased("after-restore")
        redis.flushall()
        require_erased("after-refill")
        run_cli("rebuild", env=cluster.environment)
        require_erased("after-rebuild")

        # A database without the patient's revision would accept any old snapshot.
        for batch in list(bus.scan(RISK_EVENTS, {}, bus.get_end_offsets(RISK_EVENTS))):
            bus.publish(RISK_EVENTS, [Message(record.key, record.value) for record in batch.records])
        require_erased("after-redelivery")

        cluster.produce(build_discharge("zelda"))
        wait_for_tasks(cluster, *patient_ids, "zelda")
