"""A chart as known at one prediction point. Features read nothing else, which prevents leakage."""

from bisect import bisect_left, bisect_right
from math import inf
from operator import attrgetter

from afterward.chart.admission import find_preceding_ed_visits, find_stay_treatments, is_unplanned
from afterward.chart.facts import EncounterFact, TreatmentFact
from afterward.chart.interval_index import IntervalIndex
from afterward.chart.model import Chart, Measurement
from afterward.chart.stays import Stay
from afterward.timestamps import DAY, Timestamp, to_local_date

_OUTPATIENT_LOOKBACK_SECONDS = 90 * DAY
_get_effective_time = attrgetter("effective")


class PointInTimeView:
    """The data of `chart` available at `as_of`, for a `stay` or (if that is None) an outpatient `visit`.

    Recent data is that from `since` to `end`: the stay with its preceding ED visits, or the 90 days before
    the outpatient visit.
    """

    def __init__(self, chart: Chart, visit: EncounterFact, stay: Stay | None, as_of: Timestamp) -> None:
        self._chart = chart
        self.as_of = as_of
        self.visit = visit
        """The oncology encounter, or the stay's first visit."""
        self.end = as_of if stay is None or stay.end is None else min(as_of, stay.end)
        self.person = chart.person
        self.is_hl7v2_only = chart.is_hl7v2_only
        self.age = chart.get_age(as_of)
        self.groups = chart.diagnoses.get_active_groups(as_of)
        self.in_stay = stay is not None
        self.preceding_ed_visits = find_preceding_ed_visits(chart, stay, as_of) if stay else []
        if stay:
            self.since = min(encounter.start for encounter in (visit, *self.preceding_ed_visits))
            self.recent_treatments = find_stay_treatments(chart, stay, as_of)
        else:
            self.since = as_of - _OUTPATIENT_LOOKBACK_SECONDS
            self.recent_treatments = self.get_treatments(self.since)
        self.unplanned = stay is not None and is_unplanned(chart, stay, as_of)
        self.disposition = stay.disposition if stay and stay.end == self.end and stay.discharged else None
        self.services = {
            group
            for encounter in (stay.visits if stay else [visit])
            if encounter.available_at <= as_of
            for group in encounter.services
        }

    @property
    def calendar_days(self) -> int:
        """The number of local midnights between the start of the visit and `end`."""
        zone = self._chart.site.zone
        return (to_local_date(self.end, zone) - to_local_date(self.visit.start, zone)).days

    @property
    def analytes(self) -> list[str]:
        return list(self._chart.results)

    def get_treatments(self, since: Timestamp) -> list[TreatmentFact]:
        """Return the treatments that became available between `since` and `as_of`, oldest first."""
        candidates = self._chart.treatment_times.find_candidates(since, self.as_of)
        return [treatment for treatment in candidates if since <= (treatment.available_at or 0) <= self.as_of]

    def get_prior_encounters(self, since: Timestamp) -> list[EncounterFact]:
        """Return the encounters that started at or after `since`, and before this visit."""
        return self._find_prior_visits(self._chart.visit_times, since)

    def get_prior_ed_visits(self, since: Timestamp) -> list[EncounterFact]:
        """Return the ED visits from `since` to this visit's start, except those that led to the stay."""
        return [
            encounter
            for encounter in self._find_prior_visits(self._chart.emergency_times, since)
            if encounter not in self.preceding_ed_visits
        ]

    def _find_prior_visits(
        self, visits: IntervalIndex[EncounterFact], since: Timestamp
    ) -> list[EncounterFact]:
        """Return the `visits` available at `as_of` that started from `since` to before this visit."""
        start, as_of = self.visit.start, self.as_of
        return [
            encounter
            for encounter in visits.find_candidates(since, start)
            if since <= encounter.start < start and encounter.available_at <= as_of
        ]

    def get_prior_stays(self, since: Timestamp) -> list[Stay]:
        """Return the stays that started before this visit and ended at or after `since`."""
        stays = self._chart.get_stays(self.as_of, since)
        return [
            stay for stay in stays if stay.start < self.visit.start and since <= (stay.recorded_end or inf)
        ]

    def get_measurements(self, analyte: str, since: Timestamp) -> list[Measurement]:
        """Return the values of `analyte` taken from `since` to `end` and available at `as_of`, in order."""
        series, as_of = self._chart.results.get(analyte, []), self.as_of
        start_index = bisect_left(series, since, key=_get_effective_time)
        end_index = bisect_right(series, self.end, key=_get_effective_time)
        return [
            measurement for measurement in series[start_index:end_index] if measurement.available_at <= as_of
        ]
