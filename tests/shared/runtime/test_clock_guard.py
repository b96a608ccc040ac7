import time
from contextlib import closing

import pytest

from afterward.database.deletion import purge_expired
from afterward.errors import UserError
from afterward.runtime.clock_guard import ClockError, ClockGuard, ServerClock, confirm_time
from afterward.settings import load_settings
from afterward.state_store.sqlite import SqliteStore
from afterward.timestamps import DAY, HOUR, to_iso
from tests.support.embedded_harness import (
    NOW,
    build_high_risk_discharge,
    open_embedded,
    read_feature_rows,
    read_tasks,
)
from tests.support.simulated_feed import run_cli


class WallClock:
    now = NOW

    def read(self):
        return self.now


@pytest.fixture
def wall_clock(monkeypatch):
    clock = WallClock()
    monkeypatch.setattr(time, "time", clock.read)
    return clock


@pytest.fixture
def checkpoints(tmp_path):
    with closing(SqliteStore(tmp_path / "charts.sqlite")) as store:
        yield store


@pytest.mark.parametrize("jump", [2 * HOUR, -2 * HOUR, 800 * DAY])
def test_a_jump_halts_until_the_clock_returns_or_is_confirmed(wall_clock, checkpoints, jump):
    guard = ClockGuard(load_settings(), checkpoints, None)
    assert guard() == NOW
    wall_clock.now = NOW + jump
    for check in (guard, guard, guard.require_no_known_error):
        with pytest.raises(ClockError):
            check()
    wall_clock.now = NOW + 60
    assert guard() == NOW + 60
    wall_clock.now = NOW + jump
    confirm_time(checkpoints, wall_clock.now)
    assert guard() == NOW + jump
    guard.require_no_known_error()


def test_only_a_long_downtime_needs_confirmation(wall_clock, checkpoints):
    for wall_clock.now in (NOW, NOW + 2.9 * DAY):
        assert ClockGuard(load_settings(), checkpoints, None)() == wall_clock.now
    wall_clock.now += 3.1 * DAY
    guard = ClockGuard(load_settings(), checkpoints, None)
    with pytest.raises(ClockError, match=r"3\.1 days ahead of the last verified time"):
        guard()
    guard.require_no_known_error()


def test_a_pinned_clock_binds_other_replicas_only_while_it_runs(wall_clock, checkpoints):
    def create_guard(pinned_time):
        return ClockGuard(
            load_settings(now=to_iso(pinned_time)), checkpoints, ServerClock("Redis", wall_clock.read)
        )

    create_guard(NOW - 100 * DAY)()
    with pytest.raises(ClockError):
        create_guard(NOW - 60 * DAY)()
    wall_clock.now += 60
    assert create_guard(NOW - 60 * DAY)() == NOW - 60 * DAY


def test_a_server_whose_clock_is_ahead_halts_the_service(wall_clock):
    guard = ClockGuard(load_settings(), None, ServerClock("Redis", lambda: NOW + HOUR))
    for check in (guard, guard.require_no_known_error):
        with pytest.raises(ClockError, match="60 minutes behind Redis's"):
            check()


def test_database_retention_needs_a_snapshot_that_agrees(tmp_path):
    with open_embedded(tmp_path, *build_high_risk_discharge()):
        pass
    with open_embedded(tmp_path, now=NOW + 40 * DAY) as deployment:
        purge_expired(deployment.database, NOW + 800 * DAY, 365)
        assert (len(read_tasks(deployment)), len(read_feature_rows(deployment))) == (1, 1)
    with open_embedded(tmp_path, *build_high_risk_discharge("q"), now=NOW + 800 * DAY) as deployment:
        purge_expired(deployment.database, NOW + 800 * DAY, 365)
        assert read_tasks(deployment) == []
    for time_argument, message in (
        (to_iso(NOW), "over an hour"),
        ("2024-03-16T12:00", "offset"),
        ("now", "offset"),
    ):
        with pytest.raises(UserError, match=message):
            run_cli("confirm-clock", time_argument, "--data", tmp_path)
