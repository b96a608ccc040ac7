"""Unix timestamps, and conversions to and from a site's calendar days."""

from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, tzinfo

type Timestamp = float
"""Seconds since 1970-01-01T00:00:00Z."""

type Clock = Callable[[], Timestamp]

HOUR = 3600.0
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_SECOND = time(23, 59, 59)


def to_datetime(timestamp: Timestamp) -> datetime:
    """Return `timestamp` as a datetime in UTC."""
    return _EPOCH + timedelta(seconds=timestamp)


def to_iso(timestamp: Timestamp) -> str:
    """Return `timestamp` in ISO 8601 format, in UTC with the suffix `Z`."""
    return to_datetime(timestamp).isoformat().replace("+00:00", "Z")


def to_local_date(timestamp: Timestamp, zone: tzinfo) -> date:
    """Return the calendar day of `timestamp` in `zone`."""
    return datetime.fromtimestamp(timestamp, zone).date()


def get_day_start(day: date, zone: tzinfo) -> Timestamp:
    """Return the timestamp of 00:00:00 on `day` in `zone`."""
    return datetime.combine(day, time.min, zone).timestamp()


def get_day_end(day: date, zone: tzinfo) -> Timestamp:
    """Return the timestamp of 23:59:59 on `day` in `zone`."""
    return datetime.combine(day, _LAST_SECOND, zone).timestamp()


def compute_horizon_end(timestamp: Timestamp, days: int, zone: tzinfo) -> Timestamp:
    """Return the midnight in `zone` that ends the last of the `days` calendar days after `timestamp`."""
    return get_day_start(to_local_date(timestamp, zone) + timedelta(days=days + 1), zone)
