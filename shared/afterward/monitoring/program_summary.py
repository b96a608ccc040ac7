"""One program's histograms, grouped as the monitoring page and the gauges need them."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date

from afterward.monitoring.histograms import UNKNOWN_OUTCOME, HistogramKey, RiskHistogram
from afterward.monitoring.model_metrics import MIN_DRIFT_ASSESSMENTS

_RECENT_MONTHS = 2
_LABELED_MONTHS = 6

type Subgroup = tuple[str, str]
"""Such as ("Sex", "Female")."""


def list_subgroups(histogram_key: HistogramKey) -> list[Subgroup]:
    return [
        ("Sex", histogram_key.sex),
        ("Age", histogram_key.age),
        ("Facility", histogram_key.facility or "Unknown"),
        ("Version", histogram_key.model),
    ]


class MonthlySeries:
    """One histogram for each month."""

    def __init__(self, monitored_months: list[date]) -> None:
        self.months: defaultdict[date, RiskHistogram] = defaultdict(RiskHistogram)
        self._recent = monitored_months[-_RECENT_MONTHS:]

    def sum_months(self, months: Iterable[date]) -> RiskHistogram:
        total = RiskHistogram()
        for month in self.months.keys() & set(months):
            total.add(self.months[month])
        return total

    @property
    def total(self) -> RiskHistogram:
        return self.sum_months(self.months)

    @property
    def recent(self) -> RiskHistogram:
        return self.sum_months(self._recent)

    @property
    def recently_labeled(self) -> RiskHistogram:
        """The sum of the last six months that have labeled assessments."""
        labeled_months = [
            month for month in sorted(self.months) if self.months[month].risks[:, :UNKNOWN_OUTCOME].any()
        ]
        return self.sum_months(labeled_months[-_LABELED_MONTHS:])

    @property
    def reference_months(self) -> list[date]:
        """The earliest months that together have enough assessments to be the reference for drift, or
        none.
        """
        months, size = [], 0
        for month in sorted(self.months.keys() - set(self._recent)):
            months.append(month)
            if (size := size + self.months[month].size) >= MIN_DRIFT_ASSESSMENTS:
                return months
        return []

    @property
    def reference(self) -> RiskHistogram:
        return self.sum_months(self.reference_months)


class ProgramSummary:
    """One program's histograms by role, by shadow version and by subgroup.

    `subgroup` restricts everything except `groups` to that subgroup.
    """

    def __init__(
        self,
        cells: Iterable[tuple[date, HistogramKey, RiskHistogram]],
        monitored_months: list[date],
        subgroup: Subgroup | None = None,
    ) -> None:
        roles: defaultdict[str, MonthlySeries] = defaultdict(lambda: MonthlySeries(monitored_months))
        groups: defaultdict[tuple[str, Subgroup], MonthlySeries] = defaultdict(
            lambda: MonthlySeries(monitored_months)
        )
        self.trials: defaultdict[str, dict[str, RiskHistogram]] = defaultdict(
            lambda: defaultdict(RiskHistogram)
        )
        """By shadow model version and role."""
        for month, histogram_key, histogram in cells:
            if subgroup is None or subgroup in list_subgroups(histogram_key):
                roles["silent" if histogram_key.role == "alone" else histogram_key.role].months[month].add(
                    histogram
                )
                if histogram_key.role != "serving":
                    self.trials[histogram_key.model][histogram_key.role].add(histogram)
            if histogram_key.role in ("serving", "alone"):
                for group in list_subgroups(histogram_key):
                    groups[histogram_key.role, group].months[month].add(histogram)
        self.serving, self.shadow = roles["serving"], roles["silent"]
        self.serves = any(role == "serving" for role, _ in groups)
        self.main = self.serving if self.serves else self.shadow
        """The series to display: the shadow series until the program has a serving model."""
        self.groups = {
            group: groups[role, group]
            for role, group in sorted(
                groups, key=lambda key: (key[1][0], not key[1][1].startswith("Under"), key[1][1])
            )
            if (role == "serving") == self.serves
        }
