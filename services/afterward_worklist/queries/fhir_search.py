"""Task and assessment queries for FHIR search."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, func, select

from afterward.database.access_scope import AccessScope
from afterward.database.repository import read_records
from afterward.policy.entities import Assessment, Task


class ResourceSearch(NamedTuple):
    """A search for the rows of `table` that are in `scope` and satisfy all `conditions`."""

    table: Table
    scope: AccessScope
    conditions: Sequence[ColumnElement[bool]]

    def count_matches(self, connection: Connection) -> int:
        query = select(func.count()).select_from(self.table)
        return connection.execute(
            query.where(self.scope.build_filter(self.table), *self.conditions)
        ).scalar_one()

    def fetch_page(
        self, connection: Connection, record_type: type[Task | Assessment], *, after_id: str, limit: int
    ) -> list[Task | Assessment]:
        """Return up to `limit` matching records whose ids are greater than `after_id`, in id order.

        With keyset pagination, changes between pages cannot skip or repeat a record.
        """
        id_column = self.table.c.id
        query = select(self.table).where(
            self.scope.build_filter(self.table), id_column > after_id, *self.conditions
        )
        return read_records(connection, record_type, query.order_by(id_column).limit(limit))
