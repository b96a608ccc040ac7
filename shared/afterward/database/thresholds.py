"""Each week's capacity thresholds, stored once so that alerting, cards and pages use the same value."""

from collections.abc import Iterable
from functools import partial

from sqlalchemy import Connection, delete, select

from afterward.database.repository import build_upsert, load_past_risks
from afterward.database.tables import weekly_thresholds
from afterward.events import Pathway
from afterward.ids import derive_id
from afterward.policy.entities import Assessment
from afterward.policy.thresholds import TRAILING_WEEKS, WEEK, Thresholds
from afterward.site_config.schema import Site
from afterward.timestamps import Timestamp


def load_thresholds(connection: Connection, site: Site) -> Thresholds:
    """Return a `Thresholds` that reads through `connection`, and is valid while that is open.

    A week that is not stored is computed from the stored assessments.
    """
    return Thresholds(site, partial(load_past_risks, connection), partial(_read_week, connection, site))


def save_thresholds(connection: Connection, thresholds: Thresholds, changed: Iterable[Assessment]) -> None:
    """Store the weeks that `thresholds` computed, or delete those that a backfill in `changed` outdates."""
    if not thresholds.needs_past_risks:
        return
    columns = weekly_thresholds.c
    backfill_times = [
        assessment.as_of
        for assessment in changed
        if assessment.history and not (assessment.matured or assessment.silent)
    ]
    if backfill_times:
        outdated = (columns.week > min(backfill_times)) & (
            columns.week <= max(backfill_times) + TRAILING_WEEKS * WEEK
        )
        connection.execute(delete(weekly_thresholds).where(outdated))
    elif thresholds.computed_weeks:
        rows = [
            _build_key(thresholds.site, pathway, week) | {"by_team": by_team}
            for (pathway, week), by_team in sorted(thresholds.computed_weeks.items())
        ]
        connection.execute(build_upsert(connection, weekly_thresholds).on_conflict_do_nothing(), rows)


def _read_week(
    connection: Connection, site: Site, pathway: Pathway, week: Timestamp
) -> dict[str, float] | None:
    """Return the stored thresholds by team for the week that starts at `week`, or None if there are none."""
    query = select(weekly_thresholds.c.by_team).filter_by(**_build_key(site, pathway, week))
    by_team: dict[str, float] | None = connection.scalar(query)
    return by_team


def _build_key(site: Site, pathway: Pathway, week: Timestamp) -> dict[str, object]:
    """Return the primary key in `weekly_thresholds` for `pathway`, `week` and the site's current settings.

    The digest is stored. A change to its input makes every week's thresholds be computed again.
    """
    settings = site.pathways.get_settings(pathway)
    teams = settings.model_dump_json(include={"weekly_capacity", "teams"})
    digest = derive_id("settings", repr(settings.break_even), teams)
    return {"pathway": pathway, "week": week, "settings_digest": digest}
