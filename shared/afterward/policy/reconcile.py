"""Reconciliation of the stored records with a patient's newest risk event."""

from collections.abc import Iterable, Iterator
from operator import attrgetter

from msgspec.structs import replace

from afterward.events import RiskEvent, Snapshot
from afterward.policy.assessments import reconcile_assessments
from afterward.policy.conversation import reconcile_conversation_tasks
from afterward.policy.entities import Assessment, RecordSet, Task
from afterward.policy.record_assignment import assign_records
from afterward.policy.tasks import CloseReason, PathwayContext, close_task
from afterward.policy.thresholds import Thresholds
from afterward.policy.transition import reconcile_transition_tasks
from afterward.site_config.schema import Site
from afterward.timestamps import Timestamp

_RECONCILERS = frozendict(transition=reconcile_transition_tasks, conversation=reconcile_conversation_tasks)

_get_published_fields = attrgetter(
    "patient", "status", "as_of", "horizon_end", "model", "probability", "threshold", "usual_rate",
    "enough_data", "validated_here", "reasons", "missing", "notes", "earlier", "simulated",
)  # fmt: skip


def reconcile_event(
    event: RiskEvent, existing: RecordSet, site: Site, thresholds: Thresholds, now: Timestamp
) -> RecordSet:
    """Return the patient records, assessments and tasks that `event` creates or changes.

    `existing` must include all records of the snapshot's patients and encounters. Whether a task is open
    depends on the snapshot and on user actions, never on earlier snapshots, so events may be repeated,
    skipped or reordered.
    """
    snapshot = event.snapshot
    now = max(now, snapshot.now)
    assignment = assign_records(snapshot, existing)
    if assignment is None:
        return RecordSet()
    owned, released, contested_encounters = assignment
    assessments = reconcile_assessments(event, owned.assessments, contested_encounters, site, thresholds, now)
    tasks = _reconcile_tasks(
        snapshot, assessments, owned.tasks, {task.id for task in existing.tasks}, site, now
    )
    return RecordSet(
        owned.patients + released.patients,
        list(_iter_changed_assessments(assessments + released.assessments, existing.assessments, now)),
        list(_iter_changed_tasks(tasks + released.tasks, existing.tasks, now)),
    )


def _reconcile_tasks(
    snapshot: Snapshot,
    assessments: list[Assessment],
    tasks: list[Task],
    used_ids: set[str],
    site: Site,
    now: Timestamp,
) -> list[Task]:
    """Return all of the patient's tasks after applying each pathway's rules. A death closes every open task.

    `used_ids` are the task ids that a new task must not take.
    """
    if snapshot.dead:
        return [close_task(task, CloseReason.DIED, now) if task.is_open else task for task in tasks]
    current = [assessment for assessment in assessments if assessment.is_current(now)]
    high_risk_pathways = {assessment.pathway for assessment in current if assessment.is_above_threshold}
    open_task_pathways = {task.pathway for task in tasks if task.is_open}
    tasks_by_id = {task.id: task for task in tasks}
    for pathway in high_risk_pathways | open_task_pathways:
        context = PathwayContext(
            snapshot,
            [assessment for assessment in current if assessment.pathway == pathway],
            [task for task in tasks if task.pathway == pathway],
            used_ids,
            site,
            now,
        )
        tasks_by_id.update((task.id, task) for task in _RECONCILERS[pathway](context))
    return [_apply_identity(task, snapshot) for task in tasks_by_id.values()]


def _apply_identity(task: Task, snapshot: Snapshot) -> Task:
    """Copy the patient's name, record number and phone from `snapshot` to `task`, if it is open or has no
    name.
    """
    identity = snapshot.identity
    if identity is None or not (task.is_open or task.name is None):
        return task
    return replace(
        task,
        name=identity.name,
        record_number=identity.record_number,
        phone=identity.phone,
        simulated=snapshot.simulated,
    )


def _iter_changed_assessments(
    reconciled: Iterable[Assessment], existing: Iterable[Assessment], now: Timestamp
) -> Iterator[Assessment]:
    """Yield the members of `reconciled` that are new or differ from `existing`.

    The version is incremented only if a field of the FHIR RiskAssessment changed.
    """
    existing_by_id = {record.id: record for record in existing}
    for assessment in reconciled:
        previous = existing_by_id.get(assessment.id)
        if previous is assessment or previous == assessment:
            continue
        if previous and _get_published_fields(previous) != _get_published_fields(assessment):
            assessment = replace(
                assessment, version=previous.version + 1, modified=max(now, previous.modified)
            )
        yield assessment


def _iter_changed_tasks(
    reconciled: Iterable[Task], existing: Iterable[Task], now: Timestamp
) -> Iterator[Task]:
    """Yield the members of `reconciled` that are new or differ from `existing`, the latter with a new
    version.
    """
    existing_by_id = {task.id: task for task in existing}
    for task in reconciled:
        previous = existing_by_id.get(task.id)
        if previous is None:
            yield task
        elif previous is not task and previous != task:
            yield replace(task, version=previous.version + 1, modified=max(now, previous.modified))
