"""Build charts from facts. Versions, deletions and merges are resolved here, at read time."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from afterward.chart.death import resolve_death
from afterward.chart.diagnoses import DiagnosisIndex
from afterward.chart.diagnosis_times import iter_dated_diagnoses
from afterward.chart.encounters import EncounterIndex
from afterward.chart.facts import (
    CoverageFact,
    DiagnosisFact,
    EncounterFact,
    Fact,
    MedicationFact,
    MergeFact,
    ObservationFact,
    PatientFact,
    TreatmentFact,
)
from afterward.chart.feed_duplicates import is_hl7v2_procedure, merge_procedures
from afterward.chart.folding import fold_updates
from afterward.chart.model import Chart, Measurement
from afterward.chart.patient_identity import PatientIdentityIndex
from afterward.chart.record_numbers import CONFLICTING, JOINED, sanitize_person
from afterward.chart.storage_keys import CONTAINED, HL7V2_RESULT_PREFIX, PATIENT_KEY_PREFIX, is_identifier_key
from afterward.chart.versions import (
    is_outdated,
    resolve_versions,
    select_latest_observation,
    select_latest_version,
)
from afterward.site_config.schema import Site
from afterward.timestamps import Timestamp

_FactsByType = dict[type, list[Any]]


def build_charts(
    facts: Iterable[Fact],
    site: Site,
    watermark: Timestamp,
    dropped_counts: Counter[str] | None = None,
    *,
    is_current: bool = False,
) -> list[Chart]:
    """Return one chart for each surviving patient, even one whose facts have all been deleted.

    `facts` must be all the facts of a connected set of keys: see `afterward.chart.storage_keys`. Counts of
    unusable data are added to `dropped_counts`, by reason. `is_current` means that all `facts` were reported
    by `watermark`, which is not a cut-off in the past.
    """
    dropped_counts = Counter() if dropped_counts is None else dropped_counts
    hl7v2_visits: set[str] = set()
    current, versions = resolve_versions(fold_updates(facts, site, dropped_counts, hl7v2_visits))
    facts_by_key: dict[str, _FactsByType] = defaultdict(lambda: defaultdict(list))
    for fact in current.values():
        if type(fact) is PatientFact:
            fact = sanitize_person(fact, site.placeholder_record_numbers)
        elif CONTAINED in fact.resource and is_outdated(fact, current, versions):
            continue
        facts_by_key[fact.key][type(fact)].append(fact)
    patients = {key: person for key, key_facts in facts_by_key.items() for person in key_facts[PatientFact]}
    merges = [merge for key_facts in facts_by_key.values() for merge in key_facts[MergeFact]]
    identities = PatientIdentityIndex(patients, merges, versions)
    dropped_counts.update(
        +Counter({JOINED: identities.count_joined(), CONFLICTING: len(identities.conflicting)})
    )

    referenced_keys = {
        *facts_by_key,
        *(fact.key for resource_versions in versions.values() for fact in resource_versions),
    }
    referenced_keys.update(key for person in patients.values() for key in person.replaces)
    keys_by_survivor: dict[str, list[str]] = defaultdict(list)
    for key in sorted(
        key for key in referenced_keys if key.startswith(PATIENT_KEY_PREFIX) or is_identifier_key(key)
    ):
        if survivor_key := identities.get_survivor_key(key):
            keys_by_survivor[survivor_key].append(key)
        elif count := sum(
            len(facts_by_key[key][fact_type])
            for fact_type in (EncounterFact, DiagnosisFact, ObservationFact, TreatmentFact)
        ):
            dropped_counts["resources whose patient identifier belongs to no Patient, or to several"] += count

    charts = []
    for survivor_key, keys in sorted(keys_by_survivor.items()):
        patient_facts: _FactsByType = defaultdict(list)
        for key in keys:
            for fact_type, typed_facts in facts_by_key[key].items():
                patient_facts[fact_type] += typed_facts
        visits = EncounterIndex(patient_facts[EncounterFact], versions)
        treatments = sorted(
            _resolve_treatments(patient_facts[TreatmentFact], visits, current),
            key=lambda treatment: treatment.start or 0.0,
        )
        treatments = merge_procedures(treatments, site.zone)
        duplicates = [
            person
            for person in patient_facts[PatientFact]
            if identities.is_duplicate(person.key, survivor_key)
        ]
        duplicates = duplicates or patient_facts[PatientFact]
        person = _merge_duplicate_patients(duplicates) if duplicates else None
        birth_date = person.born if person else None
        diagnoses = list(
            iter_dated_diagnoses(patient_facts[DiagnosisFact], versions, visits, birth_date, site)
        )
        if undated := {
            diagnosis.resource for diagnosis in diagnoses if diagnosis.groups and diagnosis.is_undated
        }:
            undated -= {diagnosis.resource for diagnosis in diagnoses if not diagnosis.is_undated}
            dropped_counts["Conditions with no recordedDate, known encounter or onset"] += len(undated)
        if visits.all and not birth_date:
            dropped_counts["patients who are not scored, for want of a Patient with a birthDate"] += 1
        chart = Chart(
            site=site,
            watermark=watermark,
            patient=survivor_key.removeprefix(PATIENT_KEY_PREFIX),
            merged=tuple(
                key.removeprefix(PATIENT_KEY_PREFIX)
                for key in keys
                if key != survivor_key and not is_identifier_key(key)
            ),
            person=person,
            simulated=person is not None and person.simulated,
            death=resolve_death(patient_facts[PatientFact], visits.all, watermark, is_current=is_current),
            visits=visits,
            diagnoses=DiagnosisIndex(diagnoses, treatments, visits),
            results=_group_measurements(patient_facts[ObservationFact]),
            treatments=treatments,
            coverages=patient_facts[CoverageFact],
            former_record_numbers=_list_former_record_numbers(patient_facts[PatientFact], person),
            hl7v2_visits=frozenset(
                visit.resource
                for fact in patient_facts[EncounterFact]
                if fact.resource in hl7v2_visits and (visit := visits.find_by_reference(fact.resource))
            ),
            is_hl7v2_only=_is_hl7v2_only(patient_facts, hl7v2_visits),
        )
        charts.append(chart)
    return charts


def _is_hl7v2_only(facts: _FactsByType, hl7v2_visits: set[str]) -> bool:
    """Return whether `facts` have visits, and no Patient, visit or treatment that only FHIR reported."""
    return (
        bool(facts[EncounterFact])
        and all(visit.resource in hl7v2_visits for visit in facts[EncounterFact])
        and all(person.changes is not None for person in facts[PatientFact])
        and all(map(is_hl7v2_procedure, facts[TreatmentFact]))
    )


def _merge_duplicate_patients(duplicates: list[PatientFact]) -> PatientFact:
    """Return the latest of `duplicates`, with name, sex and phones from the latest that has each.

    A duplicate that was converted from an unrelated message may lack those fields.
    """
    person = select_latest_version(duplicates)
    if len(duplicates) == 1:
        return person
    field_groups: list[tuple[str, ...]] = [("name",), ("sex",), ("phone", "phones")]
    if person.changes is not None:  # HL7 v2 feeds often omit these.
        field_groups += (("race",), ("has_doctor",))
    for fields in field_groups:
        if populated := [
            duplicate for duplicate in duplicates if any(getattr(duplicate, name) for name in fields)
        ]:
            source = select_latest_version(populated)
            person = replace(person, **{name: getattr(source, name) for name in fields})
    return person


def _list_former_record_numbers(patients: list[PatientFact], survivor: PatientFact | None) -> tuple[str, ...]:
    """Return the record numbers that `patients` have or had, except that of `survivor`, sorted."""
    numbers = {
        number
        for patient in patients
        for number in (patient.record_number, *patient.old_record_numbers)
        if number
    }
    return tuple(sorted(numbers - {survivor.record_number if survivor else ""}))


def _group_measurements(results: list[ObservationFact]) -> dict[str, list[Measurement]]:
    """Return the deduplicated measurements in `results` by analyte, oldest first."""
    # Some converters give a result a new id each time that they send it.
    duplicates: dict[tuple[str, Timestamp], list[ObservationFact]] = defaultdict(list)
    for result in [result for result in results if result.identifier]:
        duplicates[result.identifier or "", result.effective].append(result)
    if duplicates:
        results = [result for result in results if not result.identifier]
        results += (
            versions[0] if len(versions) == 1 else select_latest_observation(versions)
            for versions in duplicates.values()
        )

    if hl7v2_results := [result for result in results if result.resource.startswith(HL7V2_RESULT_PREFIX)]:
        results = hl7v2_results + _exclude_fhir_copies(results, hl7v2_results)

    measurements: dict[str, list[Measurement]] = defaultdict(list)
    for result in results:
        for analyte, value in result.values:
            measurements[analyte].append(Measurement(result.effective, result.available_at, value))
    for series in measurements.values():
        series.sort()
    return dict(measurements)


def _exclude_fhir_copies(
    results: list[ObservationFact], hl7v2_results: list[ObservationFact]
) -> list[ObservationFact]:
    """Return the FHIR results in `results`, without the values that `hl7v2_results` have at the same time."""
    known = {(result.effective, value) for result in hl7v2_results for value in result.values}
    return [
        replace(
            result, values=tuple(value for value in result.values if (result.effective, value) not in known)
        )
        for result in results
        if not result.resource.startswith(HL7V2_RESULT_PREFIX)
    ]


def _resolve_treatments(
    treatments: list[TreatmentFact], visits: EncounterIndex, current: Mapping[str, Fact]
) -> Iterator[TreatmentFact]:
    """Yield `treatments` with their Medication's groups and, if undated, their encounter's period.

    An undated treatment without an ended encounter is skipped. `current` has each resource's latest version.
    """
    for treatment in treatments:
        if treatment.medication and isinstance(drug := current.get(treatment.medication), MedicationFact):
            treatment = replace(treatment, groups=drug.groups, drug=drug.drug or treatment.drug)
        if treatment.available_at is not None:
            yield treatment
        elif (
            (visit := visits.find_by_reference(treatment.encounter))
            and visit.end is not None
            and visit.state != "open"
        ):
            yield replace(treatment, start=visit.start, available_at=visit.end)
