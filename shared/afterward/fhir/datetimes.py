"""Parsing FHIR dates and times into ranges that preserve their precision."""

import re
from calendar import monthrange
from datetime import date, datetime

from afterward.errors import InvalidRecordError
from afterward.fhir.parse_stats import ParseStats
from afterward.site_config.schema import Site
from afterward.timestamps import DAY, Timestamp, get_day_end, get_day_start

type TimeRange = tuple[Timestamp, Timestamp]
"""The earliest and latest timestamps that a value can mean. They are equal if it has a time of day."""

_DATE = re.compile(r"(\d{4})(?:-(\d\d)(?:-(\d\d))?)?", re.ASCII)
_LEAP_SECOND = re.compile(r"(?<=T\d\d:\d\d):60")
# Outside these, a date stands for "unknown" or "for ever", as 0001-01-01 and 9999-12-31 do.
_VALID_YEARS = range(1850, 3000)
_MAX_TIME_LENGTH = 64
_CACHE_SIZE = 2000
"""Few enough to stay in the processor's cache. Parsing a time costs little more than fetching it."""


def parse_date_range(text: str, element: str) -> tuple[date, date] | None:
    """Return the first and last day of the date, month or year in `text`, or None for a placeholder year.

    Raises `InvalidRecordError`, naming the FHIR `element`, if `text` is not a date.
    """
    try:
        if not (match := _DATE.fullmatch(text)):
            raise ValueError
        year, month, day = (int(part) if part else None for part in match.groups())
        if year is None or year not in _VALID_YEARS:
            return None
        if month is None:
            return date(year, 1, 1), date(year, 12, 31)
        if day is None:
            return date(year, month, 1), date(year, month, monthrange(year, month)[1])
        return date(year, month, day), date(year, month, day)
    except ValueError:
        raise InvalidRecordError(
            f"{element} is not a FHIR date or time, such as 2024-03-10T21:00:00Z"
        ) from None


def is_imprecise(time_range: TimeRange) -> bool:
    """Return whether `time_range` is a month or a year, which suffices for an age but not a 30-day window."""
    return time_range[1] - time_range[0] > 2 * DAY


class DateTimeParser:
    """Parses FHIR dates and times in a site's time zone, with a cache."""

    def __init__(self, site: Site, stats: ParseStats) -> None:
        self._site = site
        self._stats = stats
        # The results of one panel share their times.
        self._cache: dict[str | None, TimeRange] = {}

    def parse_range(self, text: str | None, element: str) -> TimeRange | None:
        """Return the range that the FHIR date or time `text` covers, or None if it is absent or a
        placeholder.

        Raises `InvalidRecordError`, naming the FHIR `element`, if it is malformed, or if it has no UTC offset
        and the site has no time zone.
        """
        if not text:
            return None
        if time_range := self._cache.get(text):
            return time_range
        if len(text) <= len("2024-03-10"):
            days = parse_date_range(text, element)
            zone = self._site.zone
            return (get_day_start(days[0], zone), get_day_end(days[1], zone)) if days else None
        try:
            # `fromisoformat` takes any character as the separator, so it reads a date's offset as a time.
            if (text[10] not in "Tt " and text[8] != "T") or len(text) > _MAX_TIME_LENGTH:
                raise ValueError
            parsed = datetime.fromisoformat(_LEAP_SECOND.sub(":59", text) if ":60" in text else text)
        except ValueError:
            parse_date_range(text, element)  # Raises, since it is not a date either.
            return None
        if parsed.year not in _VALID_YEARS:
            return None
        if parsed.tzinfo is None:
            if not self._site.timezone:
                raise InvalidRecordError(f"{element} has no offset, and the site file sets no `timezone`")
            self._stats.repaired["times without an offset, read in the site's time zone"] += 1
            timestamp = parsed.replace(tzinfo=self._site.zone).timestamp()
            return timestamp, timestamp
        if len(self._cache) > _CACHE_SIZE:
            self._cache.clear()
        timestamp = parsed.timestamp()
        time_range = self._cache[text] = (timestamp, timestamp)
        return time_range

    def parse_latest(self, text: str | None, element: str) -> Timestamp | None:
        """Return the end of `parse_range(text, element)`: for a date, the last second of that day."""
        time_range = self._cache.get(text) or self.parse_range(text, element)
        return time_range[1] if time_range else None
