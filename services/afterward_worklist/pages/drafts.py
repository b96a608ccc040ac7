"""Autosave of note drafts, so that navigation or a session timeout does not lose a typed note."""

from contextlib import suppress

from fastapi import APIRouter, Depends, Request
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from afterward.database.activity import load_task_activity
from afterward.database.task_updates import lock_task
from afterward_worklist import actions
from afterward_worklist.http_error import HttpError
from afterward_worklist.queries.drafts import save_draft
from afterward_worklist.request_body import FormBody, read_form
from afterward_worklist.request_context import PageContext, RequestContext, get_authenticator

router = APIRouter(include_in_schema=False)


def parse_count(text: str) -> int | None:
    """Return `text` as a non-negative integer, or None unless it is 1 to 9 ASCII digits."""
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else None


def save_draft_from_form(request_context: RequestContext, task_id: str, form: dict[str, str]) -> None:
    """Save the `note` field of `form` as the user's draft for the task. An empty note deletes the draft.

    Does nothing if the user has saved a note that starts with the same text since the form was rendered.
    Raises `HttpError` if the task is not writable or the note is too long.
    """
    task = actions.get_writable_task(request_context, task_id)
    note = form.get("note", "")
    actions.check_note_length(note)
    principal = request_context.principal
    seen_count = parse_count(form.get("seen", "")) or 0
    with request_context.database.write() as connection:
        lock_task(connection, task.id)
        # An autosave can arrive after the form that saved the same note.
        newer_entries = load_task_activity(connection, [task.id])[task.id][seen_count:]
        saved_notes = (
            entry.note for entry in newer_entries if entry.note and entry.actor_name == principal.name
        )
        if not (note and any(saved_note.startswith(note) for saved_note in saved_notes)):
            save_draft(connection, task.id, principal.id, note, request_context.now)


async def _save_draft_if_session_expired(request: Request, task_id: str) -> None:
    """If the request's session has expired, save its note as a draft and raise `HttpError` (401).

    An expired session may write only its own user's draft, and the response discloses no task data.
    """
    sessions = get_authenticator(request).sessions
    principal = await run_in_threadpool(sessions.get_expired_principal, sessions.cookie.read(request))
    if principal is None:
        return
    request_context = RequestContext(request, principal)
    message = "Your sign-in has ended, so nothing was recorded."
    with suppress(HttpError):
        form = await read_form(request_context)
        await run_in_threadpool(save_draft_from_form, request_context, task_id, form)
        if form.get("note"):
            message += " Your note is kept: sign in again to finish it."
    raise HttpError(401, message)


SAVE_DRAFT_IF_EXPIRED = Depends(_save_draft_if_session_expired)


@router.post("/tasks/{task_id}/draft", dependencies=[SAVE_DRAFT_IF_EXPIRED])
def post_draft(request_context: PageContext, task_id: str, form: FormBody) -> Response:
    """Save the posted note as the user's draft for the task."""
    save_draft_from_form(request_context, task_id, form)
    return Response(status_code=204)
