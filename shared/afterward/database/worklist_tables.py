"""The worklist's own tables. `activity`, `drafts`, `audit` and `cards` name patients; the others do not."""

from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Index, Integer, Table, Text

from afterward.database.tables import metadata

_SERIAL = BigInteger().with_variant(Integer, "sqlite")

activity = Table(
    "activity",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    Column("task", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("actor_name", Text, nullable=False),
    Column("summary", Text, nullable=False),
    Column("note", Text),
    Column("applied", Boolean, nullable=False),
    Column("undo", JSON),
    Index("activity_by_task", "task"),
)

drafts = Table(
    "drafts",
    metadata,
    Column("task", Text, primary_key=True),
    Column("actor", Text, primary_key=True),
    Column("note", Text, nullable=False),
    Column("at", Double, nullable=False),
    Index("drafts_by_actor", "actor"),
)

audit = Table(
    "audit",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    Column("at", Double, nullable=False),
    Column("actor", Text, nullable=False),
    Column("actor_name", Text, nullable=False),
    Column("address", Text),
    Column("action", Text, nullable=False),
    Column("detail", Text),
    Column("patient", Text),
    Column("pathway", Text),
    Column("facility", Text),
    Column("record", Text),
    Index("audit_by_actor", "actor", "at"),
    Index("audit_by_patient", "patient"),
    Index("audit_by_time", "at"),
)

people = Table(
    "people",
    metadata,
    Column("subject", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("groups", JSON, nullable=False),
    Column("practitioner", Text),
    Column("signed_in", Double, nullable=False),
)

sessions = Table(
    "sessions",
    metadata,
    # A digest of the cookie, so that a copy of the database cannot be used to log in.
    Column("digest", Text, primary_key=True),
    # Null for the local token.
    Column("subject", Text),
    Column("began", Double, nullable=False),
    Column("active", Double, nullable=False),
)

used_tokens = Table(
    "used_tokens",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("expires", Double, nullable=False),
    Index("used_tokens_by_expiry", "expires"),
)

cards = Table(
    "cards",
    metadata,
    Column("id", Text, primary_key=True),
    Column("shown", Double, nullable=False),
    Column("client", Text, nullable=False),
    Column("service", Text, nullable=False),
    Column("practitioner", Text, nullable=False),
    Column("patient", Text, nullable=False),
    Column("pathway", Text, nullable=False),
    Column("facility", Text),
    Column("task", Text),
    Column("outcome", Text),
    Column("answered", Double),
    Column("reason", Text),
    Column("comment", Text),
    Index("cards_by_patient", "patient"),
    Index("cards_by_time", "pathway", "shown"),
)
