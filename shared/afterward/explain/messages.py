"""Parse one patient's messages again, to find what the facts do not retain: dropped and rejected input."""

import re
from collections import Counter
from collections.abc import Collection, Iterator

from msgspec import json

from afterward.chart.storage_keys import PATIENT_KEY_PREFIX, is_identifier_key
from afterward.errors import InvalidRecordError
from afterward.explain.inputs import describe_unmapped_code
from afterward.explain.model import Finding, Rule
from afterward.fhir.bundles import Rejection, extract_resources
from afterward.hl7v2.document_parser import DocumentParser
from afterward.hl7v2.splitting import is_hl7v2, split_messages
from afterward.site_config.schema import Site


class MessageScanner:
    """Counts the findings in the messages of the patient who has the storage `keys` and `identifiers`.

    `identifiers` are the patient's ids and record numbers.
    """

    def __init__(self, site: Site, keys: Collection[str], identifiers: Collection[str]) -> None:
        self.finding_counts: Counter[Finding] = Counter()
        self._site, self._keys, self._parser = site, keys, DocumentParser(site)
        self._spellings = {
            spelling
            for identifier in identifiers
            for spelling in (identifier.encode(), json.encode(identifier)[1:-1])
        }
        pattern = b"(?:%s)" % b"|".join(map(re.escape, self._spellings))
        self._reference = re.compile(
            rb'(?:Patient\\?/|urn:uuid:|Patient\?identifier=(?:[^"]*\|)?)%s["/\\]' % pattern
            + rb'|"(?:subject|patient)"\s*:\s*\{[^{}]*\{[^{}]*"value"\s*:\s*"%s"' % pattern
            # PID-3 of an HL7 v2 message
            + rb"|[\r\n]PID\|[^|]*\|[^|]*\|(?:[^|]*~)?%s[|^~]" % pattern
        )
        self._patient_type = re.compile(rb'"resourceType"\s*:\s*"Patient"')
        self._patient_id = re.compile(rb'"(?:id|value)"\s*:\s*"%s"' % pattern)
        self._seen_hashes: set[int] = set()

    def is_candidate(self, text: bytes) -> bool:
        """Return whether `text` contains one of the patient's identifiers. This is a fast prefilter."""
        return any(spelling in text for spelling in self._spellings)

    def scan_document(self, document: bytes, location: str | None) -> None:
        """Count the findings of the patient's resources in `document`.

        Rejections are reported with `location`, or are skipped if it is None.
        """
        if not self.is_candidate(document):
            return
        for body in self._split_document(document):
            if not self.is_candidate(body) or (body_hash := hash(body)) in self._seen_hashes:
                continue
            self._seen_hashes.add(body_hash)
            for counts in vars(self._parser.stats).values():
                counts.clear()
            results = self._parser.parse(body)
            subject_keys = {
                result.key
                for result in results
                if not isinstance(result, Rejection)
                and (result.key.startswith(PATIENT_KEY_PREFIX) or is_identifier_key(result.key))
            }
            if subject_keys.isdisjoint(self._keys) and (subject_keys or not self._references_patient(body)):
                continue
            self.finding_counts.update(self._iter_stats_findings())
            for result in results:
                if location and isinstance(result, Rejection):
                    self._add_rejection(result.reason, location)

    def scan_dead_letter(self, record: bytes, reason: str, location: str) -> None:
        """Count a rejection for `reason` at `location`, if `record` is the patient's."""
        if self.is_candidate(record) and self._references_patient(record):
            self._add_rejection(reason, location)

    def _add_rejection(self, reason: str, location: str) -> None:
        self.finding_counts[Finding(Rule.REJECTED, f"{location}: {reason}.")] += 1

    def _references_patient(self, body: bytes) -> bool:
        """Return whether `body`, which gave no fact with a subject, is or references the patient."""
        return bool(
            self._reference.search(body)
            or (self._patient_type.search(body) and self._patient_id.search(body))
        )

    def _split_document(self, document: bytes) -> list[bytes]:
        """Return each resource or message of `document`, since a Bundle or batch has several patients."""
        if is_hl7v2(document):
            return split_messages(document)
        try:
            return [
                part.record if isinstance(part, Rejection) else part.body
                for part in extract_resources(document, self._site.base_urls)
            ]
        except InvalidRecordError:
            return [document]

    def _iter_stats_findings(self) -> Iterator[Finding]:
        """Yield a finding for each count in the parser's statistics."""
        stats = self._parser.stats
        for role, system, code in stats.unmapped.elements():
            if code:
                yield describe_unmapped_code(role, f"{system or ''}|{code}")
            else:
                yield Finding(Rule.DROPPED, f"A {role} without a code.")
        for analyte, unit in stats.unknown_units.elements():
            problem = f'in the unknown unit "{unit}"' if unit else "without a unit"
            remedy = "Map it under [codes.units]." if unit else "Give the code a `unit` under [codes.labs]."
            yield Finding(Rule.DROPPED, f"A value of {analyte} {problem}.", remedy)
        for analyte, _ in stats.implausible.elements():
            yield Finding(Rule.DROPPED, f"A value of {analyte} outside the plausible range.")
        for resource_type in stats.skipped.elements():
            yield Finding(Rule.DROPPED, f"The type {resource_type} is not read.")
        for reason in stats.dropped.elements():
            yield Finding(Rule.DROPPED, f"{reason}.")
