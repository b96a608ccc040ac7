"""The alarm for an alert rate that has doubled."""

from datetime import date, timedelta
from math import log

import numpy as np
from sqlalchemy import Connection

from afterward.database.access_scope import AccessScope
from afterward.monitoring.aggregate_store import iter_month_cells, list_aggregated_programs
from afterward.monitoring.alarm import Alarm
from afterward.programs import PROGRAMS

_RECENT_WINDOW_DAYS = (2, 7, 28)
_BASELINE_DAYS = 84
_MIN_BASELINE_ASSESSMENTS = 50
_MIN_ALERTS = 10
_MIN_G_STATISTIC = 16
"""Twice the log-likelihood ratio. It equals four standard errors, because the test is repeated often."""


def find_alert_rate_alarms(connection: Connection, scope: AccessScope, today: date) -> list[Alarm]:
    """Return an alarm for each program whose alert rate in a recent window is twice its baseline."""
    alarms = []
    lookback_days = max(_RECENT_WINDOW_DAYS) + _BASELINE_DAYS
    since = (today - timedelta(days=lookback_days)).replace(day=1)
    for program in list_aggregated_programs(connection, scope):
        daily_counts = np.zeros((2, (today - since).days + 31))
        for month, key, histogram in iter_month_cells(connection, scope, program, since):
            if key.role == "serving" and month <= today:
                offset = (month - since).days
                daily_counts[:, offset : offset + 31] += histogram.days
        newest_first = daily_counts[:, (today - since).days :: -1]
        for window_days in _RECENT_WINDOW_DAYS:
            total, alerts = newest_first[:, :window_days].sum(axis=1)
            baseline = newest_first[:, window_days : window_days + _BASELINE_DAYS]
            baseline_total, baseline_alerts = baseline.sum(axis=1)
            if _has_rate_doubled(alerts, total, baseline_alerts, baseline_total):
                title = f"The alert rate has doubled: {PROGRAMS[program].title}"
                evidence = (
                    f"{alerts:,.0f} of {total:,.0f} assessments ({alerts / total:.0%}) reached the threshold "
                    f"in the last {window_days} days, against {baseline_alerts / baseline_total:.0%} before."
                )
                advice = "Look for a new version, threshold or lab alarm. Failing that, pause the pathway."
                alarms.append(Alarm("alert_rate_doubled", program, title, evidence, advice))
                break
    return alarms


def _has_rate_doubled(alerts: float, total: float, baseline_alerts: float, baseline_total: float) -> bool:
    """Return whether `alerts / total` is at least twice the baseline rate, and passes a G-test."""
    if baseline_total < _MIN_BASELINE_ASSESSMENTS or alerts < _MIN_ALERTS:
        return False
    if alerts / total < 2 * baseline_alerts / baseline_total:
        return False
    separate = _compute_log_likelihood(alerts, total) + _compute_log_likelihood(
        baseline_alerts, baseline_total
    )
    pooled = _compute_log_likelihood(alerts + baseline_alerts, total + baseline_total)
    return 2 * (separate - pooled) >= _MIN_G_STATISTIC


def _compute_log_likelihood(alerts: float, total: float) -> float:
    """Return the binomial log-likelihood of `alerts` in `total` trials, at the observed rate."""
    return sum(count * log(count / total) for count in (alerts, total - alerts) if count)
