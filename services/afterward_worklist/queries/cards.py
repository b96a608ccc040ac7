"""Queries for the CDS cards that were sent to an EHR, and their feedback."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import Connection, func, insert, select, update

from afterward.database.repository import read_records
from afterward.database.worklist_tables import cards
from afterward.events import Pathway
from afterward.timestamps import Timestamp


class ShownCard(Struct, frozen=True, kw_only=True):
    """A row of the `cards` table. `shown` is the time at which the card was sent."""

    id: str
    shown: Timestamp
    client: str
    service: str
    practitioner: str
    patient: str
    pathway: Pathway
    facility: str | None
    task: str | None


def add_cards(connection: Connection, shown_cards: Sequence[ShownCard]) -> None:
    if shown_cards:
        connection.execute(insert(cards), [asdict(card) for card in shown_cards])


def read_card(connection: Connection, card_id: str, *, client: str, service: str) -> ShownCard | None:
    """Return the card `card_id` if `service` sent it to `client`, otherwise None."""
    query = select(cards).where(cards.c.id == card_id, cards.c.client == client, cards.c.service == service)
    return next(iter(read_records(connection, ShownCard, query)), None)


def record_card_feedback(
    connection: Connection,
    card_id: str,
    *,
    outcome: str,
    answered_at: Timestamp,
    reason: str | None,
    comment: str | None,
) -> bool:
    """Store the feedback and return True, or return False if the card has feedback at least as recent."""
    is_newer = func.coalesce(cards.c.answered, answered_at - 1) < answered_at
    statement = (
        update(cards)
        .where(cards.c.id == card_id, is_newer)
        .values(outcome=outcome, answered=answered_at, reason=reason, comment=comment)
    )
    return connection.execute(statement).rowcount > 0
