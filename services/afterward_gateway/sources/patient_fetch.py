"""One fetch of one patient's resources from a source."""

from collections.abc import Collection, Iterable
from urllib.parse import quote

from msgspec import json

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
from afterward.chart.storage_keys import PATIENT_KEY_PREFIX, is_identifier_key
from afterward.errors import UserError
from afterward.fhir.bundles import Rejection
from afterward.fhir.parser import FhirParser
from afterward.fhir.references import split_url
from afterward.runtime import metrics
from afterward.runtime.erasures import Tombstones
from afterward.state_store.base import StateStore
from afterward.state_store.linked_facts import load_linked_facts
from afterward.timestamps import DAY, HOUR, Timestamp
from afterward_gateway.sources.context import SourceContext, parse_response
from afterward_gateway.sources.encounter_matching import find_matching_visit
from afterward_gateway.sources.patient_schedule import ScheduledFetch
from afterward_gateway.sources.patient_searches import (
    Resource,
    build_identifier_url,
    build_patient_urls,
    iter_result_pages,
)

_MAX_FEED_DELAY_SECONDS = HOUR
"""An Encounter that ended more recently may still arrive in the feed."""


class PatientNotMatchedError(UserError):
    """The server has no single Patient that would share a chart with the feed's."""


class PatientErasedError(Exception):
    """The patient was erased after the fetch was triggered."""


