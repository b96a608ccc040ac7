"""Parse a batch of FHIR messages into writes for the state store, without I/O."""

from collections.abc import Callable, Iterable, Sequence

from afterward.bus.base import BACKFILL_HEADER, Record
from afterward.chart.facts import Fact
from afterward.chart.versions import FUTURE_LAST_UPDATED, MAX_CLOCK_SKEW
from afterward.fhir.bundles import Rejection
from afterward.fhir.parse_stats import DroppedValue
from afterward.fhir.parser import FhirParser
from afterward.runtime.dead_letters import DeadLetter
from afterward.runtime.logs import format_error
from afterward.state_store.base import KeyWrite
from afterward.state_store.write_batch import WriteBatchBuilder


def parse_records(
    parser: FhirParser,
    records: Iterable[Record],
    on_parsed: Callable[[Sequence[Fact | Rejection], Sequence[DroppedValue]], None] = lambda *_: None,
    is_erased: Callable[[Fact, Record], bool] | None = None,
) -> tuple[list[KeyWrite], list[DeadLetter]]:
    """Return the facts of `records` grouped by key, and a dead letter for each invalid record or entry.

    `on_parsed` is called with the parser's output for each message. Facts for which `is_erased` is true are
    skipped.
    """
    write_batch_builder, dead_letters = WriteBatchBuilder(), []
    for record in records:
        if not record.value:
            dead_letters.append(
                DeadLetter(record, "an empty message: to delete, send a Bundle with a DELETE")
            )
            continue
        is_backfill = bool(record.headers) and record.get_header(BACKFILL_HEADER) is not None
        try:
            results, dropped_values = parser.parse_with_dropped_values(record.value, is_backfill)
            for result in results:
                if isinstance(result, Rejection):
                    dead_letters.append(DeadLetter(record, result.reason, result.record, result.entry))
                elif is_erased is None or not is_erased(result, record):
                    if result.updated is not None and result.updated > record.time / 1000 + MAX_CLOCK_SKEW:
                        if record.time:  # `LinkedFacts.list_stored_facts` ignores it when reading.
                            parser.stats.dropped[FUTURE_LAST_UPDATED] += 1
                        else:  # a rebuild's export
                            parser.check_file_update(result)
                    write_batch_builder.add(result, record.time, record.offset, is_backfill)
            on_parsed(results, dropped_values)
        except Exception as error:  # one message must never stop its partition
            dead_letters.append(DeadLetter(record, f"the parser failed: {format_error(error)}"))
    return write_batch_builder.key_writes, dead_letters
