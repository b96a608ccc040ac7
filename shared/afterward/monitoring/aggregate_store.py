"""Storage of the monthly histograms. They identify no patient, and can be recomputed from the assessments."""

from collections.abc import Iterator, Mapping
from datetime import date
from typing import NamedTuple

from sqlalchemy import (
    Column,
    Connection,
    Date,
    Double,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    delete,
    insert,
    select,
)

from afterward.database.access_scope import AccessScope
from afterward.database.connection import lock_patients
from afterward.database.tables import metadata
from afterward.monitoring.histograms import LAYOUT, HistogramKey, RiskHistogram
from afterward.programs import PROGRAMS
from afterward.timestamps import Timestamp

summed_months = Table(
    "summed_months",
    metadata,
    Column("month", Date, primary_key=True),
    Column("layout", Text, nullable=False),
    Column("assessments", Integer, nullable=False),
    Column("summed", Double, nullable=False),
)

month_cells = Table(
    "month_cells",
    metadata,
    Column("month", Date, nullable=False),
    Column("pathway", Text, nullable=False),
    Column("program", Text, nullable=False),
    Column("facility", Text),
    Column("role", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("sex", Text, nullable=False),
    Column("age", Text, nullable=False),
    Column("counts", LargeBinary, nullable=False),
    Index("month_cells_by_program", "program", "month"),
)


class AggregationState(NamedTuple):
    assessment_count: int
    aggregated_at: Timestamp
    """Wall-clock time, even when the application's clock is shifted."""


def load_aggregation_states(connection: Connection) -> dict[date, AggregationState]:
    """Return the state of each month that is stored in the current `LAYOUT`, by the month's first day."""
    rows = connection.execute(select(summed_months).where(summed_months.c.layout == LAYOUT))
    return {row.month: AggregationState(row.assessments, row.summed) for row in rows}


def replace_month(
    connection: Connection,
    month: date,
    state: AggregationState,
    histograms: Mapping[HistogramKey, RiskHistogram],
) -> None:
    """Replace the stored aggregation state and histograms of `month`."""
    lock_patients(connection, ["monthly sums"])
    for table in (summed_months, month_cells):
        connection.execute(delete(table).where(table.c.month == month))
    connection.execute(
        insert(summed_months).values(
            month=month, layout=LAYOUT, assessments=state.assessment_count, summed=state.aggregated_at
        )
    )
    rows = [
        {
            "month": month,
            "pathway": PROGRAMS[key.program].pathway,
            **key._asdict(),
            "counts": histogram.pack(),
        }
        for key, histogram in histograms.items()
    ]
    if rows:
        connection.execute(insert(month_cells), rows)


def delete_months_before(connection: Connection, month: date) -> None:
    for table in (summed_months, month_cells):
        connection.execute(delete(table).where(table.c.month < month))


def list_aggregated_programs(connection: Connection, scope: AccessScope) -> list[str]:
    """Return the programs that have stored histograms within `scope`, in the order of `PROGRAMS`."""
    aggregated = set(
        connection.scalars(select(month_cells.c.program).where(scope.build_filter(month_cells)).distinct())
    )
    return [name for name in PROGRAMS if name in aggregated]


def iter_month_cells(
    connection: Connection, scope: AccessScope, program: str, since: date
) -> Iterator[tuple[date, HistogramKey, RiskHistogram]]:
    """Yield `(month, key, histogram)` for each stored histogram of `program` in `scope`, from the month
    `since`.
    """
    columns = month_cells.c
    query = (
        select(columns.month, columns.counts, *(columns[name] for name in HistogramKey._fields))
        .join(summed_months, summed_months.c.month == columns.month)
        .where(summed_months.c.layout == LAYOUT, columns.program == program, columns.month >= since)
        .where(scope.build_filter(month_cells))
    )
    for month, packed, *key_fields in connection.execute(query):
        yield month, HistogramKey(*key_fields), RiskHistogram.unpack(packed)
