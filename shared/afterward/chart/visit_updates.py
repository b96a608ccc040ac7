"""Folding the ADT and BAR messages of one visit number into versions of an `EncounterFact`."""

from collections import Counter
from collections.abc import Container
from typing import Any

from msgspec.structs import replace

from afterward.chart.facts import EncounterFact, Fact, SentCodes, Tombstone, VisitUpdate
from afterward.chart.versions import MAX_CLOCK_SKEW
from afterward.site_config.schema import Site
from afterward.timestamps import DAY, Timestamp

DISPOSITION_FIELDS = ("disposition", "unmapped_disposition")
NO_START = "Encounters without period.start"
EARLY_END = "ends of Encounters that are not after their start"

_ADMITTING_EVENTS = ("admit", "change_class")
_DISCHARGE_FIELDS = ("end", "destination", *DISPOSITION_FIELDS)


class _Visit:
    """The state of one visit while its updates are applied."""

    def __init__(self, resource: str, first_update: EncounterFact) -> None:
        self.resource = resource
        self.key = first_update.key
        """The patient's key in the latest update."""
        self.first_sent = first_update.updated or 0.0
        self.fields = EncounterFact(resource, first_update.key, None, None, 0.0)
        """The latest value of each field, before the site's rules are applied."""
        self.keys = {first_update.key}
        self.codes: dict[str, SentCodes] = {}
        self.is_planned = False
        self.cancelled_end: Timestamp | None = None
        """The end of a cancelled discharge, which later updates may still carry."""
        self.before_admission: tuple[EncounterFact, dict[str, SentCodes]] | None = None
        """The fields and codes of a visit that was admitted from another class, for an A11 to restore."""
        self.versions: list[EncounterFact] = []

    def apply(self, fact: EncounterFact, update: VisitUpdate) -> None:
        """Apply the event and the changed fields of one message."""
        event, before = update.event, self.fields
        changes: dict[str, Any] = {name: getattr(fact, name) for name in update.changes}
        if event == "cancel" and self.before_admission:
            (self.fields, self.codes), self.before_admission = self.before_admission, None
            return
        if before.state == "cancelled" and event not in _ADMITTING_EVENTS:
            return
        self._keep_exact_times(changes, fact, update)
        if event in _ADMITTING_EVENTS:
            self._admit(changes, update)
        elif event == "cancel":
            changes["state"] = "cancelled"
        elif event == "cancel_discharge":
            self.cancelled_end = before.end or fact.end
            changes |= dict.fromkeys(_DISCHARGE_FIELDS) | {"state": "open"}
        elif event == "discharge":
            known_end = before.end if before.state == "finished" else None
            changes |= {"state": "finished", "end": changes.get("end") or known_end or update.event_time}
            self.is_planned, self.cancelled_end = False, None
        elif event == "plan":
            self.is_planned = not self.versions
        if event in ("admit", "update"):
            self._apply_reported_end(changes, fact)
        self.fields = replace(before, **changes)
        self.codes = self.codes | update.codes

    def _keep_exact_times(self, changes: dict[str, Any], fact: EncounterFact, update: VisitUpdate) -> None:
        """Replace a date in `changes`, as billing systems send, with the time that is known on that day."""
        before = self.fields
        if self.versions and fact.start < before.start <= fact.available_at:
            changes |= {"start": before.start, "available_at": before.available_at}
        known_end = before.end if before.state == "finished" else None
        if update.event != "discharge":
            known_end = known_end or self.cancelled_end
        if known_end and fact.end and update.earliest_end and update.earliest_end <= known_end <= fact.end:
            changes["end"] = known_end

    def _admit(self, changes: dict[str, Any], update: VisitUpdate) -> None:
        """Add to `changes` the effects of an admission, a registration or a change of class."""
        before = self.fields
        has_begun = bool(self.versions) and before.state != "cancelled"
        is_admitted_now = before.kind not in ("inpatient", "unknown") and changes.get("kind") == "inpatient"
        if has_begun and is_admitted_now:
            self.before_admission = before, self.codes
        # Leaving the ED for a ward does not end the stay, but a class that is corrected later reopens none.
        is_continued = (
            before.state != "finished"
            or changes.get("start", 0.0) >= (before.end or 0.0)
            or (before.kind == "emergency" and update.event_time <= (before.end or 0.0) + DAY)
        )
        if (is_admitted_now and is_continued) or before.state == "cancelled":
            changes |= dict.fromkeys(_DISCHARGE_FIELDS) | {"state": "open"}
        if not changes.get("start") and ("start" in changes or not (has_begun and before.start)):
            changes |= {"start": update.event_time, "available_at": update.event_time}
        self.is_planned = False

    def _apply_reported_end(self, changes: dict[str, Any], fact: EncounterFact) -> None:
        """Adjust `changes` for an end in a message that is no discharge. A past end finishes the visit."""
        end = changes.get("end")
        if end is not None and end == self.cancelled_end:
            for name in _DISCHARGE_FIELDS:
                changes.pop(name, None)
        elif end is not None and end <= _get_latest_past_time(fact):
            changes["state"], self.is_planned = "finished", False
        elif self.fields.state == "finished" and "state" not in changes:
            changes.pop("end", None)  # Neither a cleared nor an expected end undoes a discharge.

    def add_version(self, fact: EncounterFact, update: VisitUpdate, site: Site) -> None:
        """Append the visit as it is after the message `fact`, unless it has not begun."""
        is_in_future = update.event == "update" and self.fields.start > _get_latest_past_time(fact)
        is_only_renumbered = update.previous_resource is not None and not self.fields.start
        if self.is_planned or ((is_in_future or is_only_renumbered) and not self.versions):
            return
        visit = replace(
            self.fields,
            key=fact.key,
            updated=fact.updated,
            version=len(self.versions),
            arrival=fact.arrival,
            is_backfill=fact.is_backfill,
        )
        codes = self.codes
        types = codes.get("type", ()) + codes.get("service", ())
        for rule in reversed(site.encounters):
            if rule.when.matches(
                [update.identifier_system], codes.get("class", ()), codes.get("priority", ()), types
            ):
                visit.kind, visit.priority = rule.kind or visit.kind, rule.priority or visit.priority
        if visit.kind != "unknown":
            visit.unmapped_class = None
        if visit.kind != "inpatient":
            visit.unmapped_disposition = None
        if visit.end is not None and is_early_end(visit.start, visit.end, visit.kind):
            visit.early_end, visit.end = visit.end, None
        if visit.end is not None:
            visit.available_at = min(visit.available_at, visit.end)
        self.versions.append(visit)

    def is_followed_by(self, fact: EncounterFact, update: VisitUpdate) -> bool:
        """Return whether `fact` begins another visit under this one's number, as with a reused account."""
        end = self.fields.end
        if update.event not in ("admit", "plan") or self.fields.state != "finished" or end is None:
            return False
        start = fact.start or update.event_time
        is_admitted_now = self.fields.kind != "inpatient" and fact.kind == "inpatient"
        return start > end + (DAY if is_admitted_now else 0)

    def is_different_visit(self, fact: EncounterFact, update: VisitUpdate) -> bool:
        """Return whether `fact`, of another patient, has this visit's number without describing it."""
        if self.fields.state == "cancelled" or not self.fields.start:
            return False
        if update.event == "admit":
            return fact.start != self.fields.start
        return bool(fact.start) and abs(fact.start - self.fields.start) > DAY


