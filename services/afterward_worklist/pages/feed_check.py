"""The feed check page: unmapped codes and dropped input. It shows only counts and codes, never a patient."""

from fastapi import APIRouter
from starlette.responses import Response

from afterward.errors import TransientError
from afterward_worklist.pages.navigation import require_scope
from afterward_worklist.pages.rendering import render_template
from afterward_worklist.request_context import PageContext

router = APIRouter(include_in_schema=False)


@router.get("/check")
def show_feed_check_page(request_context: PageContext) -> Response:
    """Render the report of `afterward check`, or a notice if the state store is unavailable."""
    scope = require_scope(request_context.principal.feed_scope)
    try:
        report = request_context.dependencies.load_live_report()
    except TransientError:
        report = None
    request_context.audit("viewed the feed check")
    return render_template(request_context, "feed_check.html", report=report, pathways=scope.pathways)
