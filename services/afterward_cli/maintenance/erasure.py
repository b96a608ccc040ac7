"""Erases one patient from the state store, the database and, in embedded mode, the topics."""

import re
import time

from afterward.bus.base import FEATURE_ROWS, FHIR_EVENTS, FHIR_REJECTED, RISK_EVENTS, compute_lag
from afterward.chart.storage_keys import PATIENT_KEY_PREFIX
from afterward.database.deletion import erase_patient
from afterward.errors import UserError
from afterward.fhir.bundles import Rejection
from afterward.hl7v2.document_parser import DocumentParser
from afterward.hl7v2.header import TEST_PREFIX
from afterward.hl7v2.identifiers import list_patient_ids
from afterward.hl7v2.splitting import is_hl7v2
from afterward.runtime.erasures import Tombstones
from afterward.state_store.redis import RedisStore
from afterward_cli.wiring.deployment import Deployment
from afterward_cli.wiring.embedded import (
    BUS_FILE,
    DATABASE_FILE,
    STORE_FILE,
    EmbeddedDeployment,
    open_sqlite_file,
)
from afterward_features.erasure import ErasurePlan, plan_erasure

_EMPTY_BUNDLE = b'{"resourceType":"Bundle","type":"collection"}'
_DRAIN_TIMEOUT_SECONDS = 30


def erase_patient_data(deployment: Deployment, patient_id: str) -> tuple[int, int]:
    """Erase the patient `patient_id`, and return the numbers of deleted facts and database records.

    If it is interrupted, running it again completes the erasure.
    """
    database = deployment.database  # Fail before deleting any fact if the database is unreachable.
    if isinstance(deployment, EmbeddedDeployment):
        deployment.settings.require_model_directory()
        deployment.drain()
    now = deployment.settings.clock()
    erasure = plan_erasure(deployment.store, deployment.site, now, patient_id)
    _publish_tombstone(deployment, erasure)
    if isinstance(deployment, EmbeddedDeployment):
        _overwrite_patient_messages(deployment, erasure)
    erasure.apply(deployment.store, now)
    _wait_for_consumers(deployment)
    record_count = erase_patient(database, erasure.ids)
    if isinstance(deployment, EmbeddedDeployment):
        # Deleted rows remain in free pages and in the write-ahead log.
        for name in (BUS_FILE, STORE_FILE, DATABASE_FILE):
            with open_sqlite_file(deployment.settings.data / name) as connection:
                connection.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
    return len(erasure.key_update.deletions), record_count


def _publish_tombstone(deployment: Deployment, erasure: ErasurePlan) -> None:
    """Publish the tombstone that stops the services from restoring the patient from earlier events."""
    bus, store = deployment.bus, deployment.store
    keys = erasure.keys | {PATIENT_KEY_PREFIX + patient_id for patient_id in erasure.ids}
    topic_id, end_offsets = bus.get_topic_id(FHIR_EVENTS), bus.get_end_offsets(FHIR_EVENTS)
    erased_at = store.read_server_time() if isinstance(store, RedisStore) else time.time()
    Tombstones(bus).publish(keys, erasure.moved_resources, erased_at, topic_id, end_offsets)


def _overwrite_patient_messages(deployment: EmbeddedDeployment, erasure: ErasurePlan) -> None:
    """Overwrite the events and dead letters that belong to the erased patient."""
    parser, bus = DocumentParser(deployment.site), deployment.bus
    id_pattern = "|".join(map(re.escape, erasure.ids))
    reference = re.compile(rf'Patient\\?/(?:{id_pattern})["/\\]|"id"\s*:\s*"(?:{id_pattern})"'.encode())
    deleted_resources = {
        deletion.resource for deletion in erasure.key_update.deletions if not deletion.resource_key
    }

    def belongs_to_patient(document: bytes) -> bool:
        if facts := [parsed for parsed in parser.parse(document) if not isinstance(parsed, Rejection)]:
            if any(fact.key in erasure.keys or fact.resource in deleted_resources for fact in facts):
                return True
            if any(fact.key != fact.resource or fact.key.startswith(PATIENT_KEY_PREFIX) for fact in facts):
                return False  # It belongs to another patient.
        if is_hl7v2(document):
            ids = list_patient_ids(document, deployment.site)
            return not erasure.ids.isdisjoint({*ids, *(TEST_PREFIX + patient_id for patient_id in ids)})
        return bool(reference.search(document))

    # An event keeps its offset, since a gap at the start would look like message loss.
    for topic, replacement in ((FHIR_EVENTS, _EMPTY_BUNDLE), (FHIR_REJECTED, None)):
        for batch in bus.scan(topic, {}, bus.get_end_offsets(topic)):
            offsets = [record.offset for record in batch.records if belongs_to_patient(record.value or b"")]
            bus.overwrite_messages(topic, offsets, replacement)


def _wait_for_consumers(deployment: Deployment) -> None:
    """Wait until scoring and alerting have consumed their topics. Raises `UserError` on timeout.

    A snapshot that is still in flight would put the patient back in the database.
    """
    deadline = time.monotonic() + _DRAIN_TIMEOUT_SECONDS
    for topic, service in ((FEATURE_ROWS, "scoring"), (RISK_EVENTS, "alerting")):
        end_offsets = deployment.bus.get_end_offsets(topic)
        while compute_lag(deployment.bus.get_committed_offsets(topic, service), end_offsets):
            if time.monotonic() > deadline:
                raise UserError(
                    f"The chart is erased, but {service} still has consumer lag after "
                    f"{_DRAIN_TIMEOUT_SECONDS} s. Run this again when it has caught up."
                )
            time.sleep(0.2)
