"""Parsing one FHIR document into facts."""

import time
from collections.abc import Sequence
from math import inf

from msgspec import json
from msgspec.structs import replace

from afterward.chart.facts import Fact, ObservationFact, Tombstone
from afterward.chart.versions import FUTURE_LAST_UPDATED, MAX_CLOCK_SKEW, ignore_future_update
from afterward.domain_types import READ_TYPES
from afterward.errors import InvalidRecordError
from afterward.fhir.bounds import truncate_fact
from afterward.fhir.bundles import ExtractedResource, Rejection, extract_resources
from afterward.fhir.conditions import parse_condition
from afterward.fhir.contained import has_clinical_content, split_contained
from afterward.fhir.context import ParseContext
from afterward.fhir.decoding import DECODING_ERRORS, compute_digest, decode_document
from afterward.fhir.encounters import parse_encounter
from afterward.fhir.limits import MAX_TEXT_LENGTH
from afterward.fhir.observations import ObservationParser
from afterward.fhir.parse_stats import DroppedValue
from afterward.fhir.patients import parse_coverage, parse_linkage, parse_patient
from afterward.fhir.references import format_reference
from afterward.fhir.resources import (
    Condition,
    Contained,
    Coverage,
    DiagnosticReport,
    Encounter,
    Linkage,
    Medication,
    Observation,
    Patient,
    SupportedResource,
)
from afterward.fhir.treatments import parse_medication, parse_therapy
from afterward.site_config.schema import Site

_RESOURCE_DECODER: json.Decoder[SupportedResource] = json.Decoder(SupportedResource)
_RETRACTED_STATUSES = ("entered-in-error", "cancelled")


