"""The `Chart`: one patient's resolved clinical data."""

from dataclasses import dataclass
from functools import cached_property
from math import inf

from msgspec import Struct

from afterward.chart.death import Death
from afterward.chart.diagnoses import DiagnosisIndex
from afterward.chart.encounters import EncounterIndex
from afterward.chart.facts import CoverageFact, EncounterFact, PatientFact, TreatmentFact
from afterward.chart.feed_duplicates import merge_ed_visits
from afterward.chart.interval_index import IntervalIndex
from afterward.chart.stays import Stay, StayHistory, drop_future_end, get_latest_admission_time
from afterward.site_config.schema import Site
from afterward.timestamps import Timestamp, to_local_date


class Measurement(Struct, frozen=True, order=True, gc=False):
    """One value of an analyte, with the time at which it was measured and the time at which it was known."""

    effective: Timestamp
    available_at: Timestamp
    value: float


@dataclass(frozen=True, kw_only=True)
class Chart:
    """One patient's resolved data.

    It may include data that became available after `watermark`, so every reader filters by time.
    """

    site: Site
    watermark: Timestamp
    patient: str
    merged: tuple[str, ...]
    person: PatientFact | None
    simulated: bool
    death: Death | None
    visits: EncounterIndex
    diagnoses: DiagnosisIndex
    results: dict[str, list[Measurement]]
    """By analyte, oldest first."""
    treatments: list[TreatmentFact]
    """Oldest first. Each has a `start`, an `available_at` and its drug's groups."""
    coverages: list[CoverageFact]
    former_record_numbers: tuple[str, ...] = ()
    hl7v2_visits: frozenset[str] = frozenset()
    """The resources of the visits that an HL7 v2 feed reported."""
    is_hl7v2_only: bool = False
    """No FHIR source describes the patient, so the chart has no drug data."""

    def get_age(self, time: Timestamp) -> int | None:
        """Return the age in completed years at `time`, or None without a birth date."""
        if not (self.person and self.person.born):
            return None
        born, day = self.person.born, to_local_date(time, self.site.zone)
        return day.year - born.year - ((day.month, day.day) < (born.month, born.day))

    def is_dead_at(self, time: Timestamp) -> bool:
        """Return whether the patient's death is known at `time`."""
        return self.death is not None and self.death.available_at <= time

    def is_before_death(self, visit: EncounterFact) -> bool:
        """Return whether `visit` started before any death. Organ donors are readmitted after theirs."""
        return self.death is None or visit.start < self.death.latest

    @cached_property
    def died_in_hospital(self) -> bool | None:
        """Whether the death was in hospital. None if the patient is alive at `watermark` or it is undated."""
        death = self.death
        if death is None or death.available_at > self.watermark:
            return None
        if any(visit.disposition == "died" for visit in self.visits.all):
            return True
        if death.latest == inf:
            return None
        return any(stay.disposition == "died" for stay in self.stays[-1:])

    @cached_property
    def admissions(self) -> list[EncounterFact]:
        """The acute inpatient visits before any death, without ends after `watermark`."""
        admissions = filter(self.is_before_death, self.visits.list_admissions())
        return [drop_future_end(visit, self.watermark) for visit in admissions]

    @cached_property
    def emergencies(self) -> list[EncounterFact]:
        """The ED visits, without ends after `watermark`. One that both feeds reported is listed once."""
        visits = [drop_future_end(visit, self.watermark) for visit in self.visits.iter_ed_visits()]
        return merge_ed_visits(visits, self.hl7v2_visits)

    @cached_property
    def stay_change_times(self) -> list[Timestamp]:
        """The only times at which the stays can change."""
        admissions = filter(self.is_before_death, self.visits.list_admissions())  # with their future ends
        times = {time for visit in admissions for time in (visit.available_at, visit.end) if time is not None}
        return sorted(times | {self.death.available_at} if self.death else times)

    @property
    def stays(self) -> list[Stay]:
        return self.get_stays(self.watermark)

    def get_stays(self, time: Timestamp, since: Timestamp = -inf) -> list[Stay]:
        """Return the stays as known at `time`, oldest first.

        Stays that ended before `since` may be omitted, except for the last.
        """
        return self._stay_history.get_stays(time, since)

    @cached_property
    def _stay_history(self) -> StayHistory:
        return StayHistory(self.admissions, self.emergency_times, self.death, self.site.zone)

    @cached_property
    def visit_times(self) -> IntervalIndex[EncounterFact]:
        return IntervalIndex(self.visits.all, lambda visit: (visit.start,))

    @cached_property
    def emergency_times(self) -> IntervalIndex[EncounterFact]:
        """ED visits by time. Each one's interval extends to any stay that it led to or is part of."""
        return IntervalIndex(
            self.emergencies,
            lambda visit: (visit.start, get_latest_admission_time(visit), *self._list_start_times(visit)),
        )

    @cached_property
    def treatment_times(self) -> IntervalIndex[TreatmentFact]:
        """Treatments by time. Each one's interval extends to the start of the stay that it references."""
        references = {treatment.encounter for treatment in self.treatments}
        starts = {
            reference: self._list_start_times(self.visits.find_by_reference(reference))
            for reference in references
        }
        return IntervalIndex(
            self.treatments,
            lambda treatment: (
                treatment.start or 0,
                treatment.available_at or 0,
                *starts[treatment.encounter],
            ),
        )

    def _list_start_times(self, visit: EncounterFact | None) -> list[Timestamp]:
        """Return the start times of `visit` and of the admission that it is part of."""
        return (
            [encounter.start for encounter in (visit, self.visits.get_admission(visit)) if encounter]
            if visit
            else []
        )
