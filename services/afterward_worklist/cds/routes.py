"""CDS Hooks routes: discovery, the `patient-view` and `encounter-discharge` services, and feedback."""

from dataclasses import replace

from fastapi import APIRouter
from sqlalchemy import Connection

from afterward.database.activity import Activity, add_activity
from afterward.fhir.output.elements import Json
from afterward.policy.entities import Task
from afterward_worklist.cds.authorization import CardAudience
from afterward_worklist.cds.cards import OVERRIDE_REASONS, build_discharge_card, build_task_card
from afterward_worklist.cds.discharge import DischargeEstimate, estimate_at_discharge
from afterward_worklist.cds.requests import (
    CardFeedback,
    FeedbackRequest,
    HookRequest,
    parse_hook_body,
    resolve_patient_id,
)
from afterward_worklist.http_error import HttpError
from afterward_worklist.pages.task_rows import load_task_rows
from afterward_worklist.queries.cards import ShownCard, add_cards, read_card, record_card_feedback
from afterward_worklist.queries.patients import list_patient_tasks
from afterward_worklist.request_body import HookBody, describe_request_body
from afterward_worklist.request_context import HookContext, RequestContext

router = APIRouter(
    prefix="/cds-services",
    tags=["CDS Hooks 2.0"],
    responses={"4XX": {"description": "The cause, as `error`"}},
)

_SERVICES = {
    "patient-view": ("Open follow-up", "Shows the patient's open tasks, with the risk and its reasons."),
    "encounter-discharge": ("Readmission risk", "Scores the stay as if the patient were discharged now."),
}
"""Title and description by service id, which is also the name of the service's hook."""


@router.get("", name="discovery", summary="Discovery")
def list_services() -> Json:
    """Return the CDS services and their prefetch templates."""
    prefetch = {"patient": "Patient/{{context.patientId}}"}
    return {
        "services": [
            {"id": hook, "hook": hook, "title": title, "description": description, "prefetch": prefetch}
            for hook, (title, description) in _SERVICES.items()
        ]
    }


@router.post(
    "/{service}",
    summary="Request cards",
    openapi_extra=describe_request_body("application/json", "A hook call"),
)
def call_service(request_context: HookContext, service: str, body: HookBody) -> Json:
    """Return the cards that the hook's user may view, and record them for feedback and auditing."""
    _check_service_exists(service)
    hook_request = parse_hook_body(HookRequest, body)
    if hook_request.hook != service:
        raise HttpError(400, f"This service handles only the hook {service}.")
    if service == "encounter-discharge" and not hook_request.context.encounter_id:
        raise HttpError(400, "encounter-discharge needs context.encounterId.")
    user = hook_request.context.user
    cards = _build_cards(request_context, hook_request, CardAudience.from_request(request_context, user))
    shown_cards = [
        ShownCard(
            id=card["uuid"],
            shown=request_context.now,
            client=request_context.principal.id,
            service=service,
            practitioner=user,
            patient=record.patient,
            pathway=record.pathway,
            facility=record.facility,
            task=record.id if isinstance(record, Task) else None,
        )
        for record, card in cards
    ]
    if cards:
        with request_context.database.write() as connection:
            add_cards(connection, shown_cards)
            _add_ehr_user(request_context, user).audit_in_transaction(
                connection, "shown a card", (record for record, _ in cards), service
            )
    return {"cards": [card for _, card in cards]}


@router.post(
    "/{service}/feedback",
    name="take_feedback",
    summary="Send feedback on cards",
    openapi_extra=describe_request_body("application/json", "A `feedback` array"),
)
def submit_feedback(request_context: HookContext, service: str, body: HookBody) -> Json:
    """Record feedback on cards. Unknown card ids return 400, but the other feedback is still recorded."""
    _check_service_exists(service)
    feedback_items = parse_hook_body(FeedbackRequest, body).feedback
    unknown_card_ids = []
    with request_context.database.write() as connection:
        for feedback in feedback_items:
            if card := read_card(
                connection, feedback.card, client=request_context.principal.id, service=service
            ):
                _record_feedback(
                    _add_ehr_user(request_context, card.practitioner), connection, card, feedback
                )
            else:
                unknown_card_ids.append(feedback.card)
    if unknown_card_ids:
        raise HttpError(
            400, f"Unknown card ids: {', '.join(unknown_card_ids)}. Any other feedback was recorded."
        )
    return {}


def _check_service_exists(service: str) -> None:
    """Raise `HttpError` (404) if `service` is not a known service id."""
    if service not in _SERVICES:
        raise HttpError(404, f"There is no such service. Use {' or '.join(_SERVICES)}.")


def _add_ehr_user(request_context: RequestContext, user: str) -> RequestContext:
    """Return a copy of `request_context` whose principal's name includes the EHR `user`, for auditing."""
    return replace(
        request_context,
        principal=replace(request_context.principal, name=f"{user} through {request_context.principal.name}"),
    )


def _build_cards(
    request_context: RequestContext, hook_request: HookRequest, audience: CardAudience
) -> list[tuple[Task | DischargeEstimate, Json]]:
    """Return the cards that `audience` may view, each paired with the task or estimate that it describes."""
    patient = resolve_patient_id(request_context, hook_request)
    if patient is None:
        return []
    if hook_request.hook == "encounter-discharge":
        if not audience.transition_scopes or request_context.site.pathways.transition.paused:
            return []
        estimate = estimate_at_discharge(request_context, patient, str(hook_request.context.encounter_id))
        if estimate and any(scope.contains_record(estimate) for scope in audience.transition_scopes):
            return [(estimate, build_discharge_card(estimate))]
        return []
    with request_context.database.read() as connection:
        flagged_tasks = [
            task
            for task in list_patient_tasks(connection, request_context.principal.read_scope, patient)
            if task.flag_ended is None
        ]
        visible_tasks = list(filter(audience.can_view, flagged_tasks))
        pathway_facilities = {(task.pathway, task.facility) for task in visible_tasks}
        rows = load_task_rows(
            connection,
            visible_tasks,
            lambda assessment: (assessment.pathway, assessment.facility) in pathway_facilities,
        )
    return [(row.task, build_task_card(request_context, row)) for row in rows]


def _record_feedback(
    request_context: RequestContext, connection: Connection, card: ShownCard, feedback: CardFeedback
) -> None:
    """Store `feedback` on `card`, audit it and add it to the task's activity, unless it is outdated.

    The task stays open, because dismissing a card does not complete it.
    """
    override = feedback.override_reason
    reason = OVERRIDE_REASONS.get(override.reason.code, "Other") if override and override.reason else None
    comment = override.user_comment if override else None
    answered_at = feedback.outcome_timestamp.timestamp()
    if not record_card_feedback(
        connection, card.id, outcome=feedback.outcome, answered_at=answered_at, reason=reason, comment=comment
    ):
        return
    summary = ": ".join(filter(None, [f"Card {feedback.outcome}", reason]))
    request_context.audit_in_transaction(connection, "answered a card", [card], summary)
    if card.task:
        entry = Activity(
            task=card.task,
            at=request_context.now,
            actor_name=card.practitioner,
            summary=summary,
            note=comment,
        )
        add_activity(connection, entry)
