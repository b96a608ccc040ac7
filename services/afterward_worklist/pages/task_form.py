"""The handler of the form that applies an action to a task."""

from collections.abc import Collection
from urllib.parse import parse_qsl, urlsplit

from fastapi import APIRouter
from starlette.responses import RedirectResponse, Response

from afterward.database.task_updates import TaskConflictError, lock_task
from afterward.policy.entities import Task
from afterward_worklist import actions
from afterward_worklist.actions import TaskAction
from afterward_worklist.http_error import HttpError
from afterward_worklist.pages.drafts import SAVE_DRAFT_IF_EXPIRED, parse_count, save_draft_from_form
from afterward_worklist.pages.patient import RejectedForm, render_patient_page
from afterward_worklist.pages.reassignment import list_assignees
from afterward_worklist.pages.rendering import build_url, sanitize_return_path
from afterward_worklist.request_body import FormBody
from afterward_worklist.request_context import PageContext, RequestContext

router = APIRouter(include_in_schema=False)


@router.post("/tasks/{task_id}", dependencies=[SAVE_DRAFT_IF_EXPIRED])
def submit_task_form(request_context: PageContext, task_id: str, form: FormBody) -> Response:
    """Apply the form's `action` to the task, and redirect to the page in its `back` field.

    If the action is rejected, render the patient page with the error message and the submitted note.
    """
    task = actions.get_writable_task(request_context, task_id)
    note, return_path = form.get("note", ""), sanitize_return_path(form.get("back", ""))
    try:
        actions.check_note_length(note)
        match form.get("action"):
            case "choose-recipient":
                save_draft_from_form(request_context, task.id, form)
                return RedirectResponse(f"{build_url('/patient', id=task.patient)}#hand-{task.id}", 303)
            case "note":
                _add_note(request_context, task, note)
            case "undo":
                _undo_closing(request_context, task, form, note)
            case _:
                _apply_form_action(request_context, task, form, note)
    except HttpError as error:
        rejected_form = RejectedForm(task.id, error.message, note, return_path)
        return render_patient_page(request_context, task.patient, rejected_form, error.status)
    return_url = urlsplit(return_path)
    query = dict(parse_qsl(return_url.query)) | {"done": task.id}
    return RedirectResponse(f"{build_url(return_url.path, **query)}#{task.id}", 303)


def _add_note(request_context: RequestContext, task: Task, note: str) -> None:
    """Add `note` to the task's activity. Raises `HttpError` (422) if it is empty.

    A note does not change the task, so it has no version check and is allowed on a closed task.
    """
    if not note:
        raise HttpError(422, "The note is empty.")
    with request_context.database.write() as connection:
        # The lock orders the note against a concurrent closing, which checks for unread notes.
        actions.record_activity(
            request_context, connection, lock_task(connection, task.id), actions.NOTE_SUMMARY, [note]
        )


def _parse_version(form: dict[str, str]) -> int:
    """Return the task version in `form`. Raises `HttpError` (422) if it is missing or malformed."""
    version = parse_count(form.get("version", ""))
    if version is None:
        raise HttpError(422, "The form does not say which version of the task you saw.")
    return version


def _undo_closing(request_context: RequestContext, task: Task, form: dict[str, str], note: str) -> None:
    """Reopen the closed `task`. Raises `HttpError` (409) if it can no longer be reopened."""
    try:
        actions.undo_closing(request_context, task, _parse_version(form), note)
    except TaskConflictError:
        message = (
            "This task cannot be reopened: it is over a day since it closed, or things have changed since."
        )
        raise HttpError(409, message) from None


def _apply_form_action(request_context: RequestContext, task: Task, form: dict[str, str], note: str) -> None:
    """Apply the action in `form` to `task`, together with `note`.

    Raises `HttpError` (409) on a conflict. If another user has added a note, `note` is saved as a draft. If
    the task's version has changed, the action and `note` are recorded as not applied.
    """
    version, action = _parse_version(form), _parse_action(request_context, task, form, note)
    try:
        actions.apply_action(
            request_context, task, version, action, [note], seen_count=parse_count(form.get("seen", ""))
        )
    except actions.UnreadNoteError:
        save_draft_from_form(request_context, task.id, form)
        message = (
            f"A colleague added a note while you had this task open, so “{action.summary}” was not applied. "
            "Read the note below, then choose again."
        )
        raise HttpError(409, message) from None
    except TaskConflictError as conflict:
        with request_context.database.write() as connection:
            actions.record_activity(
                request_context, connection, conflict.current, action.summary, [note], applied=False
            )
        message = (
            f"This task changed while you had it open, so “{action.summary}” was not applied. "
            "Your entry is kept in its history. Below is the task as it stands now."
        )
        raise HttpError(409, message) from None


def _parse_action(request_context: RequestContext, task: Task, form: dict[str, str], note: str) -> TaskAction:
    """Return the action that the form's `action` field (`TYPE` or `TYPE:CHOICE`) selects.

    Raises `HttpError` (422) if the action is unknown, or lacks its assignee or its required note.
    """

    # Any step's choices are accepted: a form rendered before the discharge is a conflict, not invalid input.
    def is_valid_choice(choices_by_step: Collection[Collection[str]]) -> bool:
        return any(choice in step_choices for step_choices in choices_by_step)

    action_type, _, choice = form.get("action", "").partition(":")
    match action_type:
        case "claim":
            return actions.claim_task(request_context, task)
        case "release":
            return actions.assign_to_team(task.team)
        case "hand-over":
            if assignee := list_assignees(request_context, task).get(form.get("to", "")):
                return assignee.action
            raise HttpError(422, "Choose a team, or a colleague whose roles cover this task.")
        case "attempt" if is_valid_choice(actions.ATTEMPT_RESULTS.values()):
            return actions.record_attempt(request_context, task, choice)
        case "complete" if is_valid_choice(actions.OUTCOMES.values()):
            return actions.complete_task(request_context, task, choice)
        case "decline" if is_valid_choice(actions.DECLINE_REASONS.values()):
            if choice == "Other" and not note:
                raise HttpError(422, "Write the reason in the note, then decline again.")
            return actions.decline_task(choice)
        case "snooze" if choice in actions.SNOOZE_OPTIONS:
            return actions.snooze_task(request_context, task, choice)
    raise HttpError(422, "The form names no action that is offered.")
