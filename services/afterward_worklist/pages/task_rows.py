"""Task rows (a task with the related records that pages display) and the task list's filters."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from operator import attrgetter
from typing import Annotated, Literal, NamedTuple

from fastapi import Depends, Query
from sqlalchemy import Connection

from afterward.database import tables
from afterward.database.activity import Activity, find_undo_data, load_task_activity
from afterward.database.repository import read_by_columns
from afterward.database.undo import can_reopen
from afterward.events import Pathway
from afterward.policy.entities import Assessment, PatientRecord, Task
from afterward.policy.precedence import drop_superseded
from afterward.timestamps import Timestamp
from afterward_worklist.actions import NOTE_SUMMARY
from afterward_worklist.auth.principal import Principal
from afterward_worklist.formatting import STATUS_LABELS
from afterward_worklist.pages.rendering import build_url
from afterward_worklist.queries.drafts import read_drafts
from afterward_worklist.queries.queues import QueueName, SortOrder, TaskQuery
from afterward_worklist.request_context import RequestContext

QUEUE_TITLES: dict[QueueName, str] = {
    "open": "To do",
    "mine": "Mine",
    "unclaimed": "Unclaimed",
    "overdue": "Overdue",
    "snoozed": "Snoozed",
    "closed": "Closed",
}


_ACTOR_NAMES = {"hospital-server": "Staff, in the EHR"}


class DisplayedRisk(NamedTuple):
    """The risk that a task row displays."""

    program: str
    probability: float
    enough_data: bool


class TaskRow(NamedTuple):
    """A task with its assessments, activity and patient record, and the user's draft note."""

    task: Task
    assessment: Assessment | None
    """The assessment to display. While the task is open, it may be newer than `focus`."""
    activity: list[Activity]
    focus: Assessment | None
    """The assessment that the task references."""
    patient: PatientRecord | None
    is_dead: bool
    draft: str

    @property
    def risk(self) -> DisplayedRisk:
        """The current assessment's risk while the task is open, otherwise the risk stored on the task."""
        if self.task.is_open and (current := self.assessment):
            return DisplayedRisk(current.program, current.probability, current.enough_data)
        return DisplayedRisk(self.task.program, self.task.risk, self.task.enough_data)

    @property
    def is_actionable(self) -> bool:
        return self.task.is_open and not self.is_dead

    @property
    def closer_name(self) -> str | None:
        """The name of the user who closed the task, or None if it is open or a rule closed it."""
        if (closer := self.task.closed_by) is None:
            return None
        changes = [entry for entry in self.activity if entry.applied and entry.summary != NOTE_SUMMARY]
        return _ACTOR_NAMES.get(closer) or (changes[-1].actor_name if changes else closer)

    def list_history(self) -> list[Activity]:
        """Return the users' activity and the task's automatic transitions, oldest first."""
        task = self.task
        transitions = []
        for step in task.earlier_steps:
            is_missed = step.first_contact is None and step.due < step.ended
            summary = "Discharged. The planning was not tried in time." if is_missed else "Discharged"
            transitions.append((step.ended, summary))
        if task.closed is not None and task.closed_by is None:
            transitions.append((task.closed, f"{STATUS_LABELS[task.status]}: {task.reason}"))
        elif task.is_open and task.reason:
            transitions.append((task.flag_ended or task.step_started, task.reason))
        automatic_entries = (
            Activity(task=task.id, at=timestamp, actor_name="Afterward", summary=summary)
            for timestamp, summary in transitions
        )
        return sorted([*self.activity, *automatic_entries], key=attrgetter("at"))

    def can_undo(self, now: Timestamp) -> bool:
        """Return whether a user closed the task and it can still be reopened at `now`."""
        undo = find_undo_data(self.activity)
        return undo is not None and not self.is_dead and can_reopen(self.task, undo, self.patient, now)

    def compute_state_hash(self, now: Timestamp) -> str:
        """Return a hash that changes when the rendered row would change, and each minute for relative
        times.
        """
        assessment_version = self.assessment and (self.assessment.id, self.assessment.version)
        state = (
            self.task.version,
            assessment_version,
            len(self.activity),
            self.is_dead,
            self.can_undo(now),
            now // 60,
        )
        return blake2b(repr(state).encode(), digest_size=8).hexdigest()


def load_user_rows(connection: Connection, tasks: Sequence[Task], principal: Principal) -> list[TaskRow]:
    """Return the rows of `tasks` with the drafts of `principal` and the assessments in its read scope."""
    drafts = read_drafts(connection, principal.id)
    rows = load_task_rows(connection, tasks, principal.read_scope.contains_record)
    return [row._replace(draft=drafts.get(row.task.id, "")) for row in rows]


