import numpy as np
import pytest
from sklearn import metrics as reference
from sklearn.linear_model import LogisticRegression

from afterward.models.arrays import logit
from afterward.timestamps import DAY
from afterward_training import metrics
from afterward_training.bootstrap import Bootstrap
from afterward_training.cell_suppression import select_reportable_groups
from afterward_training.report.patient_level_metrics import compute_patient_level_metrics
from afterward_training.report.thresholding import Ranking
from afterward_training.report_data import HeldOutSet, Quartiles, Score
from tests.support.report_fixtures import generate_labels_and_risks


@pytest.mark.parametrize("digits", [1, 2, 9])
def test_metrics_match_scikit_learn_with_and_without_ties(digits):
    label, risks = generate_labels_and_risks(500, digits)
    risks = risks.round(digits).clip(0.01, 0.99)
    regression = LogisticRegression(alpha=0, tol=1e-9).fit(logit(risks)[:, None], label)
    assert metrics.compute_auc(label, risks) == pytest.approx(reference.roc_auc_score(label, risks))
    assert metrics.compute_average_precision(label, risks) == pytest.approx(
        reference.average_precision_score(label, risks)
    )
    assert metrics.compute_log_loss(label, risks) == pytest.approx(reference.log_loss(label, risks))
    assert metrics.compute_calibration_slope(label, risks) == pytest.approx(regression.coef_[0, 0], abs=1e-4)


def test_cutoffs_match_exhaustive_search():
    label, risks = generate_labels_and_risks(300)
    confusion_by_cutoff = {
        value: metrics.ConfusionMatrix.from_predictions(label, risks >= value) for value in risks
    }
    assert metrics.find_youden_cutoff(label, risks) == max(
        confusion_by_cutoff,
        key=lambda cutoff: confusion_by_cutoff[cutoff].sensitivity + confusion_by_cutoff[cutoff].specificity,
    )
    assert metrics.find_f2_cutoff(label, risks) == max(
        confusion_by_cutoff, key=lambda cutoff: confusion_by_cutoff[cutoff].compute_f_score(2)
    )


def test_vectorized_intervals_match_naive_bootstrap():
    label, risks = generate_labels_and_risks(1200)
    patient = np.arange(1200) // 2
    bootstrap = Bootstrap(label, patient)
    auc, precision = (
        metric.to_interval() for metric in bootstrap.resample_ranking_metrics(risks, label >= 0)
    )
    for estimate, measure, tolerance in (
        (auc, metrics.compute_auc, 0.006),
        (precision, metrics.compute_average_precision, 0.012),
        (bootstrap.estimate_calibration_slope(risks), metrics.compute_calibration_slope, 0.04),
    ):
        expected = metrics.compute_bootstrap_interval(
            lambda rows, measure=measure: measure(label[rows], risks[rows]), patient
        )
        assert (estimate.low, estimate.high) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("patients", [400, 12_000])
def test_repeating_a_patients_rows_does_not_narrow_an_interval(patients):
    label = generate_labels_and_risks(patients)[0].repeat(4)
    rate = Bootstrap(label, np.arange(patients).repeat(4)).estimate_ratio(label)
    assert rate.high - rate.low == pytest.approx(2 * 1.96 * np.sqrt(label.var() / patients), rel=0.12)


def test_tied_scores_share_the_remaining_capacity():
    score = Score(name="", title="", values=np.array([9.0, 5, 5, 5, 5, 1]), is_probability=False)
    ranking = Ranking.from_score(score, np.array([1, 1, 0, 0, 0, 0]))
    assert ranking.compute_selection_probabilities(0.5).tolist() == [1, 0.5, 0.5, 0.5, 0.5, 0]
    assert ranking.compute_capacity_rates(np.array([0.5])) == pytest.approx(1.5 / 6)


def test_conversations_are_counted_by_patient():
    contacts = [  # patient, day, days to death, flagged
        (0, 0, 40, True), (0, 20, 20, True), (0, 38, 2, True),  # in time, by 40 days
        (1, 0, 25, False), (1, 22, 3, True),  # too late
        (2, 0, 10, False),  # never
        (3, 0, np.nan, True), (3, 30, np.nan, True), (3, 100, np.nan, True),  # lived: two unnecessary
        (4, 0, 200, True), (4, 180, 20, True),  # one unnecessary, then in time by 20 days
    ]  # fmt: skip
    patient, day, days, flagged = map(np.array, zip(*contacts, strict=True))
    held_out = HeldOutSet(label=(days <= 30) * 1, patient=patient, as_of=day * DAY, days_to_death=days)
    result = compute_patient_level_metrics(held_out, flagged, Bootstrap(held_out.label, patient))
    assert (result.died, result.conversations) == (4, 6)
    assert (result.flagged_in_time.value, result.flagged_too_late.value, result.never_flagged.value) == (
        0.5,
        0.25,
        0.25,
    )
    assert result.days_ahead == Quartiles(30, 25, 35)
    assert result.needless_per_timely.value == 1.5


def test_a_small_group_cannot_be_found_by_subtraction():
    names = ["large"] * 200 + ["middling"] * 60 + ["tiny"] * 4
    groups = select_reportable_groups(names, np.arange(264) % 2, np.arange(264))
    assert {name: rows.sum() for name, rows in groups.items()} == {"large": 200, "all others": 64}
