"""Filters that convert one value of a FHIR search parameter to a SQL condition."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta, tzinfo

from sqlalchemy import ColumnElement, case, false, func, select

from afterward.database.tables import patients, tasks
from afterward.errors import InvalidRecordError
from afterward.fhir.datetimes import parse_date_range
from afterward.timestamps import Timestamp, get_day_start
from afterward_worklist.queries.patients import select_by_record_number

type SearchFilter = Callable[[str, tzinfo], ColumnElement[bool]]
"""Takes a value and the site's time zone. Raises `ValueError`, with a message for the client, if invalid."""

_DATETIME_PATTERN = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d(:\d\d(?:\.(\d+))?)?(Z|[+-]\d\d:\d\d)?", re.ASCII)
# Resources round timestamps to the microsecond, and a search must match the rounded values.
_ROUNDING_SECONDS = 5e-7


def make_token_filter(column: ColumnElement[str], system: str | None = None) -> SearchFilter:
    """Return a filter that matches `column` to a `[SYSTEM|]CODE` token. Only `system` can match."""

    def build_condition(value: str, _: tzinfo) -> ColumnElement[bool]:
        token_system, separator, code = value.rpartition("|")
        if separator and token_system != system:
            return false()
        return column == code if code else column.is_not(None)

    return build_condition


def make_reference_filter(column: ColumnElement[str], resource_type: str) -> SearchFilter:
    """Return a filter that matches `column` to an id, with or without the prefix `resource_type/`."""
    return lambda value, _: column == value.removeprefix(f"{resource_type}/")


def make_patient_filter(column: ColumnElement[str]) -> SearchFilter:
    """Return a filter that matches `column` to a patient reference, resolving merges to the survivor."""

    def build_condition(value: str, _: tzinfo) -> ColumnElement[bool]:
        patient = value.removeprefix("Patient/")
        survivor = select(patients.c.survivor).where(patients.c.id == patient).scalar_subquery()
        return column == func.coalesce(survivor, patient)

    return build_condition


def make_record_number_filter(column: ColumnElement[str]) -> SearchFilter:
    """Return a filter that matches the patient id `column` to a `[SYSTEM|]NUMBER` record number."""
    return lambda value, _: column.in_(select_by_record_number(value))


def filter_by_owner(value: str, _: tzinfo) -> ColumnElement[bool]:
    """Return the condition that `value` is a task's owner, or the clinician of an unowned conversation."""
    addressee = case((tasks.c.pathway == "conversation", tasks.c.clinician))
    return func.coalesce(tasks.c.owner, addressee) == value


def make_date_filter(column: ColumnElement[float]) -> SearchFilter:
    """Return a filter that compares `column` with a FHIR date or time that has an optional prefix."""

    def build_condition(value: str, zone: tzinfo) -> ColumnElement[bool]:
        prefix, text = (value[:2], value[2:]) if value[:2].isalpha() else ("eq", value)
        start, end = (bound - _ROUNDING_SECONDS for bound in _parse_time_range(text, zone))
        conditions = {
            "eq": (column >= start) & (column < end),
            "ne": (column < start) | (column >= end),
            "gt": column >= end,
            "ge": column >= start,
            "lt": column < start,
            "le": column < end,
        }
        if prefix not in conditions:
            raise ValueError(f"its prefix must be one of {', '.join(conditions)}")
        return conditions[prefix]

    return build_condition


def _parse_time_range(text: str, zone: tzinfo) -> tuple[Timestamp, Timestamp]:
    """Return the half-open interval of timestamps that the date or time `text` covers at its precision.

    `zone` applies if `text` has no UTC offset. Raises `ValueError` if `text` is invalid.
    """
    # The "+" of a UTC offset is decoded as a space unless the client percent-encoded it.
    text = text.replace(" ", "+")
    try:
        if match := _DATETIME_PATTERN.fullmatch(text):
            parsed_time = datetime.fromisoformat(text)
            start = parsed_time.replace(tzinfo=parsed_time.tzinfo or zone).timestamp()
            has_seconds, fraction_digits = bool(match[1]), len(match[2] or "")
            precision_seconds = 10.0 ** -min(6, fraction_digits) if has_seconds else 60
            return start, start + precision_seconds
        if date_range := parse_date_range(text, "It"):
            return get_day_start(date_range[0], zone), get_day_start(date_range[1] + timedelta(days=1), zone)
    except InvalidRecordError, ValueError:
        pass
    raise ValueError(
        "it must be a date or time from 1850 to 2999, such as ge2025-03-10 or 2025-03-10T21:00:00Z"
    )
