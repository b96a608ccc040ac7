"""Counts the patients, stays, results and prediction points in a feed's charts."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from math import inf

from afterward.batch.export_reader import FhirExport
from afterward.chart.admission import is_unplanned
from afterward.chart.model import Chart
from afterward.chart.stays import Stay
from afterward.programs import PROGRAMS
from afterward.programs.program import Program
from afterward.snapshots.labels import compute_label
from afterward.snapshots.prediction_points import CODING_WINDOW, find_prediction_points
from afterward.terminology.analytes import ANALYTES
from afterward.terminology.groups import GROUPS
from afterward.timestamps import DAY, HOUR

LONG_STAY_DAYS = 60
OUTLIER_FACTOR = 3

_DIAGNOSIS_GROUPS = [name for name, group in GROUPS.items() if group.domain == "diagnosis"]


@dataclass
class ProgramCounts:
    """The size of one program's cohort in the feed."""

    patients: int = 0
    prediction_points: int = 0
    labelled: int = 0
    outcomes: int = 0


@dataclass
class StayCounts:
    """The number of inpatient stays, in total and with each property."""

    total: int = 0
    discharged: int = 0
    unplanned: int = 0
    with_priority: int = 0
    discharged_with_disposition: int = 0
    open: int = 0
    long_open: int = 0
    coded: int = 0
    coding_time_assumed: int = 0
    """Coded stays with a Condition that has no `recordedDate`."""
    coding_lag_hours: Counter[int] = field(default_factory=Counter)
    """Discharges by the whole hours until the last `recordedDate` of their Conditions."""


@dataclass
class FeedProfile:
    """Counts over all charts of a feed."""

    patients: int = 0
    deaths: int = 0
    deaths_by_location: Counter[bool | None] = field(default_factory=Counter)
    """Patients by `Chart.died_in_hospital`."""
    visits: Counter[str] = field(default_factory=Counter)
    """Encounters by kind."""
    facilities: Counter[str] = field(default_factory=Counter)
    """Encounters by facility."""
    future_visits: int = 0
    emergencies: int = 0
    """Emergency visits, including inpatient encounters that began as one."""
    stays: StayCounts = field(default_factory=StayCounts)
    results: Counter[str] = field(default_factory=Counter)
    outlier_results: Counter[str] = field(default_factory=Counter)
    """Results more than `OUTLIER_FACTOR` times above or below the normal range, by analyte."""
    diagnoses: Counter[str] = field(default_factory=Counter)
    """Patients who ever had each group."""
    treatments: Counter[str] = field(default_factory=Counter)
    programs: dict[str, ProgramCounts] = field(default_factory=lambda: defaultdict(ProgramCounts))

    def add(self, chart: Chart) -> None:
        """Add `chart` to the counts, unless it is empty."""
        groups = [
            group
            for group in _DIAGNOSIS_GROUPS
            if chart.diagnoses.find_first_active_time([group], -inf) < inf
        ]
        if not (chart.person or chart.visits.all or chart.results or chart.treatments or groups):
            return
        self.patients += 1
        self.deaths += chart.death is not None
        self.deaths_by_location[chart.died_in_hospital] += 1
        self.visits.update(visit.kind for visit in chart.visits.all)
        self.facilities.update(visit.facility for visit in chart.visits.all if visit.facility)
        self.future_visits += sum(visit.start > chart.watermark for visit in chart.visits.all)
        self.emergencies += len(chart.emergencies)
        self.diagnoses.update(groups)
        self.treatments.update({group for treatment in chart.treatments for group in treatment.groups})
        self._add_stays(chart)
        self._add_results(chart)
        for program in PROGRAMS.values():
            self._add_prediction_points(chart, program)

    def _add_stays(self, chart: Chart) -> None:
        stays = self.stays
        for stay in chart.stays:
            stays.total += 1
            stays.discharged += stay.discharged
            stays.unplanned += is_unplanned(chart, stay, chart.watermark)
            stays.with_priority += stay.visits[0].priority is not None
            stays.discharged_with_disposition += stay.discharged and stay.disposition is not None
            stays.open += stay.end is None
            stays.long_open += stay.end is None and chart.watermark - stay.start > LONG_STAY_DAYS * DAY
            self._add_coding(chart, stay)

    def _add_coding(self, chart: Chart, stay: Stay) -> None:
        """Count whether `stay` has diagnoses, and how long after discharge the last one was recorded."""
        diagnoses = chart.diagnoses.find_stay_diagnoses(stay, (stay.end or inf) + CODING_WINDOW)
        self.stays.coded += bool(diagnoses)
        self.stays.coding_time_assumed += any(diagnosis.is_time_assumed for diagnosis in diagnoses)
        first_recorded: dict[str, float] = {}
        for diagnosis in diagnoses:
            if not diagnosis.is_time_assumed:
                first_recorded[diagnosis.resource] = min(
                    diagnosis.known, first_recorded.get(diagnosis.resource, inf)
                )
        if first_recorded and stay.end is not None:
            lag_seconds = max(0, max(first_recorded.values()) - stay.end)
            self.stays.coding_lag_hours[round(lag_seconds / HOUR)] += 1

    def _add_results(self, chart: Chart) -> None:
        for name, readings in chart.results.items():
            self.results[name] += len(readings)
            low, high = ANALYTES[name].normal_low, ANALYTES[name].normal_high
            if low is not None and high is not None:
                self.outlier_results[name] += sum(
                    not low / OUTLIER_FACTOR <= reading.value <= high * OUTLIER_FACTOR for reading in readings
                )

    def _add_prediction_points(self, chart: Chart, program: Program) -> None:
        now, counts = chart.watermark, self.programs[program.name]
        labels = [
            compute_label(chart, point, now)
            for point in find_prediction_points(chart, program, now)
            if point.as_of <= now
        ]
        counts.patients += bool(labels)
        counts.prediction_points += len(labels)
        counts.labelled += len(labels) - labels.count(None)
        counts.outcomes += labels.count(1)


def build_feed_profile(export: FhirExport) -> FeedProfile:
    profile = FeedProfile()
    for chart in export.iter_charts():
        profile.add(chart)
    return profile
