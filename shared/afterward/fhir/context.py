"""State and helpers that the parsers of all resource types share."""

from collections.abc import Callable, Iterable
from functools import lru_cache

from afterward.chart.facts import Tombstone
from afterward.chart.storage_keys import CONTAINED
from afterward.errors import InvalidRecordError
from afterward.fhir import references
from afterward.fhir.datetimes import DateTimeParser
from afterward.fhir.parse_stats import CodeRole, ParseStats
from afterward.fhir.resources import Coding, Contained, Meta, NamedCoding, Reference
from afterward.site_config.code_resolver import CodeResolver
from afterward.site_config.schema import Site
from afterward.timestamps import Timestamp

type Lookup[T] = Callable[[str | None, str | None], T | None]
type Codings = tuple[Coding, ...] | tuple[NamedCoding, ...]

type VersionInfo = tuple[Timestamp | None, int | None, float]
"""A fact's `updated`, `version` and `arrival`."""

_UNVERSIONED: VersionInfo = (None, None, 0.0)
_MAX_CODE_LABEL_LENGTH = 200


class ParseContext:
    """The site configuration, counters and caches of one `FhirParser`."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.stats = ParseStats()
        self.times = DateTimeParser(site, self.stats)
        self.code_resolver = CodeResolver(site.codes)
        self.unmapped_count = 0
        """Calls of `count_unmapped`. Unlike `stats`, it is never cleared."""
        self.container = ""
        """`Type/id` of the resource being parsed, which a reference such as `#dx1` is local to."""

    def parse_version_info(self, meta: Meta | None) -> VersionInfo:
        """Return `(updated, version, arrival)` from `meta.lastUpdated` and `meta.versionId`.

        `arrival` is 0 until the fact is stored.
        """
        if meta is None:
            return _UNVERSIONED
        updated = self.times.parse_latest(meta.last_updated, "meta.lastUpdated")
        return updated, _parse_version_number(meta.version_id), 0.0

    def resolve_reference(self, reference: Reference | None, kind: str) -> str | None:
        """Return the key of the resource of type `kind` that `reference` points to, or None.

        A contained Condition's key begins with that of its container.
        """
        if kind == "Condition" and reference and (url := reference.reference) and url.startswith(CONTAINED):
            return self.container + url
        return references.resolve_reference(reference, kind, self.site.base_urls)

    def resolve_subject(
        self, reference: Reference | None, contained: tuple[Contained, ...] = ()
    ) -> str | None:
        """Return the key of the patient that `reference` points to, or None if it is not a patient.

        Raises `InvalidRecordError` if `reference` is None.
        """
        if reference is None:
            raise InvalidRecordError("it names no patient")
        if (url := reference.reference) and not reference.type and references.is_plain_patient(url):
            return url
        key = references.resolve_reference(reference, "Patient", self.site.base_urls, contained)
        if key is None:
            self.stats.dropped["resources whose subject is not a patient, or has no id or identifier"] += 1
        elif url and url.startswith(references.URN):
            self.stats.repaired["urn:uuid references that no Bundle resolved, read as ids"] += 1
        return key

    def build_tombstone(self, resource: str, meta: Meta | None) -> Tombstone:
        """Return a fact that retracts `resource`. Its key is the resource's, so it needs no valid subject."""
        return Tombstone(resource, resource, *self.parse_version_info(meta))

    def resolve_groups(
        self, codings: Codings, lookup: Lookup[tuple[str, ...]], role: CodeRole | None
    ) -> set[str]:
        """Return the union of the code groups that `lookup` gives for `codings`.

        If `role` is set and no coding is recognized, the concept is counted as unmapped in that role.
        """
        matches = [groups for coding in codings if (groups := lookup(coding.system, coding.code)) is not None]
        if role and not matches:
            self.count_unmapped(role, codings)
        return {group for groups in matches for group in groups}

    def count_unmapped(self, role: CodeRole, codings: Codings) -> None:
        """Count a concept as unmapped, under the first of its `codings`."""
        self.unmapped_count += 1
        first = codings[0] if codings else Coding()
        self.stats.count_unmapped(role, first.system, first.code)


@lru_cache(maxsize=1000)
def _parse_version_number(version: str | int | None) -> int | None:
    """Return `meta.versionId` as an integer, or None if it is not a number of at most 18 digits."""
    text = str(version)
    return int(text) if text.isdecimal() and len(text) < 19 else None


def format_first_code(codings: Iterable[Coding | NamedCoding]) -> str | None:
    """Return the first of `codings` that has a code as `system|code`, or None."""
    labels = (f"{coding.system or ''}|{coding.code}" for coding in codings if coding.code)
    return next((label[:_MAX_CODE_LABEL_LENGTH] for label in labels), None)


def resolve_codings[T](codings: Iterable[Coding | NamedCoding], lookup: Lookup[T]) -> list[T]:
    """Return the results of `lookup` for `codings`, in order, omitting None."""
    return [result for coding in codings if (result := lookup(coding.system, coding.code)) is not None]