class FhirParser:
    """Parses documents with one site's configuration.

    It holds caches and `stats`, so it is not thread-safe: create one per thread.
    """

    def __init__(self, site: Site) -> None:
        self._context = ParseContext(site)
        self._observations = ObservationParser(self._context)
        self.stats = self._context.stats
        self.site = site

    def check_file_update(self, fact: Fact) -> None:
        """Ignore and count a `lastUpdated` in the future, for a `fact` that was read from a file.

        `fact` is modified in place. Nothing is changed if the site's dates are shifted.
        """
        if (fact.updated or 0.0) > time.time() + MAX_CLOCK_SKEW and not self._context.site.dates_shifted:
            self.stats.dropped[FUTURE_LAST_UPDATED] += 1
            ignore_future_update(fact, time.time())

    def parse(self, document: bytes, is_backfill: bool = False) -> Sequence[Fact | Rejection]:
        """Return the facts of a resource or Bundle, oldest first, and a `Rejection` for each invalid part.

        `is_backfill` marks Encounters as old data, which must create no overdue task.
        """
        try:
            try:
                parsed = _RESOURCE_DECODER.decode(document)
            except DECODING_ERRORS:
                return self._parse_document(document, is_backfill)
            if not parsed.id:
                return self._parse_document(document, is_backfill)
            if type(parsed) is Observation and not parsed.contained:
                return self._observations.parse(parsed, format_reference("Observation", parsed.id))
            return self._parse_with_contained(parsed, document, is_backfill)
        except InvalidRecordError as error:
            return [Rejection(str(error), document)]

    def parse_with_dropped_values(
        self, document: bytes, is_backfill: bool = False
    ) -> tuple[Sequence[Fact | Rejection], list[DroppedValue]]:
        """Return the result of `parse`, and the values dropped as implausible or for an unknown unit."""
        dropped_values: list[DroppedValue] = []
        self._observations.dropped_values = dropped_values
        try:
            return self.parse(document, is_backfill), dropped_values
        finally:
            self._observations.dropped_values = None

    def _parse_document(self, document: bytes, is_backfill: bool) -> list[Fact | Rejection]:
        """Parse a Bundle, or a resource that lacks an id or failed to decode. This is the slow path."""
        results: list[Fact | Rejection] = []
        for extracted in extract_resources(document, self._context.site.base_urls):
            if isinstance(extracted, Rejection):
                results.append(extracted)
                continue
            try:
                results += self._parse_extracted(extracted, is_backfill)
            except InvalidRecordError as error:
                results.append(Rejection(str(error), extracted.body, extracted.entry))
        return results

    def _parse_extracted(self, extracted: ExtractedResource, is_backfill: bool) -> list[Fact]:
        """Return the facts of an extracted resource or deletion. An unsupported type is counted and
        skipped.
        """
        resource_type = extracted.resource.partition("/")[0]
        if resource_type not in READ_TYPES:
            self.stats.skipped[resource_type[:64]] += 1
            return []
        if not extracted.deleted:
            return self._parse_with_contained(
                decode_document(_RESOURCE_DECODER, extracted.body), extracted.body, is_backfill
            )
        deleted_at = self._context.times.parse_latest(extracted.deleted_at, "response.lastModified")
        self.stats.read["deletion"] += 1
        return [Tombstone(extracted.resource, extracted.resource, deleted_at, None, 0.0, deleted=True)]

    def _parse_with_contained(self, parsed: SupportedResource, body: bytes, is_backfill: bool) -> list[Fact]:
        """Return the facts of `parsed` and of the Conditions and Observations that it contains."""
        resource = self._context.container = format_reference(type(parsed).__name__, parsed.id or "")
        facts = self._parse_resource(parsed, resource, body, is_backfill)
        contained = getattr(parsed, "contained", ())
        if (
            not (contained and has_clinical_content(contained))
            or getattr(parsed, "status", None) in _RETRACTED_STATUSES
        ):
            return facts
        contained_facts = self._parse_contained(resource, body, contained)
        if (
            contained_facts
            and all(fact.key == resource for fact in facts)
            and not isinstance(parsed, Patient)
        ):
            # Share the contained facts' key, so that later versions and a deletion are linked to them.
            key = next((fact.key for fact in contained_facts if fact.key != fact.resource), resource)
            facts = [
                replace(fact, key=key) for fact in facts or [self._make_version_marker(parsed, resource)]
            ]
        return facts + contained_facts

    def _parse_contained(self, container: str, body: bytes, contained: tuple[Contained, ...]) -> list[Fact]:
        """Return the facts of the resources contained in `body`. An invalid one is counted and dropped."""
        facts: list[Fact] = []
        for resource, contained_body in split_contained(container, body, contained):
            try:
                facts += self._parse_resource(
                    decode_document(_RESOURCE_DECODER, contained_body), resource, contained_body, False
                )
            except InvalidRecordError as error:  # Keep the container, which may be a discharge.
                self.stats.dropped[f"contained resources that are unusable: {error}"[:MAX_TEXT_LENGTH]] += 1
        return facts

    def _make_version_marker(self, parsed: SupportedResource, resource: str) -> Fact:
        """Return a fact without values that records only the version of the container `parsed`."""
        return ObservationFact(
            resource, resource, *self._context.parse_version_info(parsed.meta), available_at=inf
        )

    def _parse_resource(
        self, parsed: SupportedResource, resource: str, body: bytes, is_backfill: bool
    ) -> list[Fact]:
        """Return the facts of `parsed` itself, using the parser for its type. `resource` is its `Type/id`."""
        if isinstance(parsed, Observation):
            return self._observations.parse(parsed, resource)
        resource_type, context = type(parsed).__name__, self._context
        if isinstance(parsed, Encounter):
            facts = parse_encounter(parsed, resource, compute_digest(body), is_backfill, context)
        elif isinstance(parsed, Condition):
            facts = parse_condition(parsed, resource, compute_digest(body), context)
        elif isinstance(parsed, Patient):
            facts = parse_patient(parsed, resource, compute_digest(body), context)
        elif isinstance(parsed, Linkage):
            facts = parse_linkage(parsed, resource, context)
        elif isinstance(parsed, Medication):
            facts = parse_medication(parsed, resource, context)
        elif isinstance(parsed, Coverage):
            facts = parse_coverage(parsed, resource, context)
        elif isinstance(parsed, DiagnosticReport):
            is_first_version = parsed.meta is not None and str(parsed.meta.version_id) == "1"
            facts = [] if is_first_version else [self._make_version_marker(parsed, resource)]
        else:
            facts = parse_therapy(parsed, resource, context)
        for fact in facts:
            truncate_fact(fact, body, self.stats)
        self.stats.read[resource_type] += 1
        return facts