def load_user_rows_by_id(
    connection: Connection, task_ids: Collection[str], principal: Principal
) -> list[TaskRow]:
    """Return the rows of `task_ids`, skipping unknown ids and tasks outside the principal's read scope."""
    tasks = read_by_columns(connection, Task, tables.tasks, id=task_ids)
    if not tasks:
        return []
    visible_tasks = list(filter(principal.read_scope.contains_record, tasks))
    return load_user_rows(connection, visible_tasks, principal)


def load_task_rows(
    connection: Connection, tasks: Sequence[Task], is_visible: Callable[[Assessment], bool]
) -> list[TaskRow]:
    """Return a row for each of `tasks`, in the same order and without drafts.

    Only an assessment for which `is_visible` is true can replace a task's focus as the displayed assessment.
    """
    rescored_patient_ids = {task.patient for task in tasks if _can_have_newer_assessment(task)}
    assessments = read_by_columns(
        connection,
        Assessment,
        tables.assessments,
        id={task.assessment for task in tasks},
        patient=rescored_patient_ids,
    )
    by_id = {assessment.id: assessment for assessment in assessments}
    by_patient = defaultdict(list)
    for assessment in assessments:
        if is_visible(assessment) and not assessment.is_withdrawn:
            by_patient[assessment.patient].append(assessment)
    patient_records = read_by_columns(
        connection, PatientRecord, tables.patients, id={task.patient for task in tasks}
    )
    patients = {patient.id: patient for patient in patient_records}
    activity = load_task_activity(connection, [task.id for task in tasks])
    rows = []
    for task in tasks:
        focus, patient = by_id.get(task.assessment), patients.get(task.patient)
        current = (
            _select_current_assessment(task, by_patient[task.patient])
            if _can_have_newer_assessment(task)
            else None
        )
        is_dead = patient is not None and patient.dead
        rows.append(TaskRow(task, current or focus, activity[task.id], focus, patient, is_dead, draft=""))
    return rows


def _can_have_newer_assessment(task: Task) -> bool:
    """Return whether `task` can be open although a newer assessment has replaced its focus.

    A conversation task stays open after one low-risk encounter, and a task with user activity stays open
    after any rescoring.
    """
    return task.is_open and (task.pathway == "conversation" or task.flag_ended is not None)


def _select_current_assessment(task: Task, assessments: Sequence[Assessment]) -> Assessment | None:
    """Return the assessment to display for `task`, from its patient's `assessments`.

    For a conversation it is the latest. For a transition it is the stay's highest risk that is not
    superseded, preferring those with enough data.
    """
    same_pathway = [assessment for assessment in assessments if assessment.pathway == task.pathway]
    if task.pathway == "conversation":
        return max(same_pathway, key=lambda assessment: (assessment.as_of, assessment.id), default=None)
    stay_assessments = drop_superseded(
        [assessment for assessment in same_pathway if assessment.encounter == task.encounter]
    )
    return max(
        stay_assessments,
        key=lambda assessment: (assessment.enough_data, assessment.probability),
        default=None,
    )


@dataclass(frozen=True)
class ListFilters:
    """Query parameters of the task list. `q` is the search text, and an empty string disables a filter."""

    queue: QueueName = "open"
    pathway: Pathway | Literal[""] = ""
    team: str = ""
    facility: str = ""
    q: Annotated[str, Query(max_length=100)] = ""
    order: SortOrder = "urgency"
    page: Annotated[int, Query(ge=1, le=100_000)] = 1

    def build_query(self, request_context: RequestContext) -> TaskQuery:
        """Return the task query for these filters, limited to the user's read scope."""
        principal = request_context.principal
        scope = principal.read_scope
        if self.pathway:
            scope = scope.limit_to_pathways([self.pathway])
        return TaskQuery(
            scope=scope,
            now=request_context.now,
            user_id=principal.id,
            practitioner=principal.practitioner,
            team=self.team,
            facility=self.facility,
            search_text=self.q.strip(),
            order=self.order,
        )

    @property
    def is_filtered(self) -> bool:
        return bool(self.pathway or self.team or self.facility or self.q)

    def build_url(self, path: str, **changes: object) -> str:
        """Return `path` with these filters, overridden by `changes`, as its query. Defaults are omitted."""
        query = vars(self) | changes
        defaults = vars(ListFilters())
        return build_url(
            path, **{name: value for name, value in query.items() if value != defaults.get(name)}
        )


ListFiltersDependency = Annotated[ListFilters, Depends()]
