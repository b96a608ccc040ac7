"""Display text and formatting that pages, exports and CDS cards share."""

from collections.abc import Iterable
from datetime import datetime, tzinfo

from afterward.events import Pathway, Reason
from afterward.features.registry import FEATURES
from afterward.policy.entities import Assessment, Task, TaskStatus, TaskStep
from afterward.policy.formatting import format_outcome, format_percent, get_step_title
from afterward.policy.thresholds import PATHWAYS
from afterward.programs import PROGRAMS
from afterward.site_config.schema import Site
from afterward.terminology.analytes import ANALYTES
from afterward.timestamps import DAY, HOUR, Timestamp

PATHWAY_TITLES: dict[Pathway, str] = {"transition": "Transition", "conversation": "Conversation"}

STEP_NAMES: dict[TaskStep, str] = {
    "planning": "Discharge planning",
    "outreach": "Follow-up after discharge",
    "conversation": "Goals of care",
}
"""Neutral step names. Unlike `STEP_TITLES` they are not instructions, so they suit a deceased patient."""

STATUS_LABELS: dict[TaskStatus, str] = {
    "requested": "Unclaimed",
    "accepted": "Claimed",
    "in-progress": "In progress",
    "on-hold": "On hold",
    "completed": "Completed",
    "rejected": "Declined",
    "cancelled": "Cancelled",
    "failed": "Expired",
}


def list_live_pathways(site: Site) -> list[Pathway]:
    """Return the pathways that have `live` set in the site config."""
    return [pathway for pathway in PATHWAYS if site.pathways.get_settings(pathway).live]


def format_short_outcome(program: str) -> str:
    """Return the outcome and horizon of `program`, such as "readmission in 30 days"."""
    if program not in PROGRAMS:
        return format_outcome(program)
    return f"{PROGRAMS[program].outcome} in {PROGRAMS[program].horizon_days} days"


def format_step_title(task: Task) -> str:
    """Return the title of the task's step, with its unmapped disposition or its destination if any."""
    if task.unmapped_disposition:
        return f'{get_step_title(task)} (sent as "{task.unmapped_disposition}")'
    return f"Call {task.destination}" if task.destination else get_step_title(task)


def explain_open_task(task: Task, current: Assessment | None, focus: Assessment | None, zone: tzinfo) -> str:
    """Return why `task` is still open although `current` is newer than its `focus` assessment.

    This applies to a conversation whose latest risk is below the threshold. Otherwise the result is empty.
    """
    if not (task.is_open and task.flag_ended is None and current and focus) or current.id == focus.id:
        return ""
    risk = format_percent(focus.probability) if focus.enough_data else "raised"
    return (
        f"Still open because the risk was {risk} on {format_date(focus.as_of, zone)}. "
        "It ends after two visits in a row below the threshold."
    )


def select_positive_reasons(reasons: Iterable[Reason]) -> list[Reason]:
    """Return the `reasons` that increase the risk, largest effect first."""
    return sorted((reason for reason in reasons if reason.effect > 0), key=lambda reason: -reason.effect)


def select_top_reasons(reasons: Iterable[Reason]) -> list[Reason]:
    """Return up to three `reasons` that increase the risk most, with at most one per analyte.

    An analyte's mean, median and minimum are redundant for a reader.
    """
    strongest: dict[str, Reason] = {}
    for reason in select_positive_reasons(reasons):
        strongest.setdefault(get_reason_analyte(reason) or reason.feature, reason)
    return list(strongest.values())[:3]


def get_reason_analyte(reason: Reason) -> str | None:
    """Return the name of the analyte from which the reason's feature is derived, or None."""
    name = reason.feature.rpartition("_")[0]
    return name if name in ANALYTES else None


def get_facility_name(site: Site, facility_id: str) -> str:
    """Return the configured display name of `facility_id`, or the id if it has none."""
    return site.access.facility_names.get(facility_id, facility_id)


def format_base_rate_comparison(program: str, probability: float, base_rate: float | None) -> str:
    """Return `probability` relative to `base_rate`, such as "2.5 times the usual 16%", or "" without one.

    The text names the program's cohort, since a risk that is low for cirrhosis can still warrant a call.
    """
    if not base_rate:
        return ""
    cohort = PROGRAMS[program].cohort if program in PROGRAMS else ()
    base_rate_text = f"the usual {format_percent(base_rate)}"
    if len(cohort) == 1 and cohort[0] in FEATURES:
        base_rate_text += f" with {FEATURES[cohort[0]].label.lower()}"
    ratio = probability / base_rate
    if ratio >= 1.15:
        ratio_text = f"{ratio:.1f}".removesuffix(".0")
        return f"{ratio_text} times {base_rate_text}"
    return f"{'near' if ratio > 0.85 else 'below'} {base_rate_text}"


def _format_minutes(seconds: float) -> str:
    """Return `seconds` in hours and minutes, such as "1 h 50 min", and at least "1 min"."""
    hours, minutes = divmod(max(1, round(seconds / 60)), 60)
    return " ".join(f"{count} {unit}" for count, unit in ((hours, "h"), (minutes, "min")) if count)


def format_duration(seconds: float) -> str:
    """Return `seconds` to the minute below 6 hours, in whole hours below 2 days, else in whole days."""
    if seconds < 6 * HOUR:
        return _format_minutes(seconds)
    return f"{int(seconds / HOUR)} h" if seconds < 2 * DAY else f"{int(seconds / DAY)} days"


def format_precise_duration(seconds: float) -> str:
    """Return `seconds` to the minute below 2 days, otherwise in days with one decimal.

    Use it for values that are compared with a 48-hour target, where 71 hours must not read as "2 days".
    """
    return _format_minutes(seconds) if seconds < 2 * DAY else f"{seconds / DAY:.1f} days"


def format_date(timestamp: Timestamp, zone: tzinfo) -> str:
    """Return the date of `timestamp` in `zone`, such as "9 Mar 2024"."""
    local_time = datetime.fromtimestamp(timestamp, zone)
    return f"{local_time.day} {local_time:%b %Y}"


def format_datetime(timestamp: Timestamp, zone: tzinfo) -> str:
    """Return the date and time of `timestamp` in `zone`, such as "9 Mar 2024, 12:00"."""
    return f"{format_date(timestamp, zone)}, {datetime.fromtimestamp(timestamp, zone):%H:%M}"


def format_weekday_time(timestamp: Timestamp, zone: tzinfo) -> str:
    """Return `timestamp` in `zone` with the weekday and without the year, such as "Mon 11 Mar 12:00"."""
    local_time = datetime.fromtimestamp(timestamp, zone)
    return f"{local_time:%a} {local_time.day} {local_time:%b %H:%M}"


def format_relative_time(timestamp: Timestamp, now: Timestamp, zone: tzinfo) -> str:
    """Return a time such as "Tomorrow 09:30" if within one calendar day of `now`, else with its date."""
    local_time = datetime.fromtimestamp(timestamp, zone)
    day_offset = (local_time.date() - datetime.fromtimestamp(now, zone).date()).days
    day_name = {-1: "Yesterday", 0: "Today", 1: "Tomorrow"}.get(day_offset)
    return f"{day_name} {local_time:%H:%M}" if day_name else format_weekday_time(timestamp, zone)
