import re
import subprocess
import sys
from datetime import UTC

import pytest
from msgspec.structs import replace
from prometheus_client import REGISTRY

from afterward.database.access_scope import AccessScope
from afterward.monitoring import model_metrics
from afterward.monitoring.aggregate_store import iter_month_cells
from afterward.monitoring.gauge_updater import GaugeUpdater
from afterward.monitoring.monthly_aggregation import aggregate_due_months
from afterward.monitoring.months import list_monitored_months
from afterward.monitoring.program_summary import ProgramSummary
from afterward.policy.entities import UNDELIVERED_OUTCOMES
from afterward.site_config.schema import Site
from afterward_worklist.actions import OUTCOMES
from tests.support.assessment_factory import (
    NOW,
    build_shadow_assessments,
    generate_assessments,
    save_assessments,
)


def load_summary(database, now=NOW):
    aggregate_due_months(database, UTC, now)
    months = list_monitored_months(now, UTC)
    with database.read() as connection:
        return ProgramSummary(
            iter_month_cells(connection, AccessScope({"transition": None}), "general-discharge", months[0]),
            months,
        )


def get_page_text(response):
    assert response.status_code == 200
    return " ".join(re.sub(r"<[^>]+>", " ", response.text).split())


def test_metrics_match_row_by_row_computation(database):
    past = generate_assessments(1300, (10, 60))
    save_assessments(
        database,
        [
            *past,
            *generate_assessments(50, (10, 60), seed=2, status="entered-in-error"),
            *build_shadow_assessments(past[:700]),
        ],
    )
    summary = load_summary(database)
    matured = [assessment for assessment in past if assessment.matured]
    positives, negatives = (
        [assessment.probability for assessment in matured if assessment.label == label] for label in (1, 0)
    )
    accuracy = model_metrics.compute_accuracy_metrics(summary.serving.total)
    assert (accuracy.matured, accuracy.events) == (len(matured), len(positives))
    exact = sum(positive > negative for positive in positives for negative in negatives) / (
        len(positives) * len(negatives)
    )
    assert accuracy.auc.value == pytest.approx(exact, abs=0.002)
    assert accuracy.calibration.value == pytest.approx(len(positives) / sum(positives + negatives))
    assert model_metrics.compute_scoring_metrics(summary.serving.total)[:2] == (
        1300,
        sum(assessment.is_above_threshold for assessment in past) / 1300,
    )
    assert summary.groups["Sex", "Male"].total.size == sum(
        assessment.row["sex"] == "male" for assessment in past
    )

    shadow, serving = (
        model_metrics.compute_accuracy_metrics(summary.trials["v2"][role]) for role in ("silent", "beside")
    )
    assert shadow.matured == serving.matured == sum(assessment.matured for assessment in past[:700])
    assert shadow.auc.value == pytest.approx(1 - serving.auc.value)


def test_patients_with_intervention_are_counted_separately(worklist_harness):
    assert set(UNDELIVERED_OUTCOMES) < {outcome for outcomes in OUTCOMES.values() for outcome in outcomes}
    worklist_harness.update_task(
        worklist_harness.create_discharge("reached"), status="completed", outcome="Medicines sorted out"
    )
    worklist_harness.update_task(
        worklist_harness.create_discharge("missed"), status="completed", outcome="Could not be reached"
    )
    worklist_harness.create_discharge("waiting")
    save_assessments(
        worklist_harness.database,
        [replace(assessment, matured=True, label=1) for assessment in worklist_harness.assessments],
    )
    total = load_summary(worklist_harness.database, worklist_harness.now).serving.total
    assert model_metrics.compute_accuracy_metrics(
        total, model_metrics.WITH_INTERVENTION
    ) == model_metrics.AccuracyMetrics(matured=1, events=1)
    assert model_metrics.compute_accuracy_metrics(
        total, model_metrics.WITHOUT_INTERVENTION
    ) == model_metrics.AccuracyMetrics(matured=2, events=2)


@pytest.mark.parametrize("shift", [0.0, 1.5])
def test_drift_and_doubled_alert_rate_appear_only_when_injected(worklist_harness, shift):
    row = {"sodium_last": 150.0} if shift else None
    save_assessments(
        worklist_harness.database,
        generate_assessments(600, (35, 120))
        + generate_assessments(200, (0, 7), seed=2, shift=shift, row=row),
    )
    updater, labels = GaugeUpdater(Site()), {"program": "general-discharge", "role": "serving"}
    updater.update_model_gauges(worklist_harness.database, NOW)
    alarm = {"alarm": "alert_rate_doubled", "subject": "general-discharge"}
    assert REGISTRY.get_sample_value("afterward_alarm", alarm) == (1 if shift else None)
    assert (REGISTRY.get_sample_value("afterward_model_drift", labels) > 0.25) == bool(shift)
    assert 0.6 < REGISTRY.get_sample_value("afterward_model_auc", labels) < 0.85
    page = get_page_text(worklist_harness.create_user_client("head-nurse").get("/monitoring"))
    assert ("The alert rate has doubled" in page) == ("Latest sodium" in page) == bool(shift)
    updater.update_model_gauges(worklist_harness.database, NOW + 1e8)
    assert REGISTRY.get_sample_value("afterward_alarm", alarm) is None
    assert REGISTRY.get_sample_value("afterward_model_auc", labels) is None


def test_page_enforces_roles_and_reports_small_samples(worklist_harness):
    assert "No assessments to show yet" in get_page_text(
        worklist_harness.create_user_client("head-nurse").get("/monitoring")
    )
    past = generate_assessments(25, (35, 40), facility="north") + generate_assessments(
        5, (35, 40), seed=2, facility="<b>south"
    )
    save_assessments(
        worklist_harness.database,
        past + generate_assessments(30, (35, 40), seed=3, program="oncology-mortality"),
    )
    aggregate_due_months(worklist_harness.database, UTC, NOW)
    assert worklist_harness.create_user_client("nurse").get("/monitoring").status_code == 403

    head_nurse_client = worklist_harness.create_user_client("head-nurse")
    page = head_nurse_client.get("/monitoring")
    assert "Too few events to say" in page.text
    assert "&lt;b&gt;south" in page.text
    assert "mortality" not in page.text
    assert worklist_harness.audit_entries[-1].action == "viewed the models' page"
    assert head_nurse_client.get("/monitoring?program=oncology-mortality").status_code == 403
    assert head_nurse_client.get("/monitoring?program=nothing").status_code == 404
    assert "Showing only facility" in get_page_text(
        head_nurse_client.get("/monitoring?by=Facility&group=north")
    )
    assert "south" not in worklist_harness.create_user_client("north-manager").get("/monitoring").text


def test_monitoring_imports_no_machine_learning_library():
    heavy = "{'sklearn', 'scipy', 'polars', 'lightgbm', 'xgboost'}"
    code = f"import sys, afterward.monitoring.gauge_updater; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
