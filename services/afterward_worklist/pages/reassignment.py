"""The teams and users to which a task can be reassigned."""

import time
from typing import NamedTuple

from afterward.policy.entities import Task
from afterward.timestamps import DAY
from afterward_worklist.actions import TaskAction, assign_to_team, assign_to_user
from afterward_worklist.auth.principal import create_user_principal
from afterward_worklist.queries.sessions import list_recent_users
from afterward_worklist.request_context import RequestContext

_RECENT_LOGIN_DAYS = 30


class Assignee(NamedTuple):
    """An option of the reassignment menu: its option group, its label and the action that it applies."""

    group: str
    name: str
    action: TaskAction


def list_assignees(request_context: RequestContext, task: Task) -> dict[str, Assignee]:
    """Return the possible assignees of `task`, keyed by form value (`team:NAME` or `person:SUBJECT`).

    They are the pathway's teams, and the users other than the owner who logged in within `_RECENT_LOGIN_DAYS`
    and have write access to `task`.
    """
    settings = request_context.site.pathways.get_settings(task.pathway)
    teams = [*(team.name for team in settings.teams), settings.default_team]
    assignees = {f"team:{team}": Assignee("Teams", team, assign_to_team(team)) for team in teams}
    with request_context.database.read() as connection:
        users = list_recent_users(connection, time.time() - _RECENT_LOGIN_DAYS * DAY)
    for user in users:
        principal = create_user_principal(user, request_context.site.access)
        if user.subject != task.owner and principal.write_scope.contains_record(task):
            action = assign_to_user(task, user.subject, user.name)
            assignees[f"person:{user.subject}"] = Assignee("Colleagues", user.name, action)
    return assignees
