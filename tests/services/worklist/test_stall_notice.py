"""The notice that pages display while chart evaluation is stalled."""

import re
import time

import pytest
from starlette.testclient import TestClient

from afterward.errors import TransientError
from afterward.runtime import clock_guard
from afterward.runtime.clock_guard import ClockError, StallMonitor, confirm_time
from afterward.settings import load_settings
from afterward.site_config.schema import Site
from afterward.timestamps import DAY, HOUR
from afterward_cli.wiring.embedded import EmbeddedDeployment
from afterward_cli.wiring.services.worklist import build_worklist_app
from tests.support.embedded_harness import NOW, build_high_risk_discharge, send_resources

TOKEN = "a-token-of-sufficient-length"
PAGES = ("/", "/call-sheet", "/patient?id=p")
REFRESH_PATHS = ("/refresh", "/call-sheet/refresh", "/patient/refresh?id=p")


def is_notice_visible(response):
    assert response.status_code == 200
    return "hidden" not in re.search(r'<p id="stalled"[^>]*>', response.text)[0]


def test_pages_show_the_notice_after_long_downtime_until_the_clock_is_confirmed(tmp_path, monkeypatch):
    monkeypatch.setattr(clock_guard, "_CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(time, "time", lambda: NOW)
    with EmbeddedDeployment(load_settings(data=tmp_path), Site()) as deployment:
        send_resources(deployment, *build_high_risk_discharge())
    monkeypatch.setattr(time, "time", lambda: NOW + 5 * DAY)
    with EmbeddedDeployment(load_settings(data=tmp_path), Site()) as deployment:
        with pytest.raises(ClockError):
            deployment.drain()
        client = TestClient(
            build_worklist_app(deployment, TOKEN), headers={"Authorization": f"Bearer {TOKEN}"}
        )
        assert all(is_notice_visible(client.get(path)) for path in PAGES + REFRESH_PATHS)
        etags = {path: client.get(path).headers["ETag"] for path in REFRESH_PATHS}

        confirm_time(deployment.store, NOW + 5 * DAY)
        for path, etag in etags.items():
            assert not is_notice_visible(client.get(path, headers={"If-None-Match": etag}))


def test_an_unreachable_store_is_not_read_on_every_request_and_counts_as_a_stall(monkeypatch):
    monkeypatch.setattr(clock_guard, "_CHECKPOINT_INTERVAL_SECONDS", 0)

    class FailingStore:
        value, read_count = None, 0

        def set_checkpoint(self, name, value):
            self.value = value

        def get_checkpoint(self, name):
            self.read_count += 1
            if self.read_count > 1:
                raise TransientError("Redis is unreachable.")
            return self.value

    store = FailingStore()
    confirm_time(store, NOW)
    monitor = StallMonitor(store)
    assert monitor.get_stall_time(NOW + 60) is None
    for _ in range(3):
        assert monitor.get_stall_time(NOW + HOUR) == NOW
    assert store.read_count == 2
