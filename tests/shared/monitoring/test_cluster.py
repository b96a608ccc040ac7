"""Alarms and monthly aggregates on real Kafka, Redis and PostgreSQL."""

import pytest

from afterward.timestamps import to_iso
from tests.support.lab_feed import CREATININE, NOW, inject_changes, make_unit_change
from tests.support.processes import TOKEN, Installation
from tests.support.servers import wait_until
from tests.support.simulated_feed import run_cli

pytestmark = pytest.mark.stack


def test_unit_change_is_detected_across_partitions(tmp_path, kafka_settings, redis_url, postgres_url):
    included_markers = (b'"Encounter",', b'"Patient",', CREATININE)
    feed = [
        body
        for _, body in inject_changes({CREATININE: make_unit_change(10)})
        if any(map(body.__contains__, included_markers))
    ]
    servers = kafka_settings | {"redis_url": redis_url, "database_url": postgres_url, "now": to_iso(NOW)}
    with Installation(tmp_path, **servers, worklist_token=TOKEN) as cluster:
        features, _, alerting, worklist = map(cluster.start, ("features", "scoring", "alerting", "worklist"))
        cluster.produce(feed)
        cluster.wait_until_idle()
        alarm = 'afterward_alarm{alarm="values_shifted",subject="creatinine"}'
        wait_until(lambda: features.get_metric(alarm), "the alarm")
        assessed = 'afterward_model_assessments{program="general-discharge",role="serving"}'
        wait_until(lambda: alerting.get_metric(assessed), "the sums")
        page = worklist.request("GET", "/monitoring", authenticated=True).text
        assert page.count("Alarm: ") == 1
        assert "Creatinine may have changed its unit" in page
        assert "By subgroup" in page

        (tmp_path / "changed.toml").write_text('[codes]\nignore = ["x"]')
        assert "Resources: all" in (report := run_cli("check", env=cluster.environment))
        assert "rebuild is due" not in report
        assert "rebuild is due" in run_cli(
            "check", "--site", tmp_path / "changed.toml", env=cluster.environment
        )
        assert "Observation" in worklist.request("GET", "/check", authenticated=True).text