class PatientFetch:
    """Fetches the patient with the storage key `key` at `now`, and publishes their resources.

    Messages whose hash is in `previous_fingerprints` are not published again.
    """

    def __init__(
        self,
        context: SourceContext,
        store: StateStore,
        tombstones: Tombstones,
        parser: FhirParser,
        key: str,
        scheduled: ScheduledFetch,
        now: Timestamp,
        previous_fingerprints: Collection[int],
    ) -> None:
        self._context, self._store, self._tombstones, self._parser = context, store, tombstones, parser
        self._key, self._scheduled, self._now = key, scheduled, now
        self._previous_fingerprints = previous_fingerprints
        self._patient_keys = {key}
        self._erased_at: Timestamp | None = None
        self._visit_by_encounter: dict[str, str] = {}
        self._server_encounters: set[str] = set()
        """The chart's backfill Encounters that the server also has. They match no other Encounter."""
        self._medication_ids: set[str] = set()
        self.chart: Chart | None = None
        """The chart before this fetch, once `run` has loaded it."""
        self.fingerprints: set[int] = set()

    def run(self) -> None:
        """Find the patient on the server, and publish the results of each search.

        Raises `PatientNotMatchedError`, `PatientErasedError` or `TransientError` at once. A rejected search
        raises `UserError` only after the others have run.
        """
        self.chart = self._load_chart(self._key)
        self._check_erasure()
        patient = self._find_patient()
        self.chart = chart = self._join_patient(patient)
        self._publish([patient], "Patient")
        errors: list[UserError] = []
        for search, url in build_patient_urls(self._context.source, patient["id"], self._now).items():
            try:
                pages: Iterable[list[Resource]] = iter_result_pages(self._context.client, url, search)
                if search.startswith("Encounter"):  # Matching needs all of them.
                    pages = [[resource for page in pages for resource in page]]
                for resources in pages:
                    self._context.wait()
                    self._publish_results(resources, search, chart)
            except UserError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def _load_chart(self, key: str, new_facts: Collection[Fact] = ()) -> Chart | None:
        """Return the chart of the Patient `key`, as it would be after `new_facts` arrive, or None."""
        facts = [
            stored.fact
            for linked_facts in load_linked_facts(self._store, list(dict.fromkeys((self._key, key))))
            for stored in linked_facts.list_stored_facts()
        ]
        for fact in new_facts:
            fact.arrival = float(len(facts))
            facts.append(fact)
        charts = build_charts(facts, self._context.site, self._now, is_current=True)
        return next((chart for chart in charts if key in _get_patient_keys(chart)), None)

    def _check_erasure(self) -> None:
        """Raise `PatientErasedError` for an erasure after the trigger, and store the time of an older one."""
        self._tombstones.load()
        self._patient_keys |= _get_patient_keys(self.chart) if self.chart else set()
        times = (tombstone.time for key in self._patient_keys for tombstone in self._tombstones.find(key))
        self._erased_at = max(times, default=None)
        if self._erased_at is not None and self._erased_at >= self._scheduled.triggered_at:
            raise PatientErasedError

    def _find_patient(self) -> Resource:
        """Return the server's Patient: by identifier or, if a FHIR event gave none, by id."""
        person, identifier = self.chart.person if self.chart else None, self._scheduled.identifier
        if not identifier and person and person.record_system and person.record_number:
            identifier = person.record_system, person.record_number
        if identifier and not identifier[0].startswith("urn:hl7v2:"):
            return self._search_patient(*identifier)
        if not self._scheduled.is_fhir or is_identifier_key(self._key):
            raise PatientNotMatchedError(
                "the record number has no FHIR system: add its authority to `hl7v2.identifier_systems`"
            )
        patient_id = quote(self._key.removeprefix(PATIENT_KEY_PREFIX), safe="")
        response = self._context.client.request("GET", f"Patient/{patient_id}")
        if response.status_code in (404, 410):
            raise PatientNotMatchedError("the server has no Patient with the feed's id")
        return parse_response(dict[str, object], response, "reading a Patient")

    def _search_patient(self, system: str, value: str) -> Resource:
        """Return the server's only current Patient with the identifier `value` in `system`."""
        url = build_identifier_url(system, value)
        matches = [
            resource
            for resource in next(iter_result_pages(self._context.client, url, "Patient?identifier"))
            if _has_identifier(resource, system, value)
            and any(isinstance(fact, PatientFact) and not fact.replaced_by for fact in self._parse(resource))
        ]
        if len(matches) != 1:
            raise PatientNotMatchedError(f"{len(matches)} valid Patients have the record number in {system}")
        return matches[0]

    def _join_patient(self, patient: Resource) -> Chart:
        """Return the chart that includes the server's `patient`, which must also be the feed's patient."""
        facts = self._parse(patient)
        if not (facts and isinstance(facts[0], PatientFact) and isinstance(patient.get("id"), str)):
            raise PatientNotMatchedError("the server's Patient is invalid")
        chart = self._load_chart(facts[0].key, facts)
        if not chart or not (is_identifier_key(self._key) or self._key in _get_patient_keys(chart)):
            raise PatientNotMatchedError(
                "the server's Patient would not share the feed's chart: the birth date, family name or sex "
                "differs, or the identifier lacks type MR and its system is not in `record_number_systems`"
            )
        return chart

    def _publish_results(self, resources: list[Resource], search: str, chart: Chart) -> None:
        """Publish one page of `search`, with references to the feed's visits in place of the server's."""
        if search.startswith("Encounter"):
            names = {f"Encounter/{resource.get('id')}" for resource in resources}
            self._server_encounters |= names & {
                visit.resource for visit in chart.visits.all if visit.is_backfill
            }
            past_encounters = [resource for resource in resources if self._match_encounter(resource, chart)]
            # As backfill, they neither create an overdue Task nor trigger another fetch.
            self._publish(past_encounters, search, is_backfill=True)
            return
        medication_ids = set()
        for resource in resources:
            for element in ("encounter", "context"):
                encounter_id = _get_referenced_id(resource, element, "Encounter")
                if visit := self._visit_by_encounter.get(f"Encounter/{encounter_id}"):
                    resource[element] = {"reference": visit}
            if medication_id := _get_referenced_id(resource, "medicationReference", "Medication"):
                medication_ids.add(medication_id)
        self._publish(resources, search)
        if "Medication" in self._context.source.types:
            for medication_id in sorted(medication_ids - self._medication_ids):
                self._publish_medication(medication_id)

    def _publish_medication(self, medication_id: str) -> None:
        self._context.wait()
        self._medication_ids.add(medication_id)
        response = self._context.client.request("GET", f"Medication/{quote(medication_id, safe='')}")
        if response.status_code not in (404, 410):
            medication = parse_response(dict[str, object], response, "reading a Medication")
            self._publish([medication], "Medication")

    def _match_encounter(self, resource: Resource, chart: Chart) -> bool:
        """Store the feed's visit that matches the Encounter `resource`, and return whether to publish it.

        The feed is the authority on its visits, and a second copy would count twice or hold a stay open. So
        only past Encounters that the feed lacks are published, and later versions of those.
        """
        facts = self._parse(resource)
        if not facts:
            return True  # It is dead-lettered with the reason.
        encounter = facts[0]
        stored = chart.visits.find_by_reference(encounter.resource)
        was_fetched = encounter.resource in self._server_encounters
        if not isinstance(encounter, EncounterFact) or encounter.state == "cancelled" or was_fetched:
            return was_fetched
        feed_visits = [visit for visit in chart.visits.all if visit.resource not in self._server_encounters]
        if visit := stored or find_matching_visit(encounter, feed_visits):
            self._visit_by_encounter[encounter.resource] = visit.resource
            return False
        if encounter.end is None:
            return encounter.kind == "outpatient" and encounter.start < self._now - DAY
        return encounter.end < self._now - _MAX_FEED_DELAY_SECONDS

    def _parse(self, resource: Resource) -> list[Fact]:
        return [fact for fact in self._parser.parse(json.encode(resource)) if not isinstance(fact, Rejection)]

    def _publish(self, resources: Iterable[Resource], description: str, *, is_backfill: bool = False) -> None:
        """Publish those of `resources` that are new since the previous fetch and postdate any erasure."""
        self._check_erasure()
        batch = self._context.create_batch(description, is_backfill=is_backfill)
        for resource in resources:
            if not self._is_erased(resource):
                batch.add_document(json.encode(resource))
        fingerprints = batch.compute_fingerprints()
        batch.drop_duplicates(self._previous_fingerprints)
        self._context.publish(batch)
        self.fingerprints |= fingerprints

    def _is_erased(self, resource: Resource) -> bool:
        """Return whether `resource` may predate the erasure of a patient who has since returned."""
        if self._erased_at is None or resource.get("resourceType") in ("Patient", "Medication"):
            return False
        if any(_get_fact_time(fact) > self._erased_at for fact in self._parse(resource)):
            return False
        metrics.ERASED_FACTS.inc()
        return True


def _get_fact_time(fact: Fact) -> Timestamp:
    """Return the `lastUpdated` of `fact` or, as Epic sends none, its clinical time. Without either, 0."""
    if fact.updated is not None:
        return fact.updated
    match fact:
        case ObservationFact(effective=time) | DiagnosisFact(recorded=time) | TreatmentFact(start=time):
            return time or 0.0
    return 0.0


def _get_patient_keys(chart: Chart) -> set[str]:
    return {PATIENT_KEY_PREFIX + patient_id for patient_id in (chart.patient, *chart.merged)}


def _has_identifier(resource: Resource, system: str, value: str) -> bool:
    identifiers = resource.get("identifier")
    return isinstance(identifiers, list) and any(
        isinstance(identifier, dict)
        and (identifier.get("system"), identifier.get("value")) == (system, value)
        for identifier in identifiers
    )


def _get_referenced_id(resource: Resource, element: str, resource_type: str) -> str | None:
    """Return the id of the `resource_type` that `element` of `resource` references, or None."""
    match resource.get(element):
        case {"reference": str(url)} if (parts := split_url(url)) and parts[1] == resource_type:
            return parts[2]
    return None
