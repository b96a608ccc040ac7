"""Alarms about the feed: no events, a lab test that stopped arriving, and a change of unit or assay."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import exp, log, sqrt
from statistics import median

from afterward.features.definition import capitalize_first
from afterward.monitoring.alarm import Alarm
from afterward.monitoring.feed_stats import ENCOUNTERS, RETENTION_DAYS, DailyStats, FeedStats, to_day_number
from afterward.site_config.schema import Site
from afterward.terminology.analytes import ANALYTES, Analyte
from afterward.timestamps import HOUR, Timestamp

_MIN_IDLE_HOURS = 6
_MAX_IDLE_HOURS = 96
_MISSED_ENCOUNTERS_FOR_ALARM = 15

_BASELINE_DAYS = 28
_MIN_BASELINE_DAYS = 14
_MIN_EXPECTED_ARRIVALS = 20
_MAX_GAP_FRACTION = 0.1

_RECENT_DAYS = 14
_RECENT_RESULT_COUNT = 20
_MIN_UNUSABLE_COUNT = 5
_MIN_UNUSABLE_FRACTION = 0.2

_WINDOW_SIZES = (30, 150)
"""Results per window. A small window detects a large shift early, and a large window detects a small one."""
_MIN_BASELINE_WINDOWS = 4
_MIN_LOG_SHIFT = log(1.4)
_MIN_STANDARD_ERRORS = 5
_DESIGN_EFFECT = 3
"""One patient's results are correlated, so about this many are equivalent to one independent result."""
_MAD_TO_SD = 1.4826

_UNKNOWN_UNIT_ADVICE = (
    "Ask the laboratory what changed, map the unit in the site file, and run afterward rebuild."
)


def find_feed_alarms(feed: FeedStats, site: Site, now: Timestamp) -> list[Alarm]:
    """Return the feed alarms that are active at `now`. A feed that has never had an event has none."""
    if feed.heard is None:
        return []
    alarms = []
    idle_hours = (now - feed.heard) / HOUR
    is_idle = idle_hours > (site.monitoring.silent_feed_hours or _compute_idle_limit_hours(feed))
    if is_idle:
        evidence = f"Nothing has arrived for {idle_hours:,.0f} h."
        alarms.append(_build_idle_alarm("events", "The feed is silent", evidence))
    today = to_day_number(now)
    for name, stats_by_day in sorted(feed.days.items()):
        days = [stats_by_day.get(day) or DailyStats() for day in range(today, today - RETENTION_DAYS, -1)]
        # In an idle feed every series has a gap, and the idle alarm already reports that.
        gap = None if is_idle else _describe_gap(days)
        if name == ENCOUNTERS and gap:
            alarms.append(_build_idle_alarm(ENCOUNTERS, "Admissions and visits have stopped arriving", gap))
        elif analyte := ANALYTES.get(name):
            if gap:
                alarms.append(_build_missing_lab_alarm(analyte, gap))
            if unit_alarm := _find_unknown_unit_alarm(analyte, days):
                alarms.append(unit_alarm)
            if shift_alarm := _find_value_shift_alarm(analyte, days):
                alarms.append(shift_alarm)
    return alarms


def _compute_idle_limit_hours(feed: FeedStats) -> float:
    """Return the hours without events after which the feed counts as idle: more for a smaller site."""
    if not (days := feed.days.get(ENCOUNTERS)):
        return _MAX_IDLE_HOURS
    encounters_per_hour = sum(day.arrived for day in days.values()) / (24 * (max(days) - min(days) + 1))
    return min(max(_MISSED_ENCOUNTERS_FOR_ALARM / encounters_per_hour, _MIN_IDLE_HOURS), _MAX_IDLE_HOURS)


def _build_idle_alarm(subject: str, title: str, evidence: str) -> Alarm:
    advice = "New patients get no task meanwhile. See the integration engine and the feature service."
    return Alarm("silent_feed", subject, title, evidence, advice)


def _build_missing_lab_alarm(analyte: Analyte, evidence: str) -> Alarm:
    advice = "It may have a new code: afterward check on a fresh export lists those that are not mapped."
    return Alarm(
        "lab_vanished", analyte.name, f"{capitalize_first(analyte.label)} has vanished", evidence, advice
    )


