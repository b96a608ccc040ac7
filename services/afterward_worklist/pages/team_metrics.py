"""Team metrics for the manager page, computed from the tasks of the last `WEEK_COUNT` weeks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import tzinfo
from statistics import median
from typing import NamedTuple

from afterward.policy.entities import OPEN_STATUSES, EarlierStep, TaskStatus
from afterward.policy.thresholds import get_week_start
from afterward.timestamps import DAY, Timestamp
from afterward_worklist.queries.workload import TaskSummary

WEEK_COUNT = 8


class ContactTimeliness(NamedTuple):
    """How promptly the steps of a set of tasks had a first contact (an attempt or a completion)."""

    contacted_count: int
    median_wait_seconds: float | None
    """The median time from the start of a step to its first contact, over the contacted steps."""
    on_time_rate: float | None
    """Steps contacted by their due time, as a fraction of those contacted or overdue without a contact."""


def list_week_starts(now: Timestamp, zone: tzinfo) -> list[Timestamp]:
    """Return the start times of the last `WEEK_COUNT` weeks, oldest first, ending with the current week."""
    week_starts = [get_week_start(now, zone)]
    while len(week_starts) < WEEK_COUNT:
        week_starts.insert(0, get_week_start(week_starts[0] - DAY, zone))
    return week_starts


def count_tasks_by_week(tasks: Sequence[TaskSummary], week_starts: Sequence[Timestamp]) -> list[int]:
    """Return the number of `tasks` authored in each week of `week_starts`. The last week is unbounded."""
    week_ends = [*week_starts[1:], float("inf")]
    return [
        sum(start <= task.authored < end for task in tasks)
        for start, end in zip(week_starts, week_ends, strict=True)
    ]


def _iter_steps(tasks: Sequence[TaskSummary], now: Timestamp) -> Iterator[EarlierStep]:
    """Yield the earlier steps and the current step of each task, except a step declined without contact."""
    for task in tasks:
        yield from (step for step in task.earlier_steps if (step.step, step.due) != (task.step, task.due))
        if task.first_contact is not None or task.status != "rejected":
            yield EarlierStep(
                step=task.step,
                started=task.step_started,
                due=task.due,
                first_contact=task.first_contact,
                ended=min(now, task.flag_ended or now),
            )


def compute_timeliness(tasks: Sequence[TaskSummary], now: Timestamp) -> ContactTimeliness:
    """Return the first-contact metrics over all steps of `tasks` at `now`."""
    steps = list(_iter_steps(tasks, now))
    contacted = [(step, step.first_contact) for step in steps if step.first_contact is not None]
    # A step that ended before its due time, for example by readmission, does not count as missed.
    missed_count = sum(step.first_contact is None and step.due < step.ended for step in steps)
    wait_seconds = [max(0.0, contact_time - step.started) for step, contact_time in contacted]
    required_count = len(contacted) + missed_count
    on_time_rate = (
        sum(contact_time <= step.due for step, contact_time in contacted) / required_count
        if required_count
        else None
    )
    return ContactTimeliness(len(contacted), median(wait_seconds) if wait_seconds else None, on_time_rate)


def count_closures(tasks: Sequence[TaskSummary]) -> list[tuple[TaskStatus, str, int]]:
    """Return `(status, outcome or reason, count)` for the closed `tasks`.

    Rows are ordered by status, with completed first, and then by descending count.
    """
    closed_tasks = (task for task in tasks if task.status not in OPEN_STATUSES)
    counts = Counter((task.status, task.outcome or task.reason or "None given") for task in closed_tasks)
    status_order = ("completed", "rejected", "failed", "cancelled")
    return sorted(
        ((*key, count) for key, count in counts.items()),
        key=lambda row: (status_order.index(row[0]), -row[2]),
    )
