"""Erase a patient from the state store, and keep their old events from being stored again."""

from collections.abc import Callable

from msgspec import Struct

from afterward.bus.base import BACKFILL_HEADER, Record
from afterward.chart.builder import build_charts
from afterward.chart.facts import Fact, MergeFact, PatientFact
from afterward.chart.storage_keys import PATIENT_KEY_PREFIX, get_linked_keys
from afterward.chart.versions import resolve_versions
from afterward.runtime import metrics
from afterward.runtime.erasures import ErasureTombstone, Tombstones
from afterward.site_config.schema import Site
from afterward.state_store.base import Claim, FactDeletion, KeyUpdate, StateStore
from afterward.state_store.linked_facts import load_linked_facts
from afterward.timestamps import Timestamp

_MAX_REVISION = 2**62
_APPLIED_CHECKPOINT = "applied-tombstones"


class ErasurePlan(Struct):
    """The deletions that erase one patient from the state store."""

    ids: set[str]
    """The ids of the patient and of the records merged with theirs."""
    keys: set[str]
    key_update: KeyUpdate
    unrelated_keys: list[str]
    """Keys of other patients, which a moved result or an undone merge had linked to this one."""

    @property
    def moved_resources(self) -> set[tuple[str, str]]:
        """The key and resource of each version that is stored under another patient."""
        return {
            (deletion.key, deletion.resource)
            for deletion in self.key_update.deletions
            if deletion.key not in self.keys
        }

    def apply(self, store: StateStore, now: Timestamp) -> None:
        """Delete the facts and links unconditionally, and schedule `unrelated_keys` for evaluation."""
        store.commit_claim(Claim(_MAX_REVISION, now, {}), [self.key_update])
        store.schedule_keys(self.unrelated_keys)


def plan_erasure(store: StateStore, site: Site, now: Timestamp, patient: str) -> ErasurePlan:
    """Return the plan that erases the patient id `patient`, without changing `store`.

    Other patients in the same connected set of keys keep their facts.
    """
    store.get_offsets()  # Raises during a rebuild
    (linked_facts,) = load_linked_facts(store, [PATIENT_KEY_PREFIX + patient])
    stored_facts = linked_facts.list_stored_facts()
    facts = [stored.fact for stored in stored_facts]
    groups = [{chart.patient, *chart.merged} for chart in build_charts(facts, site, now)]
    ids = next((group for group in groups if patient in group), {patient})
    other_patient_keys = {PATIENT_KEY_PREFIX + patient_id for group in groups for patient_id in group - ids}
    patient_facts = [fact for fact in facts if isinstance(fact, PatientFact)]
    other_patient_keys.update(
        [
            key
            for patient_fact in patient_facts
            if patient_fact.key in other_patient_keys
            for key in patient_fact.identifiers + patient_fact.records
        ]
    )
    other_patient_keys -= {PATIENT_KEY_PREFIX + patient_id for patient_id in ids}

    # A deletion is stored under its resource, and is erased with the patient who last had that resource.
    latest_versions, _ = resolve_versions(
        fact for fact in facts if fact.key != fact.resource or isinstance(fact, PatientFact)
    )
    other_patient_resources = {
        resource: fact.key for resource, fact in latest_versions.items() if fact.key in other_patient_keys
    }
    keys = {
        key
        for key in linked_facts.keys
        if key not in other_patient_keys and key not in other_patient_resources
    }
    deletions = [
        FactDeletion(
            fact.key, fact.resource, stored.serialized_fact, other_patient_resources.get(fact.resource, "")
        )
        for stored, fact in zip(stored_facts, facts, strict=True)
        if fact.key in keys
        or (
            fact.key in other_patient_keys
            and fact.resource not in other_patient_resources
            and not isinstance(fact, MergeFact)
        )
    ]
    # An identifier key without facts is not in `linked_facts.keys`, but the store has a revision for it.
    empty_keys = {
        key
        for patient_fact in patient_facts
        if patient_fact.key in keys
        for key in get_linked_keys(patient_fact)
    } - set(linked_facts.keys)
    key_update = KeyUpdate([*keys, *empty_keys], None, deletions=deletions, unlinks=list(keys))
    return ErasurePlan(ids, keys, key_update, [key for key in linked_facts.keys if key not in keys])


def apply_tombstones(store: StateStore, site: Site, now: Timestamp, tombstones: Tombstones) -> None:
    """Erase the patients of unapplied `tombstones` again, as is needed after the store is restored.

    Call it before appending any later event.
    """
    if not (pending := _get_pending_ids(store, tombstones)):
        return
    patient_ids = {
        key.removeprefix(PATIENT_KEY_PREFIX)
        for page in store.iter_key_pages()
        for key in page
        if key.startswith(PATIENT_KEY_PREFIX)
        and any(tombstone.id in pending for tombstone in tombstones.find(key))
    }
    for patient_id in patient_ids:
        erasure = plan_erasure(store, site, now, patient_id)
        if _get_pending_ids(store, tombstones) != pending:
            return  # another replica has finished, and may have stored a new chart since
        erasure.apply(store, now)
    mark_tombstones_applied(store, tombstones)


def mark_tombstones_applied(store: StateStore, tombstones: Tombstones) -> None:
    """Add the ids of `tombstones` to the checkpoint of applied tombstones."""
    store.set_checkpoint(_APPLIED_CHECKPOINT, " ".join(sorted(tombstones.ids | _get_applied_ids(store))))


def _get_applied_ids(store: StateStore) -> set[str]:
    return set((store.get_checkpoint(_APPLIED_CHECKPOINT) or "").split())


def _get_pending_ids(store: StateStore, tombstones: Tombstones) -> frozenset[str]:
    """Return the ids of `tombstones` not yet applied to `store`, which is not read if there are none."""
    return tombstones.ids and tombstones.ids - _get_applied_ids(store)


def build_erasure_filter(
    tombstones: Tombstones, topic_id: str = "", partition: int = 0
) -> Callable[[Fact, Record], bool] | None:
    """Return a predicate for facts that predate their patient's erasure, or None if nobody was erased.

    `topic_id` and `partition` identify the source of the records, whose offsets the predicate compares.
    """

    def is_before_erasure(tombstone: ErasureTombstone, fact: Fact, record: Record) -> bool:
        if tombstone.topic_id == topic_id and record.offset < tombstone.end_offsets.get(partition, 0):
            return True
        if record.get_header(BACKFILL_HEADER) is not None:  # an export, whenever it is loaded
            return fact.updated is None or fact.updated <= tombstone.time
        return record.time <= tombstone.time * 1000  # a record that is sent again keeps its time

    def is_erased(fact: Fact, record: Record) -> bool:
        matches = tombstones.find_for_fact(fact)
        if matches and any(is_before_erasure(tombstone, fact, record) for tombstone in matches):
            metrics.ERASED_FACTS.inc()
            return True
        return False

    return is_erased if tombstones.ids else None
