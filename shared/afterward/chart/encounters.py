"""Deduplication of one patient's encounters, and resolution of the references between them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from afterward.chart.facts import DiagnosisFact, EncounterFact, Fact
from afterward.chart.versions import get_creation_order, select_latest_version
from afterward.timestamps import DAY, HOUR, Timestamp

_HOSPITAL_KINDS = ("inpatient", "emergency", "observation")


def get_encounter_id(visit: EncounterFact) -> str:
    return visit.resource.removeprefix("Encounter/")


class _Ancestry(NamedTuple):
    """A summary of one visit and its `partOf` ancestors."""

    admission: EncounterFact | None = None
    """The outermost inpatient visit."""
    emergency: EncounterFact | None = None
    """The outermost ED visit."""
    non_acute: bool = False


class EncounterIndex:
    """One patient's deduplicated encounters, built from their latest versions and all `versions`."""

    def __init__(self, latest_versions: Iterable[EncounterFact], versions: Mapping[str, list[Fact]]) -> None:
        self.all: list[EncounterFact] = []
        """Oldest first."""
        self.undone_discharges: dict[str, set[Timestamp]] = {}
        """By resource, the ends that a later version reopened."""
        self._by_reference: dict[str, EncounterFact] = {}
        for duplicates in _group_duplicates(map(_infer_state, latest_versions), versions):
            all_versions = [
                version
                for duplicate in duplicates
                for version in versions.get(duplicate.resource, (duplicate,))
            ]
            if visit := _merge_duplicates(duplicates, all_versions):
                self.all.append(visit)
                self._by_reference.update((duplicate.resource, visit) for duplicate in duplicates)
                if len(all_versions) > 1 and visit.kind == "inpatient":
                    self.undone_discharges[visit.resource] = _find_reopened_ends(all_versions)
        self.all.sort(key=lambda visit: (visit.start, visit.resource))
        # A part, or the ED visit before an admission, may carry the admission's number.
        for visit in sorted(
            self.all, key=lambda visit: (visit.part_of is not None, visit.kind != "inpatient")
        ):
            for identifier in visit.identifiers:
                self._by_reference.setdefault(identifier, visit)
        self._first_visit_by_condition = {
            condition: visit for visit in reversed(self.all) for condition in visit.listed
        }
        self._ancestries: dict[str, _Ancestry] = {}

    def find_by_reference(self, reference: str | None) -> EncounterFact | None:
        """Return the visit with the resource name or identifier `reference`, or None."""
        return self._by_reference.get(reference) if reference else None

    def find_for_diagnosis(self, diagnosis: DiagnosisFact) -> EncounterFact | None:
        """Return the visit that `diagnosis` references or, if it is undated, the first that lists it."""
        if visit := self.find_by_reference(diagnosis.encounter):
            return visit
        is_undated = diagnosis.recorded is None and diagnosis.onset is None
        return self._first_visit_by_condition.get(diagnosis.resource) if is_undated else None

    def get_admission(self, visit: EncounterFact) -> EncounterFact | None:
        """Return the outermost inpatient visit among `visit` and its `partOf` ancestors, or None."""
        return self._get_ancestry(visit).admission

    def _get_ancestry(self, visit: EncounterFact) -> _Ancestry:
        """Return the ancestry of `visit`. It is memoized, so that each `partOf` link is followed once."""
        path: dict[str, EncounterFact] = {}
        ancestor: EncounterFact | None = visit
        while ancestor and ancestor.resource not in self._ancestries and ancestor.resource not in path:
            path[ancestor.resource] = ancestor
            ancestor = self.find_by_reference(ancestor.part_of)
        if ancestor and ancestor.resource in path:
            # A cycle has no root, so its inpatient visits (or else all of it) count as roots.
            cycle = list(path.values())[list(path).index(ancestor.resource) :]
            for root in [member for member in cycle if member.kind == "inpatient"] or cycle:
                self._ancestries[root.resource] = _extend_ancestry(_Ancestry(), root)
            return self._get_ancestry(visit)
        ancestry = self._ancestries[ancestor.resource] if ancestor else _Ancestry()
        for member in reversed(path.values()):
            ancestry = self._ancestries[member.resource] = _extend_ancestry(ancestry, member)
        return ancestry

    def list_admissions(self) -> list[EncounterFact]:
        """Return the top-level acute inpatient visits, oldest first.

        One without a disposition inherits that of the part that ends it.
        """
        admissions: dict[str, EncounterFact] = {}
        parts: list[tuple[str, EncounterFact]] = []
        for visit in self.all:
            if visit.kind == "inpatient":
                admission, _, non_acute = self._get_ancestry(visit)
                if admission and admission.resource != visit.resource:
                    parts.append((admission.resource, visit))
                elif not non_acute:
                    admissions[visit.resource] = visit
        for resource, part in reversed(parts):
            parent = admissions.get(resource)
            if parent and parent.end is not None and part.end is not None and part.end >= parent.end - HOUR:
                admissions[resource] = _inherit_disposition(parent, [part])
        return list(admissions.values())

    def iter_ed_visits(self) -> Iterator[EncounterFact]:
        """Yield the top-level ED visits, and the ED phase of each visit whose class has since changed."""
        for visit in self.all:
            if visit.kind == "emergency":
                if self._get_ancestry(visit).emergency is visit:
                    yield visit
            elif visit.emergency_from is not None and visit.kind in ("inpatient", "observation"):
                yield replace(visit, start=min(visit.emergency_from, visit.start), end=visit.start)


