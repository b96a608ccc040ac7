"""Patient identity resolution: duplicate records, merges, and references by identifier."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from afterward.chart.facts import BaseFact, Fact, MergeFact, PatientFact
from afterward.chart.record_numbers import DemographicTraits, partition_holders
from afterward.chart.storage_keys import PATIENT_KEY_PREFIX
from afterward.chart.versions import get_creation_order, select_latest_version


class PatientIdentityIndex:
    """Maps patient and identifier keys to the surviving patient, after deduplication and merges."""

    def __init__(
        self,
        patients: Mapping[str, PatientFact],
        merges: Iterable[MergeFact],
        versions: Mapping[str, list[Fact]],
    ) -> None:
        self._patients = patients
        self._versions = versions
        self._holders: dict[str, set[str]] = defaultdict(set)
        for key, person in patients.items():
            for identifier in person.identifiers:
                self._holders[identifier].add(key)

        claims = sorted(
            self._iter_merge_claims(merges), key=lambda claim: (get_creation_order(claim[0]), claim[1:])
        )
        self.conflicting: set[str] = set()
        """Keys of Patients whose record key is also that of a Patient with conflicting traits."""
        self._canonical_keys = self._map_canonical_keys({retired for _, retired, _ in claims})
        # A record has one successor, by the newest claim, so two claims never join two living patients.
        self._successor: dict[str, str] = {}
        for _, retired, survivor in reversed(claims):
            target_key = self._resolve_unique_key(survivor, excluded_key=self._resolve_unique_key(retired))
            source_key = self._resolve_unique_key(retired, excluded_key=target_key)
            if (
                not source_key
                or not target_key
                or source_key in self._successor
                or not target_key.startswith(PATIENT_KEY_PREFIX)
            ):
                continue
            if self._follow_merges(target_key) != source_key:  # In a cycle, the oldest claim is ignored.
                self._successor[source_key] = target_key

    def get_survivor_key(self, key: str) -> str | None:
        """Return the surviving patient's key for `key`, or None if no patient or several patients match."""
        survivor_keys = {self._follow_merges(record) for record in self._resolve_keys(key)}
        survivor_key = survivor_keys.pop() if len(survivor_keys) == 1 else ""
        return survivor_key if survivor_key.startswith(PATIENT_KEY_PREFIX) else None

    def is_duplicate(self, key: str, canonical_key: str) -> bool:
        """Return whether the Patient `key` is `canonical_key` or a duplicate of it."""
        return self._canonical_keys.get(key, key) == canonical_key

    def count_joined(self) -> int:
        """Return the number of Patients that are duplicates of another."""
        return sum(key != canonical_key for key, canonical_key in self._canonical_keys.items())

    def _iter_merge_claims(self, merges: Iterable[MergeFact]) -> Iterator[tuple[BaseFact, str, str]]:
        """Yield `(source fact, retired key, surviving key)` for each merge in Linkages and `Patient.link`."""
        for merge in merges:
            yield from ((merge, *pair) for pair in merge.pairs)
        for person in (*self._patients.values(), *self._iter_deleted_patients()):
            for linked_key in person.replaced_by:
                if not self._has_removed_link(linked_key, "replaces", person):
                    yield person, person.key, linked_key
        for key, person in self._patients.items():
            for linked_key in person.replaces:
                if not self._has_removed_link(linked_key, "replaced_by", person):
                    yield person, linked_key, key

    def _iter_deleted_patients(self) -> Iterator[PatientFact]:
        """Yield the last version of each deleted Patient, since deleting a retired record undoes no merge."""
        for key, versions in self._versions.items():
            if key not in self._patients and (
                patient_versions := [version for version in versions if isinstance(version, PatientFact)]
            ):
                yield select_latest_version(patient_versions)

    def _has_removed_link(self, key: str, link_field: str, claimant: PatientFact) -> bool:
        """Return whether Patient `key` has removed `claimant` from `link_field` since the claim was made.

        An unmerge may update only one of the two records.
        """
        person = self._patients.get(key)
        if (
            person is None
            or claimant.key in getattr(person, link_field)
            or get_creation_order(person) < get_creation_order(claimant)
        ):
            return False
        return any(
            claimant.key in getattr(version, link_field, ()) for version in self._versions.get(key, ())
        )

    def _map_canonical_keys(self, retired: set[str]) -> dict[str, str]:
        """Map each Patient key to the key of its oldest duplicate, preferring keys not in `retired`.

        Some converters give a patient a new id in each message. Adds to `conflicting`.
        """

        def get_sort_key(key: str) -> tuple[bool, bool, tuple[float, float], str]:
            return (
                key in retired,
                self._patients[key].changes is not None,  # A FHIR id is preferred to one from HL7 v2.
                min(map(get_creation_order, self._versions.get(key) or [self._patients[key]])),
                key,
            )

        if len(self._patients) == 1:
            return {}
        patients = [self._patients[key] for key in sorted(self._patients, key=get_sort_key)]
        older_duplicates = self._find_older_duplicates(patients)
        canonical_keys: dict[str, str] = {}
        traits: dict[str, DemographicTraits] = defaultdict(DemographicTraits)
        for person in patients:
            # A Patient with two record numbers may lead to a record whose duplicates conflict with it.
            candidates = (
                *(canonical_keys[older_key] for older_key in older_duplicates[person.key]),
                person.key,
            )
            canonical_keys[person.key] = next(key for key in candidates if traits[key].try_add(person))
            if older_duplicates[person.key] and canonical_keys[person.key] == person.key:
                self.conflicting.add(person.key)
        return canonical_keys

    def _find_older_duplicates(self, patients: list[PatientFact]) -> dict[str, list[str]]:
        """Map each Patient key to the earliest other compatible holder of each of its record keys.

        `patients` is in order of creation. Adds the holders of a conflicting record key to `conflicting`.
        """
        holders: dict[str, list[PatientFact]] = defaultdict(list)
        for person in patients:
            for record in person.records:
                holders[record].append(person)
        older_duplicates: dict[str, list[str]] = defaultdict(list)
        for record_holders in holders.values():
            groups = partition_holders(record_holders)
            if len(groups) > 1:
                self.conflicting.update(person.key for person in record_holders)
            for first, *duplicates in groups:
                for person in duplicates:
                    older_duplicates[person.key].append(first.key)
        return older_duplicates

    def _resolve_keys(self, key: str) -> set[str]:
        """Return the canonical keys of the Patients with the identifier `key`, or else of `key` itself."""
        return {self._canonical_keys.get(holder, holder) for holder in self._holders.get(key) or (key,)}

    def _resolve_unique_key(self, key: str, excluded_key: str | None = None) -> str | None:
        """Return the only canonical key for `key` apart from `excluded_key`, or None.

        A survivor often keeps the retired record's number, so one of its two holders must be excluded.
        """
        records = self._resolve_keys(key) - {excluded_key}
        return records.pop() if len(records) == 1 else None

    def _follow_merges(self, key: str) -> str:
        """Follow merges from `key` and return the final surviving key."""
        while key in self._successor:
            key = self._successor[key]
        return key