def is_early_end(start: Timestamp, end: Timestamp, kind: str) -> bool:
    """Return whether `end` is implausible for a visit of `kind` that began at `start`."""
    return end < start or (end == start and kind == "inpatient")


def _get_latest_past_time(fact: EncounterFact) -> Timestamp:
    """Return the latest time that the message `fact` can report as past."""
    return (fact.updated or 0.0) + MAX_CLOCK_SKEW


class VisitHistory:
    """The visits with the number of `resource`: one, unless it is used again later or by another patient.

    `merged_keys` has the keys of merged patients, whose visits continue under another key.
    """

    def __init__(self, resource: str, site: Site, merged_keys: Container[str]) -> None:
        self._resource, self._site, self._merged_keys = resource, site, merged_keys
        self._visits: list[_Visit] = []
        self._reasons: dict[str, tuple[str, ...]] = {}

    def apply(self, fact: EncounterFact) -> None:
        """Apply the next update in order. A FHIR version sets every field."""
        visit = self._find_visit(fact)
        if visit is None:
            suffix = f".{len(self._visits) + 1}" if self._visits else ""
            self._visits.append(visit := _Visit(self._resource + suffix, fact))
        visit.key = fact.key
        visit.keys.add(fact.key)
        if fact.update is None:
            visit.fields = replace(fact, resource=visit.resource)
            visit.versions.append(visit.fields)
        else:
            visit.apply(fact, fact.update)
            visit.add_version(fact, fact.update, self._site)

    def _find_visit(self, fact: EncounterFact) -> _Visit | None:
        """Return the visit that `fact` describes, or None if it begins one."""
        patient_visits = [visit for visit in self._visits if fact.key in visit.keys]
        visits = patient_visits or self._visits
        if same_start := [visit for visit in visits if fact.start and visit.fields.start == fact.start]:
            return same_start[-1]
        if not visits or fact.update is None:
            return visits[-1] if visits else None
        visit = visits[-1]
        is_same_patient = bool(patient_visits) or visit.key in self._merged_keys
        if not is_same_patient and visit.is_different_visit(fact, fact.update):
            return None
        return None if visit.is_followed_by(fact, fact.update) else visit

    def find_owner(self, key: str, sent: Timestamp) -> tuple[str, str]:
        """Return the resource and current key of the visit in a message about `key` sent at `sent`."""
        visits = [visit for visit in self._visits if key in visit.keys]
        if not visits and key in self._merged_keys:
            visits = self._visits
        if not visits:
            return self._resource, key
        visit = next((visit for visit in reversed(visits) if visit.first_sent <= sent), visits[0])
        return visit.resource, visit.key

    def set_reasons(self, resource: str, conditions: tuple[str, ...]) -> None:
        """Record `conditions` as the principal and admitting diagnoses of the visit `resource`."""
        self._reasons[resource] = conditions

    def list_versions(self, dropped_counts: Counter[str]) -> list[Fact]:
        """Return the versions of every visit. One without a start is a tombstone, in `dropped_counts`."""
        facts: list[Fact] = []
        for visit in self._visits:
            if not visit.versions:
                continue
            last = visit.versions[-1]
            if last.state == "cancelled":
                facts.append(last)
            elif not last.start:
                dropped_counts[NO_START] += 1
                facts.append(
                    Tombstone(last.resource, last.key, last.updated, None, last.arrival, has_no_start=True)
                )
            else:
                last.reason_resources += self._reasons.get(visit.resource, ())
                if last.early_end is not None:
                    dropped_counts[EARLY_END] += 1
                facts += (
                    version for version in visit.versions if version.start and version.state != "cancelled"
                )
        return facts
