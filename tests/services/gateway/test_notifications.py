import pytest

from afterward_gateway.notifications import CATCH_UP_CHECKPOINT
from tests.support.gateway_builders import build_bundle, build_delete_entry, build_notification, build_sodium
from tests.support.servers import wait_until


def build_event_notification(number):
    return build_notification(
        "event-notification", number, [(number, f"Observation/o{number}")], build_sodium(f"o{number}")
    )


def post_notifications(gateway, *notifications):
    for notification in notifications:
        assert gateway.http.post("/ingest", json=notification).status_code == 200


def test_handshakes_heartbeats_and_redeliveries_are_no_gap(gateway):
    deleted = build_notification(
        "event-notification", 3, [(3, "Observation/o2")], build_delete_entry("Observation/o2")
    )
    post_notifications(
        gateway,
        build_notification("handshake", 0),
        build_event_notification(1),
        build_event_notification(2),
        build_notification("heartbeat", 2),
    )
    post_notifications(
        gateway,
        build_event_notification(1),
        deleted,
        build_event_notification(2),
        build_event_notification(4),
    )
    assert set(gateway.get_sodium_values()) == {"o1", "o4"}
    assert gateway.read_dead_letters() == []


@pytest.mark.parametrize("after_gap", [build_event_notification(4), build_notification("heartbeat", 3)])
def test_a_gap_that_no_source_can_fill_is_recorded_once_even_across_a_restart(idle_gateway, after_gap):
    with idle_gateway.serve() as gateway:
        post_notifications(gateway, build_event_notification(1))
    with idle_gateway.serve() as gateway:
        gateway.transient_error_count = 1
        assert gateway.http.post("/ingest", json=after_gap).status_code == 503
        post_notifications(gateway, after_gap, after_gap)
    (gap,) = gateway.read_dead_letters()
    assert gap.reason.startswith("2 notified events before this one never arrived")


def test_counting_starts_again_with_a_new_handshake(gateway):
    post_notifications(
        gateway,
        build_event_notification(40),
        build_notification("handshake", 0),
        build_event_notification(1),
        build_event_notification(3),
    )
    assert [dead_letter.reason[:10] for dead_letter in gateway.read_dead_letters()] == ["1 notified"]


ID_ONLY = build_notification("event-notification", 2, [(2, "Observation/o2")], {"fullUrl": "Observation/o2"})
EMPTY = build_notification("event-notification", 2, [(2, None)])


def test_a_notification_without_content_is_dead_lettered(gateway):
    post_notifications(gateway, ID_ONLY)
    assert "[[sources]]" in gateway.read_dead_letters()[0].reason


def build_r4b_notification(number, *entries):
    status = {
        "resourceType": "SubscriptionStatus",
        "subscription": {"reference": "Subscription/labs"},
        "type": "event-notification",
        "eventsSinceSubscriptionStart": str(number),
        "notificationEvent": [{"eventNumber": str(number), "focus": {"reference": f"Observation/o{number}"}}],
    }
    return build_bundle("history", status, *entries)


def test_r4b_notifications_are_tracked(gateway):
    post_notifications(
        gateway,
        build_r4b_notification(1, build_sodium("o1")),
        build_r4b_notification(2),
        build_r4b_notification(4, build_sodium("o4")),
    )
    assert set(gateway.get_sodium_values()) == {"o1", "o4"}
    assert [dead_letter.reason[:16] for dead_letter in gateway.read_dead_letters()] == [
        "the notification",
        "1 notified event",
    ]


CATCH_UP_TRIGGERS = {
    "gap": build_event_notification(3),
    "id-only": ID_ONLY,
    "empty": EMPTY,
    "no body": None,
    "stopped": build_notification("heartbeat", 1, status="error"),
}


@pytest.mark.parametrize("trigger", CATCH_UP_TRIGGERS.values(), ids=CATCH_UP_TRIGGERS)
def test_a_missing_event_or_resource_requests_a_catch_up(idle_gateway, server, trigger):
    with idle_gateway.serve(sources=[{"url": server.url}]) as gateway:
        post_notifications(gateway, build_event_notification(1))
        assert gateway.store.get_checkpoint(CATCH_UP_CHECKPOINT) is None
        post_notifications(gateway, trigger)
    assert gateway.store.get_checkpoint(CATCH_UP_CHECKPOINT)
    assert gateway.read_dead_letters() == []


def test_a_gap_is_filled_before_the_next_scheduled_poll(idle_gateway, server):
    source = {"url": server.url, "searches": ["Observation"], "every_minutes": 600, "reconcile_minutes": 0}
    server.set_responses(
        "/fhir/Observation",
        build_bundle("searchset", build_sodium("o1")),
        build_bundle("searchset", build_sodium("o2")),
    )
    with idle_gateway.serve(sources=[source]) as gateway, gateway.run_sources(**source):
        wait_until(gateway.read_keys, "the first load")
        post_notifications(gateway, build_event_notification(1), build_event_notification(3))
        wait_until(lambda: "o2" in gateway.get_sodium_values(), "the lost result", 30)