def _extend_ancestry(parent: _Ancestry, visit: EncounterFact) -> _Ancestry:
    """Return the ancestry of `visit`, given that of its `parent`."""
    return _Ancestry(
        parent.admission or (visit if visit.kind == "inpatient" else None),
        parent.emergency or (visit if visit.kind == "emergency" else None),
        parent.non_acute or (visit.kind == "other" and not visit.non_residential),
    )


def has_disposition(visit: EncounterFact) -> bool:
    return visit.disposition is not None or visit.unmapped_disposition is not None


def _inherit_disposition(visit: EncounterFact, sources: Iterable[EncounterFact]) -> EncounterFact:
    """Return `visit`, with a missing disposition filled from the first of `sources` that has one."""
    if has_disposition(visit) or (source := next(filter(has_disposition, sources), None)) is None:
        return visit
    return replace(
        visit,
        disposition=source.disposition,
        unmapped_disposition=source.unmapped_disposition,
        destination=visit.destination or source.destination,
    )


def _infer_state(visit: EncounterFact) -> EncounterFact:
    """Return `visit`, as finished if its state is unknown but it has an end and a disposition.

    Some senders give every Encounter the status `unknown`.
    """
    if visit.state == "unknown" and visit.end is not None and has_disposition(visit):
        return replace(visit, state="finished")
    return visit


def _find_reopened_ends(versions: Iterable[Fact]) -> set[Timestamp]:
    """Return the discharge times in an inpatient visit's `versions` that a later open version reversed."""
    visits = [
        _infer_state(version)
        for version in versions
        if isinstance(version, EncounterFact) and version.kind == "inpatient"
    ]
    open_versions = [version for version in visits if version.state == "open"]
    if not open_versions:
        return set()
    reopened = select_latest_version(open_versions)
    return {
        version.end
        for version in visits
        if version.state == "finished"
        and version.end is not None
        and select_latest_version([version, reopened]) is reopened
    }


def _has_ended(visit: EncounterFact) -> bool:
    return visit.state == "finished" and visit.end is not None


def _has_no_status(visit: EncounterFact) -> bool:
    """Return whether `visit` has neither status nor end, like one converted from a lab result message."""
    return visit.state == "unknown" and visit.end is None


def _is_class_change(visit: EncounterFact, previous: EncounterFact) -> bool:
    """Return whether `visit` is `previous` under a new class, such as an ED visit that became inpatient."""
    if _has_ended(previous) or get_creation_order(visit) < get_creation_order(previous):
        return False
    if previous.kind == "inpatient":
        return visit.kind != "emergency" and visit.start == previous.start and not _has_ended(visit)
    return visit.kind in _HOSPITAL_KINDS


def _is_distinct_visit(visit: EncounterFact, duplicates: Sequence[EncounterFact]) -> bool:
    """Return whether `visit` is a different visit from `duplicates`, despite having the same number."""
    ends = [duplicate.end for duplicate in duplicates if _has_ended(duplicate)]
    if visit.state == "cancelled":
        return bool(ends)
    previous = duplicates[-1]
    have_known_kinds = not any(
        encounter.kind == "unknown" or _has_no_status(encounter) for encounter in (visit, previous)
    )
    if have_known_kinds and visit.kind != previous.kind:
        return not _is_class_change(visit, previous)
    if _has_ended(visit) and _has_ended(previous) and visit.end != previous.end:
        return True
    if visit.start == duplicates[0].start or visit.end in ends:
        return False
    if visit.state == "finished" and visit.end is None:
        return False
    if visit.kind == duplicates[-1].kind == "outpatient":  # Many are never closed.
        return bool(ends) or (not _has_no_status(visit) and visit.start - duplicates[-1].start >= DAY)
    return bool(ends) and not _has_no_status(visit)


