"""Feed alarms on a simulated hospital's stream, with faults injected in its last days."""

from fastapi.testclient import TestClient
from prometheus_client import REGISTRY

from afterward.bus.base import Message
from afterward.fhir.parser import FhirParser
from afterward.monitoring.feed_alarms import find_feed_alarms
from afterward.monitoring.feed_stats import load_feed_stats
from afterward.monitoring.gauge_updater import GaugeUpdater
from afterward.settings import load_settings
from afterward.site_config.schema import Site
from afterward.timestamps import DAY, to_iso
from afterward_cli.wiring.embedded import EmbeddedDeployment
from afterward_cli.wiring.services.worklist import build_worklist_app
from afterward_features.feed_stats_collector import BatchFeedStats
from tests.support.lab_feed import (
    CREATININE,
    HAEMOGLOBIN,
    NOW,
    PLATELETS,
    UREA,
    inject_changes,
    make_unit_change,
)

SITE = Site()


def set_unmapped_code(resource):
    resource["code"] = {"coding": [{"system": "urn:test:new-analyser", "code": "x"}]}


def iter_daily_alarms(messages):
    """Yield the set of `(kind, subject)` of the active alarms for each of the last 46 days."""
    parser = FhirParser(SITE)
    collector, check_time = BatchFeedStats(NOW), NOW - 45 * DAY
    for sent_at, document in [*messages, (NOW + 1, b"{}")]:
        while check_time < sent_at:
            yield {alarm[:2] for alarm in find_feed_alarms(collector.feed_stats, SITE, check_time)}
            check_time += DAY
        collector.add_facts(*parser.parse_with_dropped_values(document))
        collector.feed_stats.heard = sent_at


def test_steady_feed_and_known_unit_change_raise_no_alarm():
    assert (
        list(iter_daily_alarms(inject_changes({CREATININE: make_unit_change(88.4, "umol/L")})))
        == [set()] * 46
    )


def test_alarms_persist_while_labs_and_encounters_are_missing():
    messages = (
        message
        for message in inject_changes({UREA: set_unmapped_code}, days=10)
        if message[0] < NOW - 10 * DAY or b'"Encounter",' not in message[1]
    )
    *_, earlier, _, _, _, _, last = iter_daily_alarms(messages)
    assert earlier == last == {("lab_vanished", "bun"), ("silent_feed", "encounters")}


def test_injected_unit_change_raises_alarm(tmp_path):
    changes = {
        CREATININE: make_unit_change(10),
        HAEMOGLOBIN: make_unit_change(10),
        PLATELETS: make_unit_change(1, "<b>cells"),
    }
    included_markers = (b'"Encounter",', b'"Patient",', *changes)
    settings = load_settings(data=tmp_path, now=to_iso(NOW))
    with EmbeddedDeployment(settings, SITE) as deployment:
        deployment.publish(
            Message(None, body)
            for _, body in inject_changes(changes)
            if any(map(body.__contains__, included_markers))
        )
        deployment.drain()
        updater = GaugeUpdater(SITE)
        updater.update_feed_gauges(deployment.store, NOW)
        assert get_active_alarms() == {
            ("values_shifted", "creatinine"),
            ("values_shifted", "hemoglobin"),
            ("unit_unknown", "platelets"),
        }
        token = "a-token-for-this-test"
        page = TestClient(build_worklist_app(deployment, token)).get(
            "/monitoring", headers={"Authorization": f"Bearer {token}"}
        )
        assert "Creatinine may have changed its unit" in page.text
        assert "Platelet count arrives in an unknown unit, “&lt;b&gt;cells”" in page.text

        updater.update_feed_gauges(deployment.store, NOW + 30 * DAY)
        assert get_active_alarms() == {("silent_feed", "events")}
        tolerant_site = Site.model_validate({"monitoring": {"silent_feed_hours": 1000}})
        assert ("silent_feed", "events") not in {
            alarm[:2]
            for alarm in find_feed_alarms(load_feed_stats(deployment.store), tolerant_site, NOW + 30 * DAY)
        }


def get_active_alarms():
    (family,) = (family for family in REGISTRY.collect() if family.name == "afterward_alarm")
    return {(sample.labels["alarm"], sample.labels["subject"]) for sample in family.samples}