def _describe_gap(days: Sequence[DailyStats]) -> str | None:
    """Return a description of the longest recent period in which arrivals almost stopped, or None.

    `days` is newest first. A period is compared with the baseline period of the same length that had the
    fewest arrivals, so that a weekend does not count as a gap.
    """
    oldest_index = max((index for index, day in enumerate(days) if day.arrived), default=0)
    cumulative = list(accumulate((day.arrived for day in days), initial=0))
    for gap_days in range(min(_BASELINE_DAYS, oldest_index - 1 - _MIN_BASELINE_DAYS), 0, -1):
        baseline_start = gap_days + 1
        baseline_end = min(baseline_start + _BASELINE_DAYS, oldest_index)
        span = min(gap_days, _MIN_BASELINE_DAYS)
        min_arrivals = min(
            cumulative[start + span] - cumulative[start]
            for start in range(baseline_start, baseline_end - span + 1)
        )
        recent_arrivals = cumulative[baseline_start]
        if min_arrivals >= _MIN_EXPECTED_ARRIVALS and recent_arrivals < _MAX_GAP_FRACTION * min_arrivals:
            return (
                f"{recent_arrivals:,} arrived in the last {gap_days + 1} days, counting today. "
                f"Before that, no such span brought fewer than {min_arrivals:,}."
            )
    return None


def _sum_recent_days(days: Sequence[DailyStats]) -> DailyStats:
    """Return the sum of the fewest recent `days` (newest first) that contain `_RECENT_RESULT_COUNT` results.

    A short window lets an alarm start and clear quickly. It covers at most `_RECENT_DAYS` days.
    """
    latest = DailyStats()
    for day in days[:_RECENT_DAYS]:
        latest.add(day)
        if latest.arrived >= _RECENT_RESULT_COUNT:
            break
    return latest


def _exceeds_unusable_limit(unusable_count: int, latest: DailyStats) -> bool:
    return unusable_count >= max(_MIN_UNUSABLE_COUNT, _MIN_UNUSABLE_FRACTION * latest.arrived)


def _find_unknown_unit_alarm(analyte: Analyte, days: Sequence[DailyStats]) -> Alarm | None:
    """Return an alarm if many recent results of `analyte` have an unknown unit or none, else None."""
    latest = _sum_recent_days(days)
    units = Counter(latest.unknown_units)
    if not _exceeds_unusable_limit(units.total(), latest):
        return None
    unit = units.most_common(1)[0][0]
    unit_text = f"in an unknown unit, “{unit}”" if unit else "without a unit"
    return Alarm(
        "unit_unknown",
        analyte.name,
        f"{capitalize_first(analyte.label)} arrives {unit_text}",
        f"{units.total():,} of its last {latest.arrived:,} results were left out of the risks.",
        _UNKNOWN_UNIT_ADVICE,
    )


def _find_value_shift_alarm(analyte: Analyte, days: Sequence[DailyStats]) -> Alarm | None:
    """Return an alarm if many recent results of `analyte` are implausible or their mean has shifted, else
    None.
    """
    latest = _sum_recent_days(days)
    if _exceeds_unusable_limit(latest.implausible, latest):
        evidence = f"{latest.implausible:,} of its last {latest.arrived:,} results fit no living person."
    elif analyte.unit != "{score}" and (shift := _detect_mean_shift(days)):
        baseline, recent = shift
        evidence = (
            f"A typical result now reads as {_format_value(recent)} {analyte.unit}, "
            f"against {_format_value(baseline)} before. Risks are being worked out from these values."
        )
    else:
        return None
    title = f"{capitalize_first(analyte.label)} may have changed its unit or assay"
    advice = "Ask the laboratory what changed. Pause the pathways until corrected results are sent."
    return Alarm("values_shifted", analyte.name, title, evidence, advice)


def _detect_mean_shift(days: Sequence[DailyStats]) -> tuple[float, float] | None:
    """Return the baseline and recent geometric means if they differ significantly, else None.

    `days` is newest first. The baseline is a median over windows, so that it does not follow the shift.
    """
    recent_count = sum(day.positive for day in days[:_RECENT_DAYS])
    for window_size in _WINDOW_SIZES:
        windows = list(_iter_windows(days, window_size))
        if len(windows) <= _MIN_BASELINE_WINDOWS or recent_count < window_size:
            continue
        recent_mean, *earlier_means = (window.log_sum / window.positive for window in windows)
        baseline_mean = median(earlier_means)
        between_window_sd = _MAD_TO_SD * median(abs(mean - baseline_mean) for mean in earlier_means)
        within_window_variance = median(
            window.log_squares / window.positive - (window.log_sum / window.positive) ** 2
            for window in windows
        )
        sampling_error = sqrt(max(within_window_variance, 0) * _DESIGN_EFFECT / windows[0].positive)
        standard_error = max(between_window_sd, sampling_error)
        if abs(recent_mean - baseline_mean) > max(_MIN_LOG_SHIFT, _MIN_STANDARD_ERRORS * standard_error):
            return exp(baseline_mean), exp(recent_mean)
    return None


def _iter_windows(days: Sequence[DailyStats], window_size: int) -> Iterator[DailyStats]:
    """Yield the sums of consecutive `days` that each contain at least `window_size` positive values."""
    window = DailyStats()
    for day in days:
        window.add(day)
        if window.positive >= window_size:
            yield window
            window = DailyStats()


def _format_value(value: float) -> str:
    """Format `value` with three significant digits and thousands separators."""
    return f"{float(f'{value:.3g}'):,g}"
