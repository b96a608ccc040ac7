import json
from contextlib import closing
from types import SimpleNamespace

import pytest

from afterward.bus.base import FHIR_EVENTS, Message, compute_lag
from afterward.bus.sqlite import SqliteBus
from afterward.database.deletion import purge_expired_records
from afterward.site_config.schema import Site
from afterward.state_store.chart_loader import load_chart
from afterward.state_store.redis import RedisStore
from afterward.timestamps import DAY, to_iso
from afterward_features.service import CONSUMER_GROUP, FeatureService
from afterward_simulator.event_stream import iter_events
from tests.support import fhir_builders, simulated_feed
from tests.support.embedded_harness import (
    NOW,
    build_high_risk_discharge,
    build_subject,
    open_embedded,
    read_feature_rows,
    read_tasks,
    send_resources,
)
from tests.support.final_state import read_database_state

MONTH = 30 * DAY


def generate_month_resources(month, time):
    """Yield one month's resources for 20 patients, dated `time`, and one deletion."""
    for patient in map("p{}".format, range(20)):
        name = f"{patient}-{month:02}"
        yield from (
            fhir_builders.build_patient(patient),
            fhir_builders.build_encounter(name, time, time, "AMB", **build_subject(patient)),
        )
        yield from (
            fhir_builders.build_observation(f"{name}-{number}", 140, time, **build_subject(patient))
            for number in range(8)
        )
    yield fhir_builders.build_deletion(f"Encounter/p0-{month:02}")


def measure_store_size(store):
    """Return the size of `store`: bytes for Redis, and the number of facts and keys for SQLite."""
    if isinstance(store, RedisStore):
        return sum(store.client.memory_usage(key, samples=0) for key in store.client.scan_iter())
    return sum(1 + len(key_facts) for page in store.iter_key_pages() for key_facts in store.get_facts(page))


def test_store_size_is_bounded_by_retention_at_constant_census(store, tmp_path):
    now, sizes = NOW, []
    settings = SimpleNamespace(clock=lambda: now, dead_letter_limit=1, takeover_seconds=30)
    with closing(SqliteBus(tmp_path / "bus.sqlite")) as bus:
        features = FeatureService(
            bus, store, bus.create_consumer(FHIR_EVENTS, CONSUMER_GROUP), Site(), settings, settings.clock
        )
        for month in range(25):
            now = NOW + month * MONTH
            documents = (
                json.dumps(resource).encode() for resource in generate_month_resources(month, to_iso(now))
            )
            bus.publish(
                FHIR_EVENTS, [Message(None, document, time=int(now * 1000)) for document in documents]
            )
            while features.step(0):
                pass
            sizes.append(measure_store_size(store))
        assert not compute_lag(store.get_offsets(), bus.get_end_offsets(FHIR_EVENTS))
    # The default keeps 15 months, and retention runs once a month.
    assert sizes[14] > 1.5 * sizes[7]
    assert max(sizes[17:]) <= 1.02 * max(sizes[:17])


def test_retention_changes_no_later_row(tmp_path):
    """Compare three years of live processing with `replay`, which deletes nothing."""
    stream = list(iter_events(60, 5, days=1100))
    for until in (simulated_feed.NOW - 400 * DAY, simulated_feed.NOW - 100 * DAY, simulated_feed.NOW):
        with open_embedded(tmp_path / "data", now=until) as deployment:
            stored_count = deployment.store.get_offsets().get(0, 0)
            deployment.publish(
                Message(None, body, time=int(send_time * 1000))
                for send_time, body in stream[stored_count:]
                if send_time <= until
            )
            deployment.drain()
            fact_count = sum(
                len(key_facts)
                for page in deployment.store.iter_key_pages()
                for key_facts in deployment.store.get_facts(page)
            )
            actual = read_database_state(deployment.database, deployment.site, until)
    assert actual == simulated_feed.replay_documents([body for _, body in stream], tmp_path)
    assert actual["RiskAssessment"]
    assert fact_count < 0.7 * len(stream)


def test_an_old_visit_that_dates_a_diagnosis_is_kept_even_if_the_diagnosis_comes_later(tmp_path):
    old_visits = [
        fhir_builders.build_encounter(name, f"2020-0{month}-01", f"2020-0{month}-01", "AMB")
        for month, name in ((1, "dating"), (2, "idle"))
    ]
    diagnosis = fhir_builders.build_condition("c", "I50.9", encounter={"reference": "Encounter/dating"})
    for days, resources in ((0, [fhir_builders.build_patient(), *old_visits]), (1, [diagnosis]), (90, [])):
        with open_embedded(tmp_path, now=NOW + days * DAY) as deployment:
            deployment.publish(
                Message(None, json.dumps(resource).encode(), time=int(NOW * 1000)) for resource in resources
            )
            deployment.drain()
            chart = load_chart(deployment.store, deployment.site, deployment.settings.clock, "p")
    assert [visit.resource for visit in chart.visits.all] == ["Encounter/dating"]


@pytest.mark.parametrize(("days", "remaining_count"), [(20, 1), (40, 0)])
def test_database_purge_deletes_only_closed_records(tmp_path, days, remaining_count):
    with open_embedded(tmp_path, *build_high_risk_discharge()):
        pass
    with open_embedded(tmp_path, now=NOW + days * DAY) as deployment:
        purge_expired_records(deployment.database, NOW + (days + 1) * DAY)
        assert (len(read_tasks(deployment)), len(read_feature_rows(deployment))) == (
            remaining_count,
            remaining_count,
        )


def test_embedded_bus_trims_only_old_consumed_events(tmp_path, monkeypatch):
    with open_embedded(tmp_path, *build_high_risk_discharge()) as deployment:
        deployment.trim_topics()
        assert deployment.bus.get_start_offsets(FHIR_EVENTS) == {0: 0}
        deployment.publish(
            [Message(None, json.dumps(resource).encode()) for resource in build_high_risk_discharge("q")]
        )
        with monkeypatch.context() as patch:
            patch.setattr("time.time", lambda: 1e11)
            deployment.trim_topics()
        assert deployment.bus.get_start_offsets(FHIR_EVENTS) == {0: 3}
        send_resources(deployment)
        assert len(read_tasks(deployment)) == 2
