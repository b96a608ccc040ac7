"""Queries for the manager page: task summaries, backlogs and card feedback."""

from collections import Counter
from typing import NamedTuple

from msgspec import convert
from sqlalchemy import Connection, func, select

from afterward.database.access_scope import AccessScope
from afterward.database.tables import tasks
from afterward.database.worklist_tables import cards
from afterward.policy.entities import EarlierStep, TaskStatus, TaskStep
from afterward.timestamps import Timestamp
from afterward_worklist.queries.queues import build_overdue_filter

_task = tasks.c


class TaskSummary(NamedTuple):
    """The columns of a task that the team metrics need."""

    team: str
    step: TaskStep
    status: TaskStatus
    outcome: str | None
    reason: str | None
    authored: Timestamp
    step_started: Timestamp
    due: Timestamp
    first_contact: Timestamp | None
    flag_ended: Timestamp | None
    """The time at which the task closed, or earlier if its Flag was deactivated first."""
    earlier_steps: tuple[EarlierStep, ...] = ()


class TeamBacklog(NamedTuple):
    """Counts of a team's open tasks."""

    open: int = 0
    unclaimed: int = 0
    overdue: int = 0


def list_task_summaries(connection: Connection, scope: AccessScope, since: Timestamp) -> list[TaskSummary]:
    """Return summaries of the tasks in `scope` that were authored at or after `since`."""
    query = select(*(_task[name] for name in TaskSummary._fields)).where(
        _task.authored >= since, scope.build_filter(tasks)
    )
    return [
        TaskSummary(*row[:-1])._replace(earlier_steps=convert(row.earlier_steps, tuple[EarlierStep, ...]))
        for row in connection.execute(query)
    ]


def count_team_backlogs(connection: Connection, scope: AccessScope, now: Timestamp) -> dict[str, TeamBacklog]:
    """Return the backlog at `now` of each team that has open tasks in `scope`."""
    count_columns = (
        func.count(),
        func.count().filter(_task.owner.is_(None)),
        func.count().filter(build_overdue_filter(now)),
    )
    query = (
        select(_task.team, *count_columns)
        .where(_task.closed.is_(None), scope.build_filter(tasks))
        .group_by(_task.team)
    )
    return {team: TeamBacklog(*team_counts) for team, *team_counts in connection.execute(query)}


def count_card_feedback(
    connection: Connection, scope: AccessScope, since: Timestamp
) -> Counter[tuple[str | None, str | None]]:
    """Count the cards in `scope` shown since `since`, by `(outcome, reason)`; both None without feedback."""
    feedback_columns = (cards.c.outcome, cards.c.reason)
    query = (
        select(*feedback_columns, func.count())
        .where(cards.c.shown >= since, scope.build_filter(cards))
        .group_by(*feedback_columns)
    )
    return Counter({(outcome, reason): count for outcome, reason, count in connection.execute(query)})
