"""Queries for users, sessions and single-use tokens, which all replicas share."""

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import Connection, delete, insert, select, update

from afterward.database.repository import build_upsert, read_records
from afterward.database.worklist_tables import people, sessions, used_tokens
from afterward.timestamps import Timestamp


class User(Struct, frozen=True, kw_only=True):
    """A user, as the identity provider described them at their latest login."""

    subject: str
    name: str
    groups: tuple[str, ...] = ()
    practitioner: str | None = None


class Session(Struct, frozen=True, kw_only=True):
    """A login session. `digest` is the cookie's hash, `began` the login time, `active` the last activity."""

    digest: str
    subject: str | None
    began: Timestamp
    active: Timestamp


def save_user(connection: Connection, user: User, now: Timestamp) -> None:
    """Insert or update `user`, with `now` as the latest login time."""
    values = asdict(user) | {"signed_in": now}
    connection.execute(
        build_upsert(connection, people)
        .values(values)
        .on_conflict_do_update(index_elements=["subject"], set_=values)
    )


def read_user(connection: Connection, subject: str) -> User | None:
    return next(iter(read_records(connection, User, select(people).where(people.c.subject == subject))), None)


def list_recent_users(connection: Connection, since: Timestamp) -> list[User]:
    """Return the users who logged in at or after `since`, ordered by name."""
    query = select(people).where(people.c.signed_in >= since).order_by(people.c.name)
    return read_records(connection, User, query)


def create_session(connection: Connection, session: Session, *, retention_cutoff: Timestamp) -> None:
    """Insert `session`, and delete all sessions that began before `retention_cutoff`."""
    connection.execute(delete(sessions).where(sessions.c.began < retention_cutoff))
    connection.execute(insert(sessions), asdict(session))


def read_session(connection: Connection, digest: str) -> Session | None:
    query = select(sessions).where(sessions.c.digest == digest)
    return next(iter(read_records(connection, Session, query)), None)


def touch_session(connection: Connection, digest: str, now: Timestamp) -> None:
    """Set the session's last activity time to `now`."""
    connection.execute(update(sessions).where(sessions.c.digest == digest).values(active=now))


def delete_session(connection: Connection, digest: str) -> None:
    connection.execute(delete(sessions).where(sessions.c.digest == digest))


def consume_token(connection: Connection, digest: str, *, expires: Timestamp, now: Timestamp) -> bool:
    """Record the token `digest` as used until `expires`. Return False if it was already used.

    Also deletes the records that expired before `now`.
    """
    connection.execute(delete(used_tokens).where(used_tokens.c.expires < now))
    insert_statement = (
        build_upsert(connection, used_tokens).values(digest=digest, expires=expires).on_conflict_do_nothing()
    )
    return connection.scalar(insert_statement.returning(used_tokens.c.digest)) is not None
