"""Parse a FHIR export and build its charts, in several processes if it is large."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from math import inf
from pathlib import Path

from msgspec import Struct

from afterward.batch.export_files import (
    BLOCK_BYTES,
    FileBlock,
    estimate_uncompressed_size,
    find_fhir_files,
    iter_blocks,
)
from afterward.batch.fact_index import FactBatch, FactIndex, deserialize_facts, serialize_facts
from afterward.batch.process_pool import ProcessPool
from afterward.chart.builder import build_charts
from afterward.chart.facts import (
    DiagnosisFact,
    EncounterFact,
    Fact,
    ObservationFact,
    PatientFact,
    TreatmentFact,
)
from afterward.chart.model import Chart
from afterward.chart.record_numbers import JOINED
from afterward.chart.versions import is_partial_update
from afterward.errors import InvalidRecordError, UserError
from afterward.fhir.bundles import Rejection
from afterward.fhir.datetimes import DateTimeParser, is_imprecise
from afterward.fhir.mapping_coverage import check_diagnosis_coverage
from afterward.fhir.parse_stats import ParseStats
from afterward.hl7v2.document_parser import DocumentParser
from afterward.site_config.schema import Site
from afterward.timestamps import Timestamp, to_iso

_MAX_ARRIVALS_PER_JOB = 2.0**28
_CHART_JOB_BYTES = 4 * 2**20


class RejectedRecord(Struct, frozen=True):
    """The location of an invalid resource and the reason. `entry` is its index in a Bundle."""

    file: str
    line: int
    entry: int | None
    reason: str


@dataclass
class FhirExport:
    """A parsed export, whose charts are built on demand as of `until`."""

    site: Site
    until: Timestamp
    events: int
    rejected: list[RejectedRecord]
    stats: ParseStats
    _fact_index: FactIndex
    _process_pool: ProcessPool
    unlinked: Counter[str] = field(default_factory=Counter)
    """Counts of parsed resources that belong to no chart, by reason. Iterating over the charts fills it."""
    is_current: bool = False
    """`until` is the end of the data, not a cut-off that the user chose."""

    def iter_charts(self) -> Iterator[Chart]:
        """Yield each patient's chart in this process, and recount `unlinked`."""
        self.unlinked.clear()
        return _iter_charts(
            self._fact_index.iter_linked_sets(), self.site, self.until, self.unlinked, self.is_current
        )

    def iter_fact_sets(self, text: str) -> Iterator[list[Fact]]:
        """Yield the facts of each connected set of keys in which a serialized fact contains `text`."""
        encoded_text = text.encode(errors="replace")
        for chunks in self._fact_index.iter_linked_sets():
            if any(encoded_text in chunk for chunk in chunks):
                yield deserialize_facts(chunks)

    def map_charts[T](self, function: Callable[[Iterator[Chart]], T]) -> Iterator[T]:
        """Yield the result of `function` for each batch of charts, in order.

        `function` may run in other processes, so it must be picklable.
        """
        self.unlinked.clear()
        jobs = _batch_by_size(
            self._fact_index.iter_linked_sets(), lambda chunks: sum(map(len, chunks)), _CHART_JOB_BYTES
        )
        for result, unlinked_counts in self._process_pool.map(
            partial(_apply_to_charts, function, self.until, self.is_current), jobs
        ):
            self.unlinked += unlinked_counts
            yield result

    def format_summary(self) -> str:
        """Return a summary of the resources read, rejected and dropped, for the console."""
        lines = [f"Read {self.events:,} resources. The cut-off (--until) is {to_iso(self.until)}."]
        if self.rejected:
            lines.append(f"Rejected {len(self.rejected):,}:")
            first_by_reason = {record.reason: record for record in reversed(self.rejected)}
            for reason, count in Counter(record.reason for record in self.rejected).most_common(5):
                first = first_by_reason[reason]
                lines.append(f"  {count:,} × {reason} (first at {first.file}, line {first.line})")
        stats = self.stats
        dropped_counts = {
            "codes that are not mapped": stats.unmapped.total(),
            "values in an unknown unit": stats.unknown_units.total(),
            "values that no living person has": stats.implausible.total(),
            **stats.dropped,
            **self.unlinked,
        }
        if joined_count := dropped_counts.pop(JOINED, 0):
            lines.append(f"{joined_count:,} {JOINED}.")
        if counts := [f"  {count:,} {description}" for description, count in dropped_counts.items() if count]:
            lines += ["Left out (`afterward check` says more):", *counts]
        if warning := check_diagnosis_coverage(stats):
            lines.append(warning)
        return "\n".join(lines)


class _ParseJobResult(Struct):
    """The output of one parsing job."""

    fact_batch: FactBatch
    rejected: list[RejectedRecord]
    stats: ParseStats
    latest_event_time: Timestamp


