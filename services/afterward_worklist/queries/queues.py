"""Queries that count and list the tasks of each queue."""

from dataclasses import dataclass
from typing import Literal

from sqlalchemy import ColumnElement, Connection, and_, case, func, select, true

from afterward.database.access_scope import AccessScope
from afterward.database.repository import read_records
from afterward.database.tables import assessments, tasks
from afterward.policy.entities import Task
from afterward.timestamps import DAY, Timestamp
from afterward_worklist.queries.name_search import build_name_filter

type QueueName = Literal["open", "mine", "unclaimed", "overdue", "snoozed", "closed"]
type SortOrder = Literal["urgency", "risk"]

CLOSED_DAYS = 30

_task = tasks.c
_IS_OPEN = _task.closed.is_(None)


def build_overdue_filter(now: Timestamp) -> ColumnElement[bool]:
    """Return the SQL condition that a task is past due at `now`. A task whose Flag has ended never is."""
    return (_task.due < now) & _task.flag_ended.is_(None)


@dataclass(frozen=True, kw_only=True)
class TaskQuery:
    """A query for the tasks in `scope` that match a user's filters. An empty string disables a filter."""

    scope: AccessScope
    now: Timestamp
    user_id: str
    practitioner: str | None = None
    team: str = ""
    facility: str = ""
    search_text: str = ""
    order: SortOrder = "urgency"

    def count_by_queue(self, connection: Connection) -> dict[QueueName, int]:
        """Return the number of matching tasks in each queue."""
        queue_filters = self._build_queue_filters()
        count_query = select(*(func.count().filter(condition) for condition in queue_filters.values()))
        open_counts = connection.execute(count_query.where(self._build_base_filter(), _IS_OPEN)).one()
        counts: dict[QueueName, int] = dict(zip(queue_filters, open_counts, strict=True))
        closed_query = select(func.count()).where(self._build_base_filter(), self._build_closed_filter())
        counts["closed"] = connection.execute(closed_query).scalar_one()
        return counts

    def list_tasks(
        self, connection: Connection, queue: QueueName, *, limit: int, offset: int = 0
    ) -> list[Task]:
        """Return a page of the tasks in `queue`: open tasks in `order`, closed tasks by latest
        modification.
        """
        query = select(tasks).where(self._build_base_filter())
        if queue == "closed":
            query = query.where(self._build_closed_filter()).order_by(_task.modified.desc(), _task.id)
        else:
            query = query.where(_IS_OPEN, self._build_queue_filters()[queue])
            query = query.order_by(*self._build_sort_keys(), _task.due, _task.id)
        return read_records(connection, Task, query.limit(limit).offset(offset))

    def _build_sort_keys(self) -> list[ColumnElement[float]]:
        """Return the leading ORDER BY terms for open tasks."""
        if self.order == "risk":
            return [_build_current_risk(self.scope).desc()]
        # Overdue tasks all sort as due now, so they are ordered by risk.
        return [
            case(
                (build_overdue_filter(self.now), self.now), (_task.flag_ended.is_(None), _task.due)
            ).nulls_last(),
            _build_current_risk(self.scope).desc(),
        ]

    def _build_base_filter(self) -> ColumnElement[bool]:
        """Return the SQL condition for the scope, team, facility and search text."""
        return and_(
            self.scope.build_filter(tasks),
            _task.team == self.team if self.team else true(),
            _task.facility == self.facility if self.facility else true(),
            build_name_filter(self.search_text),
        )

    def _build_queue_filters(self) -> dict[QueueName, ColumnElement[bool]]:
        """Return, for each queue of open tasks, the SQL condition for membership."""
        not_snoozed = func.coalesce(_task.snoozed_until, self.now) <= self.now
        unclaimed = _task.owner.is_(None)
        assigned_to_user = _task.owner == self.user_id
        if self.practitioner:
            addressed_to_user = (
                unclaimed & (_task.pathway == "conversation") & (_task.clinician == self.practitioner)
            )
            assigned_to_user |= (_task.owner == self.practitioner) | addressed_to_user
        return {
            # A text search includes snoozed tasks.
            "open": true() if self.search_text else not_snoozed,
            "mine": assigned_to_user & not_snoozed,
            "unclaimed": unclaimed & not_snoozed,
            "overdue": build_overdue_filter(self.now),
            "snoozed": ~not_snoozed,
        }

    def _build_closed_filter(self) -> ColumnElement[bool]:
        """Return the SQL condition that a task was closed within the last `CLOSED_DAYS`."""
        since = self.now - CLOSED_DAYS * DAY
        # The condition on `modified` is redundant, but that column is indexed.
        return (_task.modified >= since) & (_task.closed >= since)


def _build_current_risk(scope: AccessScope) -> ColumnElement[float]:
    """Return the SQL expression for a task's displayed risk.

    For a conversation it is the patient's latest assessment in `scope`, otherwise the risk stored on the
    task.
    """
    column = assessments.c
    latest_probability = (
        select(column.probability)
        .where(
            column.patient == _task.patient, column.pathway == _task.pathway, scope.build_filter(assessments)
        )
        .where(column.status != "entered-in-error")
        .order_by(column.as_of.desc(), column.id.desc())
        .limit(1)
        .scalar_subquery()
    )
    return case(
        (_task.pathway == "conversation", func.coalesce(latest_probability, _task.risk)), else_=_task.risk
    )


def list_teams_and_facilities(connection: Connection, scope: AccessScope) -> tuple[list[str], list[str]]:
    """Return the sorted names of the teams and ids of the facilities that have open tasks in `scope`."""
    query = select(_task.team, _task.facility).where(_IS_OPEN, scope.build_filter(tasks)).distinct()
    pairs = connection.execute(query).all()
    return sorted({team for team, _ in pairs}), sorted({facility for _, facility in pairs if facility})
