"""The coding lag: the delay from discharge to the arrival of Conditions without `recordedDate`."""

from statistics import median
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from afterward.database.access_scope import AccessScope
from afterward.database.tables import assessments
from afterward.timestamps import DAY, Timestamp

# Stays of the last week are excluded: only their quickest codes have arrived, which would bias the median.
_MIN_AGE_SECONDS, _MAX_AGE_SECONDS = 7 * DAY, 37 * DAY


class CodingLag(NamedTuple):
    median_hours: float
    stay_count: int


def measure_coding_lag(connection: Connection, scope: AccessScope, now: Timestamp) -> CodingLag | None:
    """Return the lag of the stays in `scope` that ended 7 to 37 days before `now`, or None without any."""
    column = assessments.c
    lag_hours = connection.scalars(
        select(func.max(column.coding_lag_hours))
        .where(
            scope.build_filter(assessments),
            column.as_of.between(now - _MAX_AGE_SECONDS, now - _MIN_AGE_SECONDS),
        )
        .where(column.kind == "discharge", column.coding_lag_hours.is_not(None))
        .group_by(column.encounter)
    ).all()
    return CodingLag(median(lag_hours), len(lag_hours)) if lag_hours else None
