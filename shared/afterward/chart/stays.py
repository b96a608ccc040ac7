"""Grouping of consecutive inpatient visits into stays."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from datetime import tzinfo
from itertools import accumulate, pairwise
from math import inf
from operator import attrgetter
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from afterward.chart.death import Death
from afterward.chart.encounters import EncounterIndex, get_encounter_id, has_disposition
from afterward.chart.facts import EncounterFact
from afterward.chart.interval_index import IntervalIndex
from afterward.events import Disposition
from afterward.timestamps import DAY, HOUR, Timestamp, get_day_end, to_local_date

_MAX_GAP_SECONDS = 6 * HOUR
_MAX_TRANSFER_GAP_SECONDS = 24 * HOUR
_MAX_ED_VISIT_SECONDS = 48 * HOUR
"""The longest assumed duration of an ED visit without an end."""
_MAX_OPEN_STAY_SECONDS = 60 * DAY
_CONTINUING_DISPOSITIONS = ("acute-transfer", "still-a-patient")
"""Dispositions after which the patient is still in acute care."""
_get_start = attrgetter("start")

type ContinuationRule = Literal["short-gap", "transfer", "not-ended"]


class Stay(Struct):
    """One continuous period in acute inpatient care, including transfers."""

    visits: list[EncounterFact]
    """Its top-level visits, oldest first."""
    last: EncounterFact
    """The visit that ends the stay, or that is still open."""
    end: Timestamp | None
    """None while the patient is in hospital."""
    discharged: bool = False
    disposition: Disposition | None = None
    unmapped_disposition: str | None = None
    destination: str | None = None
    end_is_missing: bool = False
    """No end was sent, so `end` is the start of the next stay."""
    continuation_rules: tuple[ContinuationRule, ...] = ()
    """The rule by which each visit after the first continues the stay."""

    @property
    def encounter(self) -> str:
        return get_encounter_id(self.visits[0])

    @property
    def start(self) -> Timestamp:
        return self.visits[0].start

    @property
    def recorded_end(self) -> Timestamp | None:
        """`end`, or with `end_is_missing` the last time at which a record has the patient in hospital."""
        if self.end is None or not self.end_is_missing:
            return self.end
        ends = (visit.end for visit in self.visits if visit.end is not None and visit.end <= self.end)
        return max(self.visits[-1].start, *ends, self.start)


def drop_future_end(visit: EncounterFact, watermark: Timestamp) -> EncounterFact:
    """Return `visit` without its end if that is after `watermark`.

    If the end is within 60 days, and so is plausible, the visit's state becomes open.
    """
    if visit.end is None or visit.end <= watermark:
        return visit
    return replace(
        visit, end=None, state="open" if visit.end <= watermark + _MAX_OPEN_STAY_SECONDS else visit.state
    )


def find_undone_discharges(stay: Stay, visits: EncounterIndex, now: Timestamp) -> tuple[Timestamp, ...]:
    """Return the discharge times of `stay` up to `now` that were reversed, sorted.

    Either a later version reopened the visit, or the patient returned soon enough to continue the stay.
    """
    ends = {end for visit in stay.visits for end in visits.undone_discharges.get(visit.resource, ())}
    latest_end = -inf
    for visit, next_visit in pairwise(stay.visits):
        latest_end = max(latest_end, inf if visit.end is None else visit.end)
        if visit.end == latest_end < next_visit.start and visit.disposition not in _CONTINUING_DISPOSITIONS:
            ends.add(latest_end)
    return tuple(sorted(end for end in ends if end <= now))


def get_latest_admission_time(emergency: EncounterFact) -> Timestamp:
    """Return the latest start time of a stay that the ED visit `emergency` can have led to."""
    return (
        emergency.start + _MAX_ED_VISIT_SECONDS if emergency.end is None else emergency.end + _MAX_GAP_SECONDS
    )


def is_followed_by_admission(emergency: EncounterFact, admission: EncounterFact) -> bool:
    """Return whether `admission` started during or shortly after the ED visit `emergency`.

    An admission that has only a date may have started at any time of that day.
    """
    return emergency.start <= admission.available_at and admission.start <= get_latest_admission_time(
        emergency
    )


class StayHistory:
    """Point-in-time lookup of stays. Stays that no later data can change are built only once."""

    def __init__(
        self,
        admissions: list[EncounterFact],
        emergencies: IntervalIndex[EncounterFact],
        death: Death | None,
        zone: tzinfo,
    ) -> None:
        self._zone = zone
        self._admissions, self._emergencies, self._death = admissions, emergencies, death
        self._final_stays = _build_stays(inf, admissions, emergencies, death, zone)
        self._first_visit_indices = [0, *accumulate(len(stay.visits) for stay in self._final_stays)]
        self._latest_end = list(
            accumulate((max(stay.start, stay.end or inf) for stay in self._final_stays), max)
        )
        # A stay is final once all of it is known, and so is the first visit of the next.
        last_change_times = (
            max(max(visit.available_at, visit.end or -inf) for visit in (*stay.visits, next_stay.visits[0]))
            for stay, next_stay in pairwise(self._final_stays)
        )
        self._final_at = list(accumulate(last_change_times, max))

    def get_stays(self, now: Timestamp, since: Timestamp) -> list[Stay]:
        """Return the stays as known at `now`, oldest first.

        Final stays that ended before `since` may be omitted.
        """
        final_count = bisect_right(self._final_at, now)
        started_count = bisect_right(self._admissions, now, key=_get_start)
        remaining_admissions = self._admissions[self._first_visit_indices[final_count] : started_count]
        recent = self._final_stays[bisect_left(self._latest_end, since) : final_count]
        return recent + _build_stays(now, remaining_admissions, self._emergencies, self._death, self._zone)


def _build_stays(
    now: Timestamp,
    admissions: Sequence[EncounterFact],
    emergencies: IntervalIndex[EncounterFact],
    death: Death | None,
    zone: tzinfo,
) -> list[Stay]:
    """Group `admissions`, which are sorted by start, into stays, using only data available at `now`."""
    stays: list[Stay] = []
    for visit in admissions:
        if visit.available_at > now:
            continue
        end = visit.end if visit.end is not None and visit.end <= now and visit.state != "open" else None
        stay = stays[-1] if stays else None
        if stay and (rule := _find_continuation_rule(stay, visit, end, emergencies, zone)):
            stay.visits.append(visit)
            stay.continuation_rules += (rule,)
            if _is_new_last_visit(stay, visit, end):
                stay.last, stay.end = visit, end
        else:
            if stay:
                _finalize_stay(stay, None, zone, next_stay_start=visit.start)
            stays.append(Stay([visit], visit, end))
    if stays:
        _finalize_stay(
            stays[-1], death if death and death.available_at <= now else None, zone, next_stay_start=None
        )
    return stays


def _is_finished_without_end(visit: EncounterFact) -> bool:
    return visit.state == "finished" and visit.end is None


def _has_left_acute_care(visit: EncounterFact, end: Timestamp | None) -> bool:
    """Return whether the patient left acute care at the `end` of `visit`, so no earlier visit is open."""
    return end is not None and visit.disposition not in (None, "other", *_CONTINUING_DISPOSITIONS)


def _is_new_last_visit(stay: Stay, visit: EncounterFact, end: Timestamp | None) -> bool:
    """Return whether `visit`, which ends at `end`, replaces `stay.last` as the visit that ends `stay`.

    A finished visit without an end time must not keep open a stay that has one.
    """
    if stay.end is None:
        return _is_finished_without_end(stay.last) or _has_left_acute_care(visit, end)
    if _is_finished_without_end(visit):
        return visit.early_end is None and visit.start >= stay.end
    return end is None or end >= stay.end


def _is_within_transfer_gap(visit: EncounterFact, end: Timestamp, zone: tzinfo) -> bool:
    """Return whether `visit` starts within 24 hours of `end`.

    If either has only a date, the limit is the next calendar day.
    """
    end_day = to_local_date(end, zone)
    if visit.available_at > visit.start or end == get_day_end(end_day, zone):
        return (to_local_date(visit.start, zone) - end_day).days <= 1
    return visit.start - end <= _MAX_TRANSFER_GAP_SECONDS


def _find_disposition_source(stay: Stay, end: Timestamp, zone: tzinfo) -> EncounterFact:
    """Return the visit with the most specific disposition among those that describe the `end` of `stay`."""
    last = stay.last
    if len(stay.visits) == 1:
        return last

    def is_end_record(visit: EncounterFact) -> bool:
        if visit is last or visit.end is None or visit.state == "open" or not last.start < visit.end <= end:
            return False
        # The receiving visit may overlap the sending one, but only a duplicate also starts with it.
        ends_same_day = to_local_date(visit.end, zone) == to_local_date(end, zone)
        is_duplicate = ends_same_day and last.start <= visit.available_at + _MAX_GAP_SECONDS
        return has_disposition(visit) and (visit.disposition not in _CONTINUING_DISPOSITIONS or is_duplicate)

    return max(
        (last, *filter(is_end_record, reversed(stay.visits))),
        key=lambda visit: (
            visit.disposition == "hospice",
            visit.disposition not in (None, "other"),
            visit.unmapped_disposition is not None,
            has_disposition(visit),
        ),
    )


def _find_continuation_rule(
    stay: Stay,
    visit: EncounterFact,
    end: Timestamp | None,
    emergencies: IntervalIndex[EncounterFact],
    zone: tzinfo,
) -> ContinuationRule | None:
    """Return the rule by which `visit`, which ends at `end`, continues `stay`, or None for a new stay."""
    if stay.end is None:
        return "not-ended" if _is_continuation_of_open_stay(stay, visit, end, emergencies) else None
    if visit.available_at - stay.end <= _MAX_GAP_SECONDS:
        return "short-gap"
    is_transfer = (
        _is_within_transfer_gap(visit, stay.end, zone)
        and _find_disposition_source(stay, stay.end, zone).disposition in _CONTINUING_DISPOSITIONS
    )
    return "transfer" if is_transfer else None


def _is_continuation_of_open_stay(
    stay: Stay, visit: EncounterFact, end: Timestamp | None, emergencies: IntervalIndex[EncounterFact]
) -> bool:
    """Return whether `visit`, which ends at `end`, continues `stay`, which has no end."""
    if stay.last.end is not None and stay.last.state != "open":
        return True  # Its end is in the future.
    # A lost discharge message must not merge every later admission into this stay.
    admitted = stay.visits[-1].start
    if _is_finished_without_end(stay.last) or _has_left_acute_care(visit, end):
        return visit.start - admitted <= _MAX_TRANSFER_GAP_SECONDS
    has_new_ed_visit = any(
        emergency.start > admitted + DAY and is_followed_by_admission(emergency, visit)
        for emergency in emergencies.find_candidates(visit.start, visit.available_at)
    )
    return not has_new_ed_visit and visit.start - admitted <= _MAX_OPEN_STAY_SECONDS


def _finalize_stay(stay: Stay, death: Death | None, zone: tzinfo, next_stay_start: Timestamp | None) -> None:
    """Set the end, disposition and `discharged` flag of `stay` in place, once it has all its visits.

    `next_stay_start` ends a stay that has no end of its own; it is None for the last stay.
    """
    source = stay.last if stay.end is None else _find_disposition_source(stay, stay.end, zone)
    if stay.end is None or source.disposition == "still-a-patient":
        stay.end = max(death.available_at, stay.start) if death else next_stay_start
        stay.end_is_missing = next_stay_start is not None
        stay.disposition = "died" if death else None
        return
    stay.disposition, stay.unmapped_disposition = source.disposition, source.unmapped_disposition
    stay.destination = source.destination or stay.last.destination
    if death and (death.latest <= stay.end or (death.earliest <= stay.end and stay.disposition is None)):
        stay.disposition, stay.unmapped_disposition = "died", None
    finished = "finished" in (stay.last.state, source.state)
    stay.discharged = finished and stay.disposition not in ("died", "acute-transfer")
