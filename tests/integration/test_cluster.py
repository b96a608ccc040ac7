"""The whole pipeline on real Kafka, Redis and PostgreSQL."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from afterward.bus.base import FHIR_EVENTS
from afterward.errors import TransientError
from tests.support.processes import TOKEN, Installation
from tests.support.servers import wait_until
from tests.support.simulated_feed import collect_identifiers, replay_documents, simulate_documents

pytestmark = pytest.mark.stack

EVENTS_READ = f'afterward_messages_total{{topic="{FHIR_EVENTS}"}}'


@pytest.mark.parametrize("runtime", ["native", "faust"])
def test_a_cluster_that_loses_a_feature_service_midway_matches_replay(
    runtime, tmp_path, kafka_settings, redis_url, postgres_url, trained_models
):
    feed = simulate_documents(400, seed=7, days=150)
    third = len(feed) // 3
    servers = kafka_settings | {"redis_url": redis_url, "database_url": postgres_url, "runtime": runtime}
    with Installation(tmp_path, **servers, models=trained_models, worklist_token=TOKEN) as cluster:
        names = ("features", "features", "scoring", "alerting", "worklist")
        victim, survivor, _, alerting, worklist = map(cluster.start, names)
        expected = replay_documents(feed, tmp_path / "replay", trained_models)
        assert victim.url != survivor.url

        with ThreadPoolExecutor(1) as executor:
            cluster.produce(feed[:third])
            streaming = executor.submit(cluster.produce, feed[third:-third])
            wait_until(
                lambda: victim.get_metric(EVENTS_READ) and survivor.get_metric(EVENTS_READ), "both to work"
            )
            victim.kill()
            streaming.result()
        cluster.start("features")
        cluster.produce(feed[-third:])

        assert cluster.wait_until_idle() == expected
        assert {step for _, step, *_ in expected["Task"]} >= {"outreach", "conversation"}
        assert alerting.get_metric("afterward_event_to_task_seconds_count") > 0
        assert worklist.request("GET", "/fhir/Task").status_code == 401
        assert worklist.request("GET", "/fhir/Task", authenticated=True).json()["entry"]
        assert {process.request("GET", "/readyz").status_code for process in (survivor, alerting)} == {200}
        cluster.stop(*set(names))
        cluster.assert_logs_exclude(collect_identifiers(feed))


@pytest.mark.parametrize("runtime", ["native", "faust"])
def test_a_cluster_runs_over_tls_with_passwords(runtime, tmp_path, secure_servers):
    feed, servers = simulate_documents(40, seed=8), secure_servers | {"runtime": runtime}
    with Installation(tmp_path, **servers) as cluster:
        gateway, *_ = map(cluster.start, ("gateway", "features", "scoring", "alerting"))

        request_arguments = {
            "content": b"\n".join(feed[::2]),
            "headers": {"Content-Type": "application/fhir+ndjson"},
        }
        assert gateway.request("POST", "/ingest", **request_arguments).status_code == 401
        assert gateway.request("POST", "/ingest", authenticated=True, **request_arguments).is_success
        cluster.produce(feed[1::2])

        expected = replay_documents(feed, tmp_path / "replay")
        assert cluster.wait_until_idle() == expected
        assert expected["Task"]
        cluster.assert_logs_exclude(collect_identifiers(feed))
        with (
            Installation(tmp_path, **servers | {"kafka_password": "mistyped"}) as unauthorized,
            pytest.raises(TransientError),
        ):
            unauthorized.deployment.open_bus()
