"""Failures specific to the Faust runtime. The other stack and fault tests run on both runtimes."""

import asyncio
from contextlib import closing

import pytest

from afterward.bus.base import FHIR_EVENTS, Message
from afterward.errors import TransientError
from afterward.settings import load_settings
from afterward.site_config.schema import Site
from afterward_cli.wiring.cluster import ClusterDeployment
from tests.support.bus_helpers import build_numbered_messages, consume_records, get_values
from tests.support.servers import wait_until

pytestmark = pytest.mark.stack


@pytest.fixture
def bus(kafka_settings):
    with ClusterDeployment(load_settings(**kafka_settings, runtime="faust"), Site()) as cluster:
        yield cluster.bus


def test_faust_itself_delivers_a_backlog_larger_than_its_buffers(bus, monkeypatch):
    bus.publish(FHIR_EVENTS, build_numbered_messages(12_000))
    monkeypatch.setattr(bus, "scan", lambda *_: pytest.fail("Faust skipped records"))
    with closing(bus.create_consumer(FHIR_EVENTS, "group")) as consumer:
        wait_until(consumer._app.events.full, "Faust's queue to fill")
        assert get_values(consume_records(consumer, 12_000)) == list(range(12_000))
    assert not bus.get_committed_offsets(FHIR_EVENTS, "group")


@pytest.mark.parametrize("dropped_offset", [0, 4, 9])
def test_a_record_that_faust_drops_is_still_delivered_in_order(bus, dropped_offset):
    with closing(bus.create_consumer(FHIR_EVENTS, "group")) as consumer:
        events = consumer._app.events
        put = events.put_nowait
        events.put_nowait = lambda item: (
            (isinstance(item, tuple) and item[1].offset == dropped_offset) or put(item)
        )
        bus.publish(FHIR_EVENTS, build_numbered_messages(10))
        assert get_values(consume_records(consumer, 10)) == list(range(10))


def test_a_crashed_app_raises_a_transient_error_and_is_restarted(bus):
    bus.publish(FHIR_EVENTS, build_numbered_messages(3))
    with closing(bus.create_consumer(FHIR_EVENTS, "group")) as consumer:
        assert get_values(consume_records(consumer, 3)) == [0, 1, 2]
        app = consumer._app
        asyncio.run_coroutine_threadsafe(app._app.consumer.crash(RuntimeError("a record")), app._loop)
        wait_until(lambda: app.error, "the crash", 20)
        with pytest.raises(TransientError, match=r"\(RuntimeError\), and was restarted"):
            consumer.poll(0)
        assert get_values(consume_records(consumer, 3)) == [0, 1, 2]  # they were never committed


def test_a_group_moves_from_faust_to_the_native_runtime_without_a_gap(bus, kafka_settings):
    """Both runtimes are in the group at once, as in a rolling upgrade."""
    consumed_values = {"faust": set(), "native": set()}

    def are_both_consuming():
        sent.append(Message(b"%d" % len(sent), b"%d" % len(sent)))
        bus.publish(FHIR_EVENTS, sent[-1:])
        consume_and_check_complete("faust", leaving)
        consume_and_check_complete("native", joining)
        return consumed_values["native"] and max(consumed_values["faust"], default=-1) > min(
            consumed_values["native"]
        )

    def consume_and_check_complete(name, consumer):
        batches = consumer.poll(0.05)
        consumed_values[name].update(get_values(batches))
        consumer.commit(batches)
        return consumed_values["faust"] | consumed_values["native"] == set(range(len(sent)))

    with ClusterDeployment(load_settings(**kafka_settings), Site()) as native:
        with closing(bus.create_consumer(FHIR_EVENTS, "group")) as leaving:
            bus.publish(FHIR_EVENTS, sent := build_numbered_messages(10))
            wait_until(lambda: consume_and_check_complete("faust", leaving), "Faust to start", 60)
            joining = native.resources.enter_context(
                closing(native.bus.create_consumer(FHIR_EVENTS, "group"))
            )
            wait_until(are_both_consuming, "the partitions to be shared", 60)
        wait_until(lambda: consume_and_check_complete("native", joining), "the rest to be handled", 60)