def _group_duplicates(
    latest_versions: Iterable[EncounterFact], versions: Mapping[str, list[Fact]]
) -> Iterator[list[EncounterFact]]:
    """Yield groups of encounters that describe the same visit, matched by their first identifier.

    Some converters give a visit a new id in each message; others give a series of visits the same number.
    """
    by_number: dict[str, list[EncounterFact]] = defaultdict(list)
    for visit in latest_versions:
        # A visit that was cancelled under its own id does not cancel others with its number.
        visit_versions = versions.get(visit.resource, ())
        is_cancelled_by_id = visit.state == "cancelled" and any(
            getattr(encounter, "state", "") != visit.state for encounter in visit_versions
        )
        if visit.identifiers and not visit.part_of and not is_cancelled_by_id:
            by_number[visit.identifiers[0]].append(visit)
        else:
            yield [visit]
    for visits in by_number.values():
        creation_orders = {
            visit.resource: min(map(get_creation_order, versions.get(visit.resource, (visit,))))
            for visit in visits
        }
        visits.sort(
            key=lambda encounter: (
                encounter.state == "cancelled",
                encounter.start,
                creation_orders[encounter.resource],
                encounter.resource,
            )
        )
        groups: list[list[EncounterFact]] = []
        # Other kinds of visit may lie between duplicates, so the last group of each kind is a candidate.
        candidates: dict[str, list[EncounterFact]] = {}
        for visit in visits:
            ordered = sorted(candidates.values(), key=lambda group: group[-1].kind != visit.kind)
            duplicates = next((group for group in ordered if not _is_distinct_visit(visit, group)), [])
            if not duplicates:
                groups.append(duplicates)
            duplicates.append(visit)
            candidates = {kind: group for kind, group in candidates.items() if group is not duplicates}
            candidates[visit.kind] = duplicates
        yield from groups


def _merge_duplicates(
    duplicates: Sequence[EncounterFact], all_versions: Sequence[Fact]
) -> EncounterFact | None:
    """Merge the `duplicates` of one visit into one fact, or return None if the visit is cancelled.

    `all_versions` has every version of every duplicate.
    """
    first, visit = duplicates[0], select_latest_version(duplicates)
    if visit.state == "cancelled":
        return None
    if len(all_versions) == 1:
        return visit
    if visit.kind in _HOSPITAL_KINDS:  # A pre-admission or a clinic visit may have had the number first.
        first = next(duplicate for duplicate in duplicates if duplicate.kind in _HOSPITAL_KINDS)
    # A converter may give the message's own time as the start.
    corrected = [
        replace(duplicate, end=duplicate.early_end)
        if duplicate.early_end and duplicate.early_end > first.start
        else duplicate
        for duplicate in duplicates
    ]
    visit = select_latest_version(corrected)
    if _has_no_status(visit):
        with_status = select_latest_version(
            [duplicate for duplicate in corrected if not _has_no_status(duplicate)] or [visit]
        )
        visit = (
            with_status
            if with_status.state in ("finished", "cancelled") or with_status.kind != visit.kind
            else visit
        )
    if visit.state == "cancelled":
        return None
    if visit.state == "finished" and visit.end is None:
        visit = select_latest_version(
            [duplicate for duplicate in corrected if _has_ended(duplicate)] or [visit]
        )
    if visit.end is not None:
        visit = _inherit_disposition(
            visit, (duplicate for duplicate in reversed(corrected) if duplicate.end == visit.end)
        )
    ed_start_times = [
        version.start
        for version in all_versions
        if isinstance(version, EncounterFact) and version.kind == "emergency"
    ]
    return replace(
        visit,
        resource=duplicates[0].resource,
        kind=first.kind if visit.kind == "unknown" else visit.kind,
        priority=visit.priority
        or next((duplicate.priority for duplicate in reversed(duplicates) if duplicate.priority), None),
        start=first.start,
        available_at=first.available_at,
        emergency_from=visit.emergency_from or min(ed_start_times, default=None),
    )
