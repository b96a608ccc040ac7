"""An in-memory unit of work, so that many events can be reconciled between one read and one write."""

from collections import defaultdict
from collections.abc import Iterable

from afterward.events import RiskEvent, Snapshot
from afterward.policy.assessments import find_immutable_assessments
from afterward.policy.entities import Assessment, PatientRecord, RecordSet, Task
from afterward.policy.reconcile import reconcile_event
from afterward.policy.record_assignment import get_encounter_ids, get_patient_ids
from afterward.policy.thresholds import Thresholds
from afterward.site_config.schema import Site
from afterward.timestamps import Timestamp


class _RecordIndex[R: (PatientRecord, Assessment, Task)]:
    """Records indexed by every value that their `key_fields` have ever had.

    A lookup may therefore return records that no longer match. `reconcile_event` ignores those.
    """

    def __init__(self, *key_fields: str) -> None:
        self.records: dict[str, R] = {}
        self.changed: dict[str, R] = {}
        self._key_fields = key_fields
        self._ids_by_key: defaultdict[str, dict[str, None]] = defaultdict(dict)

    def put(self, records: Iterable[R], *, changed: bool) -> None:
        for record in records:
            self.records[record.id] = record
            if changed:
                self.changed[record.id] = record
            for key_field in self._key_fields:
                self._ids_by_key[getattr(record, key_field)][record.id] = None

    def evict(self, records: Iterable[R]) -> None:
        """Remove `records` from the index, so that `find` skips them. They remain in `changed`."""
        for record in records:
            for key_field in self._key_fields:
                self._ids_by_key[getattr(record, key_field)].pop(record.id, None)

    def find(self, keys: Iterable[str]) -> list[R]:
        """Return the records that are indexed under any of `keys`, without duplicates."""
        ids: dict[str, None] = {}
        for key in keys:
            if key in self._ids_by_key:
                ids |= self._ids_by_key[key]
        return [self.records[record_id] for record_id in ids]


class WorkingSet:
    def __init__(self, site: Site, thresholds: Thresholds, existing: RecordSet) -> None:
        self._site = site
        self._thresholds = thresholds
        self._patients = _RecordIndex[PatientRecord]("id", "survivor")
        self._assessments = _RecordIndex[Assessment]("patient", "encounter")
        self._tasks = _RecordIndex[Task]("patient", "encounter", "raised_for")
        self._add_records(existing, changed=False)

    def apply_event(self, event: RiskEvent, now: Timestamp) -> None:
        """Reconcile `event` with the records in memory, and record the changes."""
        patients = get_patient_ids(event.snapshot)
        keys = patients | get_encounter_ids(event.snapshot)
        assessments = self._assessments.find(keys)
        existing = RecordSet(
            self._patients.find(patients | {assessment.patient for assessment in assessments}),
            assessments,
            self._tasks.find(keys),
        )
        self._add_records(reconcile_event(event, existing, self._site, self._thresholds, now), changed=True)

    def evict_records(self, snapshot: Snapshot) -> None:
        """Remove from the index the assessments that no snapshot after `snapshot` can affect.

        This is valid only while one patient's snapshots are applied in order.
        """
        immutable = find_immutable_assessments(self._assessments.find(get_patient_ids(snapshot)), snapshot)
        self._assessments.evict(immutable)

    @property
    def changes(self) -> RecordSet:
        return RecordSet(
            list(self._patients.changed.values()),
            list(self._assessments.changed.values()),
            list(self._tasks.changed.values()),
        )

    def _add_records(self, records: RecordSet, *, changed: bool) -> None:
        self._patients.put(records.patients, changed=changed)
        self._assessments.put(records.assessments, changed=changed)
        self._tasks.put(records.tasks, changed=changed)
