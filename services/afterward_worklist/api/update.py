"""Parsing of a FHIR Task update (PUT) into a task action."""

import re
from typing import Any, Literal

import msgspec
from msgspec import Struct

from afterward.database.task_updates import TaskUpdate
from afterward.fhir.output.alerts import USER_SYSTEM
from afterward.fhir.output.elements import Json, sanitize_text
from afterward.policy.entities import Task
from afterward_worklist.actions import TaskAction, check_note_length
from afterward_worklist.http_error import HttpError
from afterward_worklist.request_context import RequestContext

_WRITABLE_ELEMENTS = ("status", "statusReason", "businessStatus", "owner", "output", "note")
_SERVER_MANAGED_ELEMENTS = ("meta", "text", "lastModified", "executionPeriod")
_MAX_TEXT_LENGTH = 200


class _Coding(Struct):
    code: str | None = None
    display: str | None = None


class _Concept(Struct):
    text: str | None = None
    coding: list[_Coding] = []


class _Identifier(Struct):
    value: str
    system: str = USER_SYSTEM


class _Owner(Struct):
    reference: str | None = None
    identifier: _Identifier | None = None
    display: str | None = None


class _Output(Struct, rename="camel"):
    value_codeable_concept: _Concept | None = None
    value_string: str | None = None


class _Note(Struct):
    text: str
    time: str | None = None


class _SubmittedTask(Struct, rename="camel"):
    resource_type: Literal["Task"]
    id: str
    status: Literal["requested", "accepted", "in-progress", "on-hold", "completed", "rejected", "cancelled"]
    status_reason: _Concept | None = None
    business_status: _Concept | None = None
    owner: _Owner | None = None
    output: list[_Output] = []
    note: list[_Note] = []


def parse_if_match(if_match: str | None) -> int:
    """Return the version in an `If-Match` header. Raises `HttpError` (400) if it is missing or malformed."""
    match = re.fullmatch(r'(?:W/)?"?(\d{1,9})"?', (if_match or "").strip(), re.ASCII)
    if not match:
        raise HttpError(400, 'An update needs If-Match with the ETag that you read, such as W/"3".')
    return int(match[1])


def parse_task_update(
    request_context: RequestContext, task: Task, current_resource: Json, body: dict[str, Any]
) -> tuple[TaskAction, list[str]]:
    """Return the action and the new notes that `body` requests, relative to `current_resource`.

    `current_resource` is `task` as the API serves it. Raises `HttpError`: 400 for a malformed body, and 422
    for a change that cannot be stored, so that no change is silently dropped.
    """
    try:
        submitted = msgspec.convert(body, _SubmittedTask)
    except msgspec.ValidationError as error:
        raise HttpError(400, f"The body is not a valid Task update: {error}.") from None
    if submitted.id != task.id:
        raise HttpError(400, "The Task's id differs from the id in the URL.")
    read_only_changes = [
        name
        for name in body
        if name not in (*_WRITABLE_ELEMENTS, *_SERVER_MANAGED_ELEMENTS)
        and body[name] != current_resource.get(name)
    ]
    if read_only_changes:
        raise HttpError(
            422,
            f"{', '.join(read_only_changes)} cannot be changed. Only {', '.join(_WRITABLE_ELEMENTS)} can.",
        )

    change = TaskUpdate(
        status=submitted.status,
        business_status=_parse_concept_text(submitted.business_status),
        outcome=_parse_outcome(submitted),
    )
    # An open task's `statusReason` explains its inactive Flag. Unchanged, it is not the reason for closing.
    if body.get("statusReason") != current_resource.get("statusReason"):
        change["reason"] = _parse_concept_text(submitted.status_reason)
    if body.get("owner") != current_resource.get("owner"):
        change.update(_parse_owner(submitted.owner))
    if submitted.status in ("in-progress", "completed"):
        change["first_contact"] = task.first_contact or request_context.now

    existing_notes = {(note["time"], note["text"]) for note in current_resource.get("note", ())}
    notes = [note.text for note in submitted.note if (note.time, note.text) not in existing_notes]
    for note in notes:
        check_note_length(note)
    return TaskAction(f"Updated through the API: {submitted.status}", change), notes


def _parse_owner(owner: _Owner | None) -> TaskUpdate:
    """Return the update that assigns the task to `owner`, or unassigns it if `owner` is None."""
    if owner is None:
        return TaskUpdate(owner=None, owner_name=None)
    owner_id = _validate_text(
        owner.reference or (owner.identifier.value if owner.identifier else owner.display)
    )
    if not owner_id:
        raise HttpError(422, "owner needs a reference, an identifier or a display.")
    return TaskUpdate(owner=owner_id, owner_name=_validate_text(owner.display), snoozed_until=None)


def _parse_outcome(submitted: _SubmittedTask) -> str | None:
    """Return the outcome text in `submitted.output`, or None if there is no output.

    Raises `HttpError` (422) if there are several outputs or the output has no text.
    """
    if not submitted.output:
        return None
    outcome = _parse_concept_text(submitted.output[0].value_codeable_concept) or _validate_text(
        submitted.output[0].value_string
    )
    if len(submitted.output) > 1 or not outcome:
        raise HttpError(422, "output takes one outcome, as valueCodeableConcept or valueString.")
    return outcome


def _parse_concept_text(concept: _Concept | None) -> str | None:
    """Return the sanitized `text` of `concept`, or else its first coding's display or code."""
    if concept is None:
        return None
    return _validate_text(
        concept.text or next((coding.display or coding.code for coding in concept.coding), None)
    )


def _validate_text(text: str | None) -> str | None:
    """Return `text` sanitized, or None if empty. Raises `HttpError` (422) above `_MAX_TEXT_LENGTH`."""
    if text and len(text) > _MAX_TEXT_LENGTH:
        raise HttpError(
            422, f"A status, outcome or owner can have at most {_MAX_TEXT_LENGTH} characters. Use a note."
        )
    return sanitize_text(text) or None
