"""Jinja template rendering, with autoescaping, and URL helpers."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse

from afterward.database.lost_work import LOST_WORK
from afterward.events import PHONE_SEPARATOR
from afterward.policy import formatting as policy_formatting
from afterward_worklist import actions, formatting
from afterward_worklist.pages.navigation import list_navigation_links
from afterward_worklist.request_context import RequestContext


def build_url(path: str, **query: object) -> str:
    """Return `path` with a query string of the truthy values in `query`."""
    parameters = {name: value for name, value in query.items() if value}
    return f"{path}?{urlencode(parameters)}" if parameters else path


def sanitize_return_path(path: str) -> str:
    """Return `path` if it is a local absolute path, otherwise "/", which prevents open redirects."""
    return path if re.fullmatch(r"/(?![/\\])[!-~]{0,2000}", path) else "/"


def _to_dialable_number(phone: str) -> str:
    """Return the digits and plus signs of `phone` for a `tel:` link.

    Everything from the first extension marker or remark is dropped, since its digits would change the number.
    """
    return re.sub(r"[^+\d]", "", re.split(r"[^\d\s().+-]", phone)[0])


templates = Environment(
    loader=FileSystemLoader(Path(__file__).parents[1] / "templates"),
    autoescape=True,
    auto_reload=False,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.globals.update(
    LOST_WORK=LOST_WORK,
    PHONE_SEPARATOR=PHONE_SEPARATOR,
    formatting=formatting,
    policy_formatting=policy_formatting,
    actions=actions,
    build_url=build_url,
)
templates.filters["to_dialable_number"] = _to_dialable_number


def render_template(
    request_context: RequestContext, template: str, status: int = 200, **values: Any
) -> HTMLResponse:
    """Render `template` with `values` and the variables that every authenticated page uses."""
    page = templates.get_template(template).render(
        principal=request_context.principal,
        navigation_links=list_navigation_links(request_context.principal),
        current_path=request_context.request.url.path,
        site=request_context.site,
        zone=request_context.site.zone,
        now=request_context.now,
        stall_time=request_context.stall_time,
        **values,
    )
    return HTMLResponse(page, status)


def render_notice(
    request: Request, status: int, title: str, message: str, *, login_path: str | None = None
) -> HTMLResponse:
    """Render a page with only `title` and `message`, and a login link if `login_path` is set."""
    values = {"title": title, "message": message, "login_path": login_path}
    if request_context := getattr(request.state, "request_context", None):
        return render_template(request_context, "notice.html", status, **values)
    return HTMLResponse(templates.get_template("notice.html").render(principal=None, **values), status)
