"""Rebuild the state store from the topic and, optionally, an export. The database is not modified."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import batched
from pathlib import Path
from uuid import uuid4

from afterward.batch.export_files import find_fhir_files, iter_documents
from afterward.bus.base import (
    BACKFILL_HEADER,
    FHIR_EVENTS,
    MAX_BATCH_MESSAGES,
    Bus,
    PartitionOffsets,
    Record,
    compute_lag,
)
from afterward.bus.dead_letter_message import DeadLetterMessage
from afterward.errors import TransientError, UserError
from afterward.hl7v2.document_parser import DocumentParser
from afterward.monitoring.feed_stats import reset_parse_counts
from afterward.monitoring.parse_counts import ParseCounts
from afterward.runtime.dead_letters import publish_rejected
from afterward.runtime.erasures import Tombstones
from afterward.site_config.fingerprint import compute_fingerprint
from afterward.site_config.schema import Site
from afterward.state_store.base import TOPIC_ID, StateStore
from afterward.state_store.parser_settings import clear_fingerprint, record_fingerprint
from afterward.state_store.rebuild_progress import REBUILD_ID
from afterward.timestamps import Timestamp
from afterward_features.erasure import build_erasure_filter, mark_tombstones_applied
from afterward_features.message_parser import parse_records
from afterward_features.retention import RETENTION_INTERVAL_SECONDS

BEYOND_TOPIC = "beyond-topic"
"""A checkpoint, set while the store holds history that the topic has lost or never had."""

_BACKFILL_HEADERS = [(BACKFILL_HEADER, b"1")]


def rebuild_state_store(
    bus: Bus, store: StateStore, site: Site, now: Timestamp, export: Sequence[Path], *, accept_loss: bool
) -> Counter[str]:
    """Empty the store, load `export`, and set the feature services to read the topic from its start.

    They publish nothing until they have read all of it, so no task is created twice. Returns the counts of
    `read` and `rejected` documents. Raises `UserError` if the export is empty, or if history would be lost
    and there is neither an export nor `accept_loss`.
    """
    files = find_fhir_files(export)
    if not (files or accept_loss) and _has_facts_beyond_topic(store, bus):
        raise UserError(
            f"The charts have history that {FHIR_EVENTS} no longer holds, or never held, and would lose it. "
            "Name an export of the history, or give --accept-loss."
        )
    # Reading every document also detects a corrupt file before anything is deleted.
    if files and not sum(1 for _ in iter_documents(files)):
        raise UserError("The export is empty.")

    tombstones = Tombstones(bus)
    tombstones.load()
    is_erased = build_erasure_filter(tombstones)

    store.begin_rebuild()
    store.set_checkpoint(REBUILD_ID, uuid4().hex)
    mark_tombstones_applied(store, tombstones)
    store.replace_topic_id(store.get_checkpoint(TOPIC_ID) or "", bus.get_topic_id(FHIR_EVENTS))
    counts: Counter[str] = Counter()
    parse_counts = ParseCounts()
    parser, documents = DocumentParser(site), iter_documents(files)
    for batch in batched(documents, MAX_BATCH_MESSAGES[FHIR_EVENTS], strict=False):
        # With a record time of 0, a version on the topic wins wherever only arrival order can decide.
        first_offset = counts["read"]
        records = [
            Record(first_offset + index, 0, None, body, _BACKFILL_HEADERS)
            for index, (_, _, body) in enumerate(batch)
        ]
        key_writes, dead_letters = parse_records(parser, records, is_erased=is_erased)
        rejected = []
        for dead_letter in dead_letters:
            path, line, body = batch[dead_letter.record.offset - first_offset]
            message = DeadLetterMessage(
                f"{path.name}, line {line}", dead_letter.reason, dead_letter.part or body, is_backfill=True
            )
            rejected.append(message)
        publish_rejected(bus, rejected)
        store.append(key_writes, None, now + RETENTION_INTERVAL_SECONDS)
        parse_counts.add_batch(parser.stats, (dead_letter.reason for dead_letter in dead_letters))
        parser.stats.clear()
        counts.update(read=len(batch), rejected=len(dead_letters))
    store.set_checkpoint(BEYOND_TOPIC, "1" if files else "")
    clear_fingerprint(store)
    if files:
        record_fingerprint(store, compute_fingerprint(site))
    start_offsets = bus.get_start_offsets(FHIR_EVENTS)
    reset_parse_counts(store, start_offsets, parse_counts)
    store.end_rebuild(start_offsets)
    return counts


def _has_facts_beyond_topic(store: StateStore, bus: Bus) -> bool:
    """Return whether `store` may hold facts that rereading `fhir.events` would not restore."""
    stored_offsets: PartitionOffsets = {}
    # These come from an interrupted rebuild, or from a format that a rebuild replaces.
    with suppress(TransientError, UserError):
        stored_offsets = store.get_offsets()
    if store.get_checkpoint(TOPIC_ID) not in (None, bus.get_topic_id(FHIR_EVENTS)):
        return True
    is_ahead = compute_lag(bus.get_end_offsets(FHIR_EVENTS), stored_offsets) > 0
    return (
        is_ahead
        or any(bus.get_start_offsets(FHIR_EVENTS).values())
        or bool(store.get_checkpoint(BEYOND_TOPIC))
    )
