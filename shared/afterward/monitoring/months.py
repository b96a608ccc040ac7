"""The site's calendar months."""

from datetime import date, tzinfo

from afterward.timestamps import Timestamp, get_day_start, to_local_date

MONITORED_MONTH_COUNT = 18


def list_monitored_months(now: Timestamp, zone: tzinfo) -> list[date]:
    """Return the first day of each monitored month, oldest first, ending with the month of `now`."""
    today = to_local_date(now, zone)
    return [_add_months(today, -months_ago) for months_ago in reversed(range(MONITORED_MONTH_COUNT))]


def get_month_range(month: date, zone: tzinfo) -> tuple[Timestamp, Timestamp]:
    """Return the start (inclusive) and end (exclusive) of `month` in `zone`."""
    return get_day_start(month, zone), get_day_start(_add_months(month, 1), zone)


def _add_months(day: date, months: int) -> date:
    """Return the first day of the month that is `months` months after the month of `day`."""
    year, month = divmod(day.year * 12 + day.month - 1 + months, 12)
    return date(year, month + 1, 1)