def read_export(paths: Iterable[Path], site: Site, until: str | None = None) -> FhirExport:
    """Parse the FHIR files in `paths`, which are files or directories.

    `until` is the cut-off as a FHIR date or time; by default it is the latest event time in the data. Raises
    `UserError` if `until` is invalid or no resource is usable.
    """
    watermark = None if until is None else _parse_until(until, site)
    files = find_fhir_files(paths)
    process_pool, fact_index, stats = (
        ProcessPool(site, estimate_uncompressed_size(files)),
        FactIndex(),
        ParseStats(),
    )
    rejected: list[RejectedRecord] = []
    latest_event_time = -inf
    jobs = enumerate(_batch_by_size(iter_blocks(files), lambda block: len(block.text), BLOCK_BYTES))
    for result in process_pool.map(_parse_blocks, jobs):
        fact_index.add(result.fact_batch)
        rejected += result.rejected
        stats.add(result.stats)
        latest_event_time = max(latest_event_time, result.latest_event_time)
    fact_index.finalize()

    resource_count = stats.read.total()
    if not resource_count:
        first_error = next(
            (f" {record.file}, line {record.line}: {record.reason}." for record in rejected), ""
        )
        raise UserError(f"The input holds no usable FHIR R4 resource or HL7 v2 message.{first_error}")
    if watermark is None:
        watermark = latest_event_time if latest_event_time > -inf else time.time()
    return FhirExport(
        site, watermark, resource_count, rejected, stats, fact_index, process_pool, is_current=until is None
    )


def _batch_by_size[T](items: Iterable[T], get_size: Callable[[T], int], min_size: int) -> Iterator[list[T]]:
    """Group `items` into consecutive batches, each closed once its total size reaches `min_size`."""
    batch: list[T] = []
    batch_size = 0
    for item in items:
        batch.append(item)
        if (batch_size := batch_size + get_size(item)) >= min_size:
            yield batch
            batch, batch_size = [], 0
    if batch:
        yield batch


def _parse_blocks(site: Site, job: tuple[int, list[FileBlock]]) -> _ParseJobResult:
    """Parse one job's blocks into facts. The job's index makes their arrival order global."""
    job_index, blocks = job
    parser, arrival = DocumentParser(site), job_index * _MAX_ARRIVALS_PER_JOB
    facts: list[Fact] = []
    rejected = []
    clock_time = inf if site.dates_shifted else time.time()
    for block in blocks:
        for line, document in block.iter_documents():
            for parsed in parser.parse(document):
                if isinstance(parsed, Rejection):
                    rejected.append(RejectedRecord(str(block.path), line, parsed.entry, parsed.reason))
                else:
                    parsed.arrival = arrival = arrival + 1
                    if parsed.updated is not None and parsed.updated > clock_time:
                        parser.check_file_update(parsed)
                    facts.append(parsed)
    return _ParseJobResult(
        serialize_facts(facts), rejected, parser.stats, _find_latest_event_time(facts, clock_time)
    )


def _apply_to_charts[T](
    function: Callable[[Iterator[Chart]], T],
    until: Timestamp,
    is_current: bool,
    site: Site,
    fact_sets: list[list[bytes]],
) -> tuple[T, Counter[str]]:
    """Return the result of `function` on the charts of `fact_sets`, and the counts of unlinked resources."""
    unlinked_counts: Counter[str] = Counter()
    return function(_iter_charts(fact_sets, site, until, unlinked_counts, is_current)), unlinked_counts


def _iter_charts(
    fact_sets: Iterable[list[bytes]],
    site: Site,
    until: Timestamp,
    unlinked_counts: Counter[str],
    is_current: bool,
) -> Iterator[Chart]:
    """Yield the charts of each set of serialized facts, and add to `unlinked_counts`."""
    for chunks in fact_sets:
        yield from build_charts(
            deserialize_facts(chunks), site, until, unlinked_counts, is_current=is_current
        )


def _find_latest_event_time(facts: list[Fact], clock_time: Timestamp) -> Timestamp:
    """Return the latest clinical event time in `facts` before `clock_time`, or -inf.

    A later time is a plan or a data error. Using it would label incomplete follow-up as event-free.
    """
    times: list[Timestamp | None] = [fact.available_at for fact in facts if type(fact) is ObservationFact]
    for fact in [fact for fact in facts if type(fact) is not ObservationFact]:
        if is_partial_update(fact):
            times.append(fact.updated)
        elif isinstance(fact, TreatmentFact):
            times.append(fact.available_at)
        elif isinstance(fact, EncounterFact) and fact.state != "cancelled":
            times += (fact.available_at, None if fact.state == "open" else fact.end)
        elif isinstance(fact, DiagnosisFact):
            times.append(fact.recorded or fact.onset)
        elif isinstance(fact, PatientFact) and fact.died:
            times.append(fact.died[0] if is_imprecise(fact.died) else fact.died[1])
    return max(
        [timestamp for timestamp in times if timestamp is not None and timestamp < clock_time], default=-inf
    )


def _parse_until(text: str, site: Site) -> Timestamp:
    """Return the end of the day or time given as `--until`. Raises `UserError` if `text` is neither."""
    try:
        span = DateTimeParser(site, ParseStats()).parse_range(text.strip(), "--until")
    except InvalidRecordError as error:
        raise UserError(f"{error}.") from None
    if span is None or is_imprecise(span):
        raise UserError("--until must be a day or a time, such as 2024-03-10T21:00:00Z.")
    return span[1]
