"""Find a patient's chart, facts and records by id or record number."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sqlalchemy import Connection

from afterward.chart.builder import build_charts
from afterward.chart.facts import Fact
from afterward.chart.linking import MAX_HOLDERS
from afterward.chart.model import Chart
from afterward.chart.storage_keys import PATIENT_KEY_PREFIX, make_identifier_key
from afterward.database import tables
from afterward.database.repository import read_by_columns
from afterward.policy.entities import Assessment, RecordSet, Task
from afterward.site_config.schema import Site
from afterward.state_store.base import StateStore
from afterward.state_store.linked_facts import load_linked_facts
from afterward.state_store.rebuild_progress import require_complete_charts
from afterward.timestamps import Clock, Timestamp


class ChartMatch(NamedTuple):
    """A chart, and the facts of its connected set of keys."""

    chart: Chart
    facts: list[Fact]


def normalize_query(query: str) -> str:
    """Return the id or record number `query` without surrounding whitespace or the prefix `Patient/`."""
    return query.strip().removeprefix(PATIENT_KEY_PREFIX)


def list_patient_identifiers(chart: Chart) -> list[str]:
    """Return the current and former ids and record numbers of the chart's patient."""
    record_number = chart.person.record_number if chart.person else None
    return list(filter(None, (chart.patient, *chart.merged, record_number, *chart.former_record_numbers)))


def iter_matching_charts(
    fact_sets: Iterable[list[Fact]], query: str, site: Site, watermark: Timestamp, *, is_current: bool
) -> Iterator[ChartMatch]:
    """Yield the charts of `fact_sets` that have the id or record number `query`."""
    for facts in fact_sets:
        for chart in build_charts(facts, site, watermark, is_current=is_current):
            if query in list_patient_identifiers(chart):
                yield ChartMatch(chart, facts)


def find_stored_charts(store: StateStore, site: Site, clock: Clock, query: str) -> list[ChartMatch]:
    """Return the current charts in `store` that have the id or record number `query`.

    Different people can share a record number. At most `MAX_HOLDERS` of them are considered.
    """
    require_complete_charts(store)
    (linked_keys,) = store.get_links([make_identifier_key(None, query)])
    holder_keys = sorted(key for key in linked_keys if key.startswith(PATIENT_KEY_PREFIX))[:MAX_HOLDERS]
    fact_sets = (
        [stored.fact for stored in linked_facts.list_stored_facts()]
        for linked_facts in load_linked_facts(
            store, dict.fromkeys([PATIENT_KEY_PREFIX + query, *holder_keys])
        )
    )
    matches = iter_matching_charts(fact_sets, query, site, clock(), is_current=True)
    return list({match.chart.patient: match for match in matches}.values())


def load_records(connection: Connection, chart: Chart) -> RecordSet:
    """Return the stored Tasks and serving assessments of the chart's patient."""
    patient_ids = {chart.patient, *chart.merged}
    return RecordSet(
        assessments=read_by_columns(connection, Assessment, tables.assessments, patient=patient_ids),
        tasks=read_by_columns(connection, Task, tables.tasks, patient=patient_ids),
    )
