"""The periods in which each diagnosis group is active, and the diagnoses that belong to a stay."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property
from itertools import accumulate
from math import inf
from operator import attrgetter

from afterward.chart.diagnosis_times import DatedDiagnosis
from afterward.chart.encounters import EncounterIndex
from afterward.chart.facts import EncounterFact, TreatmentFact
from afterward.chart.stays import Stay
from afterward.terminology.groups import GROUPS, Course
from afterward.timestamps import DAY, Timestamp

PALLIATIVE = "palliative_intent"

_ACTIVE_SECONDS: frozendict[Course, float] = frozendict(
    {"cancer": 5 * 365.25 * DAY, "acute": 90 * DAY, "chronic": inf, "history": inf}
)
"""How long a group stays active after it was last recorded. Only `history` ignores abatement."""
_COURSES: dict[str, Course] = {name: group.course for name, group in GROUPS.items()} | {PALLIATIVE: "cancer"}
_get_known_time = attrgetter("known")


def get_active_groups(diagnosis: DatedDiagnosis, time: Timestamp) -> Iterable[str]:
    """Return the groups of `diagnosis` that its abatement has not ended by `time`."""
    if diagnosis.abated is None or diagnosis.abated > time:
        return diagnosis.groups
    return [group for group in diagnosis.groups if _COURSES.get(group) == "history"]


class DiagnosisIndex:
    """One patient's diagnoses, indexed by group, time and encounter."""

    def __init__(
        self,
        diagnoses: Collection[DatedDiagnosis],
        treatments: Iterable[TreatmentFact],
        visits: EncounterIndex,
    ) -> None:
        self._visits = visits
        self._by_resource: dict[str, list[DatedDiagnosis]] = {}
        # A cancer that is coded at every visit abates in one record only.
        abatements: dict[tuple[str, ...], list[tuple[Timestamp, Timestamp]]] = defaultdict(list)
        for diagnosis in diagnoses:
            self._by_resource.setdefault(diagnosis.resource, []).append(diagnosis)
            if diagnosis.abated is not None and diagnosis.known < inf:
                abatements[diagnosis.groups].append(
                    (diagnosis.abated, max(diagnosis.abated, diagnosis.known))
                )

        # Make each abatement available no later than any that follows it.
        for entries in abatements.values():
            newest_first = accumulate(sorted(entries, reverse=True), _limit_available_time)
            entries[:] = reversed(list(newest_first))

        spans: dict[str, list[tuple[Timestamp, Timestamp]]] = defaultdict(list)
        for diagnosis in diagnoses:
            if not diagnosis.groups or (known := diagnosis.known) == inf:
                continue
            recorded = (
                known if diagnosis.documented is None or diagnosis.documented == inf else diagnosis.documented
            )
            abated = inf if diagnosis.abated is None else diagnosis.abated
            for group in diagnosis.groups:
                course = _COURSES.get(group, "chronic")
                end = inf if course == "history" else min(recorded + _ACTIVE_SECONDS[course], abated)
                if course == "cancer" and (later := abatements.get(diagnosis.groups)):
                    index = bisect_left(later, (known,))
                    end = min(end, later[index][1]) if index < len(later) else end
                spans[group].append((known, end))
        for treatment in treatments:
            if treatment.palliative and treatment.available_at is not None:
                spans[PALLIATIVE].append(
                    (treatment.available_at, treatment.available_at + _ACTIVE_SECONDS["cancer"])
                )
        self._spans = {group: _merge_intervals(intervals) for group, intervals in spans.items()}

    def get_active_groups(self, time: Timestamp) -> dict[str, Timestamp]:
        """Return the groups that are active at `time`, each with the start of its active period."""
        return {
            group: start
            for group, spans in self._spans.items()
            for start, end in spans
            if start <= time < end
        }

    def find_first_active_time(self, groups: Iterable[str], time: Timestamp) -> Timestamp:
        """Return the first time from `time` on at which any of `groups` is active, or infinity."""
        spans = (span for group in groups for span in self._spans.get(group, ()))
        return min((max(start, time) for start, end in spans if time < end), default=inf)

    def count_unavailable(self) -> int:
        """Return the number of Conditions in a code group that have no known time, and so do not count."""
        return sum(
            all(version.groups and version.known == inf for version in versions)
            for versions in self._by_resource.values()
        )

    def get_condition_groups(
        self, resources: Iterable[str], known_by: Timestamp = inf, *, in_hindsight: bool = False
    ) -> set[str]:
        """Return the groups of the Conditions `resources`, a visit's reasons, as documented by `known_by`.

        An undated Condition is taken as known at admission. Arrival times are ignored, so that a live row and
        its training row agree. `in_hindsight`, for labels, also includes a Condition whose assumed coding
        time is after `known_by`.
        """
        return {
            group
            for resource in resources
            for diagnosis in self._by_resource.get(resource, ())
            if diagnosis.documented is None
            or diagnosis.documented <= known_by
            or (in_hindsight and diagnosis.is_time_assumed)
            for group in diagnosis.groups
        }

    def find_stay_diagnoses(self, stay: Stay, until: Timestamp) -> list[DatedDiagnosis]:
        """Return the Conditions that name a part of `stay`, or that a part of it lists.

        One with no encounter must be known between the start and `until`, with no onset after the end.
        """
        _, unlinked = self._stay_index
        first, last = (
            bisect_left(unlinked, stay.start, key=_get_known_time),
            bisect_right(unlinked, until, key=_get_known_time),
        )
        return [
            *self.find_visit_diagnoses(stay.visits),
            *(
                diagnosis
                for diagnosis in unlinked[first:last]
                if (diagnosis.onset or -inf) <= (stay.end or inf)
            ),
        ]

    def find_visit_diagnoses(self, visits: Iterable[EncounterFact]) -> list[DatedDiagnosis]:
        """Return the Conditions of `visits`. Those of a part of an admission belong to the admission."""
        by_visit, _ = self._stay_index
        return [diagnosis for visit in visits for diagnosis in by_visit.get(visit.resource, ())]

    @cached_property
    def _stay_index(self) -> tuple[dict[str, list[DatedDiagnosis]], list[DatedDiagnosis]]:
        """The Conditions by visit or enclosing admission, and the unlinked ones sorted by known time."""
        direct: dict[str, list[DatedDiagnosis]] = defaultdict(list)
        unlinked: list[DatedDiagnosis] = []
        for resource, versions in self._by_resource.items():
            if resource.startswith("Observation/"):  # a coded finding
                continue
            for diagnosis in versions:
                (direct[diagnosis.visit.resource] if diagnosis.visit else unlinked).append(diagnosis)
        by_visit: dict[str, list[DatedDiagnosis]] = defaultdict(list)
        for visit in self._visits.all:
            listed = (*visit.listed, *visit.reason_resources)
            visit_diagnoses = direct[visit.resource] + [
                diagnosis for name in listed for diagnosis in self._by_resource.get(name, ())
            ]
            if visit_diagnoses:
                by_visit[(self._visits.get_admission(visit) or visit).resource] += visit_diagnoses
        return by_visit, sorted(unlinked, key=_get_known_time)


def _limit_available_time(
    later: tuple[Timestamp, Timestamp], abatement: tuple[Timestamp, Timestamp]
) -> tuple[Timestamp, Timestamp]:
    """Return the `(abated, available_at)` pair `abatement`, made available no later than `later`."""
    return abatement[0], min(abatement[1], later[1])


def _merge_intervals(intervals: list[tuple[Timestamp, Timestamp]]) -> list[tuple[Timestamp, Timestamp]]:
    """Merge overlapping or adjacent `(start, end)` intervals, drop empty ones, and sort the result."""
    merged: list[tuple[Timestamp, Timestamp]] = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        elif start < end:
            merged.append((start, end))
    return merged
