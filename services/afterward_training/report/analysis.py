"""Metrics of the selected score on the held-out rows, shared by several report sections."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from afterward.models.arrays import BoolArray, FloatArray, IntArray
from afterward.policy.thresholds import TRAILING_WEEKS, WEEK, compute_capacity_threshold
from afterward_training import formatting
from afterward_training.bootstrap import Bootstrap, IntervalEstimate, ResampledMetric
from afterward_training.cell_suppression import select_reportable_groups
from afterward_training.metrics import count_minority_patients
from afterward_training.report.thresholding import Ranking
from afterward_training.report_data import ReportData, Score
from afterward_training.savings import Costs

WEEKS_PER_YEAR = 365.25 / 7


@dataclass(frozen=True)
class ScoreComparison:
    """A score's metrics on the rows that have it. Field names are keys of `metrics.json`.

    Each `*_lead` field is the selected score's metric minus this score's, on the same rows.
    """

    name: str
    title: str
    role: str
    rows: int
    minority_patients: int
    """Patients with the outcome or without it, whichever is fewer."""
    auc: IntervalEstimate
    average_precision: IntervalEstimate
    auc_lead: IntervalEstimate
    average_precision_lead: IntervalEstimate
    brier: IntervalEstimate | None


@dataclass(frozen=True)
class CalibrationMetrics:
    """The calibration of the selected score. Field names are keys of `metrics.json`."""

    brier: IntervalEstimate
    calibration_slope: IntervalEstimate
    observed_to_expected: IntervalEstimate


@dataclass(frozen=True)
class SubgroupMetrics:
    """Metrics for the rows whose attribute `by` has the value `name`. Fields are keys of `metrics.json`.

    `flagged` is the fraction of those rows at or above the alert threshold.
    """

    by: str
    name: str
    rows: int
    event_rate: float
    flagged: float
    sensitivity: IntervalEstimate
    ppv: IntervalEstimate
    auc: IntervalEstimate
    observed_to_expected: IntervalEstimate


class ReportAnalysis:
    """Computes and caches the threshold and the metrics that a report on `report_data` needs."""

    def __init__(self, report_data: ReportData) -> None:
        self.report_data, self.held_out = report_data, report_data.held_out
        self.label: IntArray = report_data.held_out.label
        self.terms = formatting.ProgramTerms.from_program(report_data.program)
        self.pathway = report_data.site.pathways.get_settings(report_data.program.pathway)
        self.is_conversation = report_data.program.pathway == "conversation"
        self.costs = Costs.from_settings(report_data.site.pathways.transition)
        self.has_site_costs = self.pathway.model_fields_set.issuperset(self.pathway.own_costs)
        self.per_week = report_data.rows_per_week
        self.bootstrap = Bootstrap(self.label, report_data.held_out.patient)
        self.selected = Ranking.from_score(
            next(score for score in report_data.scores if score.name == report_data.selected), self.label
        )
        self.subject = "the model" if report_data.version else "the score"
        self.flagged: BoolArray = self.selected.risks >= self.threshold

    @cached_property
    def capacity(self) -> int | None:
        """The total weekly capacity of the teams that take this program's tasks, or None if none is set."""
        facilities = [None, *(facility for team in self.pathway.teams for facility in team.facilities)]
        teams = {self.pathway.select_team(facility, self.report_data.program.name) for facility in facilities}
        return sum(self.pathway.capacities.get(team, 0) for team in teams) or None

    @cached_property
    def threshold(self) -> float:
        """The alert threshold as a deployment would set it: the break-even risk, raised to fit capacity."""
        if self.capacity is None or not self.per_week:
            return self.pathway.break_even
        past_risks, as_of = self.report_data.training_risks, self.held_out.as_of
        if past_risks is None or self.is_conversation:
            past_risks = self.selected.risks
        past_risks = past_risks[~np.isnan(past_risks)]
        weeks = len(past_risks) / self.per_week
        if self.is_conversation and as_of is not None:
            past_risks = _get_max_risk_by_key(
                past_risks, np.column_stack([self.held_out.patient, as_of // (TRAILING_WEEKS * WEEK)])
            )
        return compute_capacity_threshold(
            np.sort(past_risks)[::-1].tolist(), weeks, self.capacity, self.pathway.break_even
        )

    @property
    def period(self) -> tuple[float, str]:
        """The number of rows that savings are scaled to, and its label, such as "a year"."""
        if self.per_week:
            return self.per_week * WEEKS_PER_YEAR, "a year"
        return 1000, f"per 1,000 {self.terms.rows}"

    def format_money(self, amount: float, figures: int = 3) -> str:
        """Format `amount` in dollars for the example costs, or without a symbol for a site's own costs."""
        return formatting.format_money(amount, "" if self.has_site_costs else "$", figures)

    def estimate_savings(self, flagged: BoolArray | FloatArray) -> IntervalEstimate:
        """Estimate the net savings per `period`, given each row's probability of being `flagged`.

        Passing the difference between two policies' probabilities gives their paired difference.
        """
        probabilities = flagged.astype(np.float64)
        return self.bootstrap.estimate_ratio(
            self.costs.compute_net_savings(self.label * probabilities, probabilities)
        ).scale(self.period[0])

    @cached_property
    def baselines(self) -> list[Ranking]:
        """The baselines with no missing values, which can be plotted with the selected score."""
        return [
            Ranking.from_score(score, self.label)
            for score in self.report_data.scores
            if score.role == "baseline"
            and score is not self.selected.score
            and not np.isnan(score.values).any()
        ]

    @cached_property
    def _selected_ranking_metrics(self) -> tuple[ResampledMetric, ResampledMetric]:
        """The resampled AUC and average precision of the selected score on all rows."""
        return self._resample_selected_score(np.ones(len(self.label), dtype=bool))

    def _resample_selected_score(self, rows: BoolArray) -> tuple[ResampledMetric, ResampledMetric]:
        """Return the resampled AUC and average precision of the selected score on the mask `rows`."""
        ranking = self.selected.score.ranking
        return self.bootstrap.resample_ranking_metrics(
            self.selected.values if ranking is None else ranking, rows
        )

    @cached_property
    def comparisons(self) -> list[ScoreComparison]:
        """A comparison for each score that has any value, with the selected score first."""
        scores = sorted(self.report_data.scores, key=lambda score: score is not self.selected.score)
        return [self._compare_with_selected(score) for score in scores if not np.isnan(score.values).all()]

    def _compare_with_selected(self, score: Score) -> ScoreComparison:
        """Compare `score` with the selected score, on the rows where `score` is not missing."""
        rows = ~np.isnan(score.values)
        selected_metrics = (
            self._selected_ranking_metrics if rows.all() else self._resample_selected_score(rows)
        )
        score_metrics = (
            selected_metrics
            if score is self.selected.score
            else self.bootstrap.resample_ranking_metrics(score.values, rows)
        )
        squared_errors = np.where(rows, (score.values - self.label) ** 2, 0)
        return ScoreComparison(
            score.name,
            score.title,
            score.role,
            int(rows.sum()),
            count_minority_patients(self.label[rows], self.held_out.patient[rows]),
            auc=score_metrics[0].to_interval(),
            average_precision=score_metrics[1].to_interval(),
            auc_lead=(selected_metrics[0] - score_metrics[0]).to_interval(),
            average_precision_lead=(selected_metrics[1] - score_metrics[1]).to_interval(),
            brier=self.bootstrap.estimate_ratio(squared_errors, rows) if score.is_probability else None,
        )

    @cached_property
    def calibration_metrics(self) -> CalibrationMetrics | None:
        """The selected score's calibration, or None if it is in points and not a probability."""
        brier, risks = self.comparisons[0].brier, self.selected.risks
        if brier is None:
            return None
        return CalibrationMetrics(
            brier,
            self.bootstrap.estimate_calibration_slope(risks),
            self.bootstrap.estimate_ratio(self.label, risks),
        )

    @cached_property
    def groups(self) -> list[SubgroupMetrics]:
        """The metrics of each audited subgroup that is large enough to report."""
        return [
            self._compute_subgroup_metrics(by, name, rows)
            for by, names in self.held_out.audit.items()
            for name, rows in select_reportable_groups(names, self.label, self.held_out.patient).items()
        ]

    def _compute_subgroup_metrics(self, attribute: str, name: str, rows: BoolArray) -> SubgroupMetrics:
        events, flagged, estimate_ratio = (
            self.label * rows,
            self.flagged & rows,
            self.bootstrap.estimate_ratio,
        )
        return SubgroupMetrics(
            attribute,
            name,
            int(rows.sum()),
            event_rate=float(self.label[rows].mean()),
            flagged=float(self.flagged[rows].mean()),
            sensitivity=estimate_ratio(events * flagged, events),
            ppv=estimate_ratio(events * flagged, flagged),
            auc=self.bootstrap.resample_ranking_metrics(self.selected.values, rows)[0].to_interval(),
            observed_to_expected=estimate_ratio(events, self.selected.risks * rows),
        )


def _get_max_risk_by_key(risks: FloatArray, keys: FloatArray) -> FloatArray:
    """Return the highest of `risks` for each distinct row of `keys`."""
    order = np.argsort(-risks)
    return np.asarray(risks[order][np.unique(keys[order], axis=0, return_index=True)[1]])
