"""Imports the changes that staff made to a Task on the hospital's FHIR server."""

from typing import Any

from msgspec.structs import replace
from sqlalchemy import Connection

from afterward.database.activity import REOPENED_SUMMARY, load_task_activity
from afterward.database.connection import Database
from afterward.database.outbox import OutboxEntry, enqueue
from afterward.database.repository import has_open_task, save_records
from afterward.database.task_updates import TaskUpdate, apply_task_update, lock_task
from afterward.fhir.output.alerts import USER_SYSTEM
from afterward.fhir.output.elements import AFTERWARD_SYSTEM_PREFIX, Json, sanitize_text
from afterward.policy.entities import OPEN_STATUSES, RecordSet, Task, TaskStatus
from afterward.policy.tasks import CloseReason
from afterward.site_config.schema import Site
from afterward.timestamps import Timestamp
from afterward_alerting.writeback.fhir_repository import RemoteResource

SERVER_STAFF_ACTOR = "hospital-server"
"""The actor for a change made on the server, since a Task does not name its editor. The value is stored."""

_CLOSED_STATUS_BY_REMOTE_STATUS: dict[str, TaskStatus] = {
    "completed": "completed",
    "rejected": "rejected",
    "cancelled": "cancelled",
    "failed": "failed",
    "entered-in-error": "cancelled",
}
_MAX_TEXT_LENGTH = 1000
_RULE_REASONS = {reason.value for reason in CloseReason}
_RESCORING_REASONS = (CloseReason.NOT_AT_RISK, CloseReason.TWO_LOW)


def get_remote_closed_status(remote_task: RemoteResource) -> TaskStatus | None:
    """Return the status with which staff closed or deleted the server's Task, or None if they did not.

    A closing by one of Afterward's rules does not count, even if a restored database no longer records it.
    """
    resource = remote_task.resource or {}
    has_rule_reason = (
        _get_concept_text(resource.get("statusReason")) in _RULE_REASONS and "executionPeriod" in resource
    )
    if has_rule_reason and resource.get("status") in ("cancelled", "failed"):
        return None
    return (
        "cancelled"
        if remote_task.deleted
        else _CLOSED_STATUS_BY_REMOTE_STATUS.get(resource.get("status", ""))
    )


def is_own_closing(
    connection: Connection, task: Task, entry: OutboxEntry, remote_task: RemoteResource
) -> bool:
    """Return whether the server's Task is closed only by Afterward's last write, and a user has since
    reopened it.
    """
    if (
        task.closed_by == SERVER_STAFF_ACTOR
        or remote_task.deleted
        or remote_task.version_token != entry.receipt
        or not get_remote_closed_status(remote_task)
    ):
        return False
    return any(
        activity.summary == REOPENED_SUMMARY
        for activity in load_task_activity(connection, [task.id])[task.id]
    )


def apply_remote_changes(
    database: Database, site: Site, entry: OutboxEntry, remote_task: RemoteResource, now: Timestamp
) -> None:
    """Apply to the stored task the changes that staff made to `remote_task`, the server's version of it."""
    resource, closed_status = remote_task.resource or {}, get_remote_closed_status(remote_task)
    if not closed_status and (not resource or remote_task.version_token == entry.receipt):
        return
    with database.write() as connection:
        task = lock_task(connection, entry.id)
        if task.closed_by or is_own_closing(connection, task, entry, remote_task):
            return
        if closed_status:
            change = _build_closing_update(closed_status, remote_task)
        elif _has_local_changes(task, resource, entry):
            return
        else:
            change = _build_progress_update(task, resource)

        if task.is_open:
            if any(getattr(task, name) != value for name, value in change.items()):
                apply_task_update(
                    connection, site, task.id, version=task.version, by=SERVER_STAFF_ACTOR, now=now, **change
                )
            return
        # A rule closed the task before the staff's change was read. The staff's change takes precedence.
        task = replace(task, **change, version=task.version + 1, modified=max(now, task.modified))
        if closed_status:
            task = replace(task, closed_by=SERVER_STAFF_ACTOR)
        elif (
            task.is_open
            and task.has_user_activity
            and task.reason in _RESCORING_REASONS
            and not has_open_task(connection, task.patient, task.pathway)
        ):
            task = replace(task, closed=None)
        else:
            return
        save_records(connection, RecordSet(tasks=[task]))
        enqueue(connection, site, [task], now)


def _has_local_changes(task: Task, resource: Json, entry: OutboxEntry) -> bool:
    """Return whether the task has unsent local changes by a user, which take precedence over the server's."""
    has_worklist_owner = resource.get("owner", {}).get("identifier", {}).get("system") == USER_SYSTEM
    return ((task.is_open and task.has_user_activity) or has_worklist_owner) and task.version > (
        entry.sent_version or 0
    )


def _build_closing_update(status: TaskStatus, remote_task: RemoteResource) -> TaskUpdate:
    """Return the update that closes a task with `status` and the staff's reason, or a default reason."""
    reason = _get_concept_text((remote_task.resource or {}).get("statusReason"))
    if reason is None or reason in _RULE_REASONS:
        reason = f"{'Deleted' if remote_task.deleted else 'Closed'} in the hospital's own system."
    return TaskUpdate(status=status, reason=reason)


def _build_progress_update(task: Task, resource: Json) -> TaskUpdate:
    """Return the update that copies the business status, open status and owner of `resource` to `task`.

    An owner that Afterward itself wrote is not copied.
    """
    change = TaskUpdate(business_status=_get_concept_text(resource.get("businessStatus")))
    if resource.get("status") in OPEN_STATUSES:
        change["status"] = resource["status"]
    owner = resource.get("owner", {})
    identifier = owner.get("identifier", {})
    owner_id = owner.get("reference") or identifier.get("value") or owner.get("display")
    is_written_by_afterward = str(identifier.get("system")).startswith(AFTERWARD_SYSTEM_PREFIX) or (
        not task.owner
        and task.pathway == "conversation"
        and owner_id in (task.clinician, task.clinician_name)
    )
    if not is_written_by_afterward and owner_id != task.owner:
        change |= {"owner": _sanitize_value(owner_id), "owner_name": _sanitize_value(owner.get("display"))}
    return change


def _get_concept_text(concept: Json | None) -> str | None:
    """Return the text of a CodeableConcept, or else the display or code of its first coding."""
    concept = concept or {}
    coding = (concept.get("coding") or [{}])[0]
    return _sanitize_value(concept.get("text") or coding.get("display") or coding.get("code"))


def _sanitize_value(value: Any) -> str | None:
    """Return `value` truncated and sanitized for storage, or None if it is empty or not a string."""
    if not isinstance(value, str):
        return None
    return sanitize_text(value[:_MAX_TEXT_LENGTH]) or None
