"""CDS Hooks request bodies, and resolution of the EHR's patient id."""

from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from afterward.database.repository import find_patient
from afterward_worklist.actions import MAX_NOTE_LENGTH
from afterward_worklist.http_error import HttpError
from afterward_worklist.queries.patients import find_patients_by_record_number, select_by_record_number
from afterward_worklist.request_context import RequestContext

_ShortString = Annotated[str, Meta(min_length=1, max_length=500)]


class HookRequestContext(Struct, rename="camel"):
    user_id: _ShortString
    patient_id: _ShortString
    encounter_id: _ShortString | None = None

    @property
    def user(self) -> str:
        """The user as a relative reference (`Type/id`), even if `userId` is an absolute URL."""
        return "/".join(self.user_id.split("/")[-2:])


class _Identifier(Struct):
    system: str | None = None
    value: str | None = None


class _Patient(Struct):
    """The prefetched Patient. An OperationOutcome sent instead also decodes, with no identifiers."""

    identifier: list[_Identifier] = []


class _Prefetch(Struct):
    patient: _Patient | None = None


class HookRequest(Struct, rename="camel"):
    hook: str
    hook_instance: str
    context: HookRequestContext
    prefetch: _Prefetch | None = None


class _Coding(Struct):
    code: _ShortString


class OverrideReason(Struct, rename="camel"):
    reason: _Coding | None = None
    user_comment: Annotated[str, Meta(max_length=MAX_NOTE_LENGTH)] | None = None


class CardFeedback(Struct, rename="camel"):
    card: str
    outcome: Literal["accepted", "overridden"]
    outcome_timestamp: Annotated[datetime, Meta(tz=True)]
    override_reason: OverrideReason | None = None


class FeedbackRequest(Struct):
    feedback: Annotated[list[CardFeedback], Meta(max_length=1000)]


def parse_hook_body[S: Struct](struct_type: type[S], body: dict[str, Any]) -> S:
    """Convert `body` to `struct_type`. Raises `HttpError` (400) if it does not match the schema."""
    try:
        return msgspec.convert(body, struct_type)
    except msgspec.ValidationError as error:
        raise HttpError(400, f"The body is not a valid CDS Hooks 2.0 request: {error}.") from None


def resolve_patient_id(request_context: RequestContext, hook_request: HookRequest) -> str | None:
    """Return the stored id of the request's patient, or None if the match is ambiguous or conflicting.

    The EHR's ids may differ from the feed's, so a prefetched record number takes precedence. Without
    one, a `patientId` of the form `SYSTEM|NUMBER` is a record number. A bare number never is, since an
    EHR's id can equal another patient's record number.
    """
    prefetch = hook_request.prefetch
    prefetched_identifiers = prefetch.patient.identifier if prefetch and prefetch.patient else []
    identifiers = {
        (identifier.system, identifier.value)
        for identifier in prefetched_identifiers
        if identifier.system and identifier.value
    }
    requested_id = hook_request.context.patient_id.removeprefix("Patient/")
    with request_context.database.read() as connection:
        matching_ids = find_patients_by_record_number(connection, identifiers)
        patient_record = find_patient(connection, requested_id)
        if "|" in requested_id and not (patient_record or identifiers):
            matching_ids = set(connection.scalars(select_by_record_number(requested_id)))
    survivor_id = patient_record.survivor if patient_record else requested_id
    if survivor_id in matching_ids:
        return survivor_id
    if matching_ids:
        return matching_ids.pop() if len(matching_ids) == 1 else None
    # The same id with a different record number in the same system is a different person.
    if patient_record and patient_record.record_system in {system for system, _ in identifiers}:
        return None
    return survivor_id
