"""The content of an explanation, which the command and the worklist both display."""

from datetime import datetime, tzinfo
from enum import StrEnum

from msgspec import Struct

from afterward.chart.model import Chart
from afterward.policy.entities import Assessment
from afterward.timestamps import Timestamp


class Rule(StrEnum):
    """The rule behind a finding. The value is its title."""

    # Input
    NO_PATIENT = "No Patient resource"
    NO_BIRTH_DATE = "No birth date"
    NO_START = "No start"
    MERGED = "Merged"
    WITHDRAWN = "Withdrawn"
    UNMAPPED_CODE = "Unmapped code"
    UNDATED_DIAGNOSIS = "Diagnosis without a known time"
    DROPPED = "Dropped"
    REJECTED = "Rejected"
    # Encounters and stays
    UNMAPPED_CLASS = "Unmapped class"
    OBSERVATION = "Observation stay"
    NO_STAY = "No stay"
    NOT_STARTED = "Not started"
    ADMISSION = "Admission"
    CONTINUATION = "Continuation"
    DISCHARGE = "Discharge"
    IN_HOSPITAL = "No discharge yet"
    END_WHILE_OPEN = "No discharge: end time with status in-progress"
    FUTURE_END = "No discharge: end time in the future"
    NO_DISCHARGE = "No discharge"
    # Prediction points and models
    NOT_IN_COHORT = "Not in the cohort"
    NO_ONCOLOGY_CONTACT = "No oncology contact"
    STAY_TOO_SHORT = "Stay too short"
    DIAGNOSED_TOO_LATE = "Diagnosed too late"
    UNDER_AGE = "Not an adult"
    NOT_DUE = "Not due yet"
    NO_MODEL = "No model"
    SHADOW_MODEL = "Shadow model only"
    # Tasks
    TASK_OPEN = "Task raised"
    TASK_CLOSED = "Task closed"
    COVERED = "Covered by another Task"
    BELOW_THRESHOLD = "Below the threshold"
    TOO_LITTLE_DATA = "Too little data"
    SUPERSEDED = "Superseded"
    HOSPICE = "Hospice"
    DIED = "Died"
    LATER_STAY = "Back in hospital"
    HORIZON_PASSED = "Horizon passed"
    SUPPRESSED = "Not repeated"
    LAPSED = "Lapsed"
    PAUSED = "Pathway paused"
    OVERDUE_BACKFILL = "History, already past due"
    PENDING = "Not processed yet"


class Finding(Struct, frozen=True):
    """One application of a rule. `remedy` names the site setting or correction that would change it."""

    rule: Rule
    message: str
    remedy: str | None = None


class Decision(Struct):
    """The finding that decided for one or more programs, with the assessment if there is one."""

    programs: list[str]
    finding: Finding
    assessment: Assessment | None = None


class Episode(Struct, kw_only=True):
    """A stay, or an encounter that is in no stay."""

    title: str
    resources: list[str]
    """The Encounters that it comprises."""
    start: Timestamp
    facility: str | None
    is_outpatient: bool = False
    findings: list[Finding]
    """How it was formed, or why it is no stay."""
    decisions: list[Decision] = []
    outcome: Finding
    """The one finding that best answers why it has or lacks a Task."""


class Explanation(Struct, kw_only=True):
    """Why one patient has or lacks assessments and Tasks at the chart's watermark."""

    chart: Chart
    resource_counts: dict[str, int]
    """The number of stored resources, by type."""
    input_findings: list[Finding]
    episodes: list[Episode]
    """Newest first."""
    omitted_episode_count: int = 0
    other_decisions: list[Decision]
    """The decisions of the programs that apply to no episode."""


def format_time(time: Timestamp, zone: tzinfo) -> str:
    """Format `time` in `zone` to the minute, such as `2024-03-15 12:00`."""
    return f"{datetime.fromtimestamp(time, zone):%Y-%m-%d %H:%M}"
