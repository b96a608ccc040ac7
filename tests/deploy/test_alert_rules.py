"""Checks the alert rules and the dashboard's queries against the metrics and with promtool."""

import json
import re

import pytest
import yaml
from prometheus_client import REGISTRY

from afterward.runtime import metrics
from tests.support.deploy_tools import CHART, ROOT, run_tool

RULES_FILE = CHART / "files" / "alerts.yml"
RULES = [rule for group in yaml.safe_load(RULES_FILE.read_text())["groups"] for rule in group["rules"]]
PANELS = json.loads((CHART / "files" / "dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel.get("targets", [])]

SERVING = '{program="heart-failure",role="serving"}'
HEALTHY_SERIES = {
    **{
        f'up{{job="afterward",component="{service}"}}': "1+0"
        for service in ("gateway", "features", "scoring", "alerting", "worklist")
    },
    'afterward_outages_total{worker="features"}': "3+0",
    'afterward_lag_messages{topic="fhir.events"}': "5+0",
    'afterward_messages_total{topic="fhir.events"}': "0+100",
    "afterward_charts_waiting": "2+0",
    "afterward_evaluations_total": "0+10",
    'afterward_event_to_task_seconds_bucket{le="300.0"}': "0+10",
    'afterward_event_to_task_seconds_bucket{le="3600.0"}': "0+10",
    'afterward_event_to_task_seconds_bucket{le="+Inf"}': "0+10",
    "afterward_evaluation_faults_total": "1+0",
    "afterward_topic_losses_total": "1+0",
    "afterward_ledger_rewinds_total": "1+0",
    'afterward_rejected_total{topic="gateway"}': "4+0",
    "afterward_diagnoses_unknown": "0+0",
    'afterward_source_failures{source="s",mode="poll"}': "0+0",
    "afterward_notifications_lost_total": "1+0",
    "afterward_outbox_oldest_seconds": "20+0",
    "afterward_outbox_refused": "0+0",
    "afterward_model_faults": "0+0",
    'afterward_program_off{program="heart-failure"}': "0+0",
    'afterward_program_off{program="never-trained"}': "1+0",
    'afterward_alarm{alarm="silent_feed"}': "0+0",
    f"afterward_model_events{SERVING}": "150+0",
    f"afterward_model_auc{SERVING}": "0.7+0",
    f"afterward_model_calibration{SERVING}": "1.1+0",
    f"afterward_model_drift{SERVING}": "0.1+0",
    'afterward_model_auc{program="heart-failure",role="silent"}': "0.5+0",
}
"""Each series starts at the first number and rises by the second a minute."""
MINUTES = 25 * 60
ALERT_CASES = [
    ("ServiceDown", 'up{job="afterward",component="scoring"}', "0+0"),
    ("Outage", 'afterward_outages_total{worker="features"}', "0+12"),
    ("Backlog", 'afterward_lag_messages{topic="fhir.events"}', "5000+0"),
    ("Stalled", 'afterward_messages_total{topic="fhir.events"}', "100+0"),
    ("ChartsStalled", "afterward_evaluations_total", "10+0"),
    ("TasksLate", 'afterward_event_to_task_seconds_bucket{le="300.0"}', "0+1"),
    ("EvaluationFaults", "afterward_evaluation_faults_total", "0+1"),
    ("RecordsRejected", 'afterward_rejected_total{topic="gateway"}', "0+1"),
    ("RecordsRejected", 'afterward_rejected_total{topic="first"}', f"_x{MINUTES - 10} 1+0"),
    ("TopicLost", "afterward_topic_losses_total", "0+1"),
    ("LedgerRewound", "afterward_ledger_rewinds_total", "0+1"),
    ("LedgerRewound", "afterward_ledger_rewinds_total", f"_x{MINUTES - 10} 1+0"),
    ("DiagnosesUnknown", "afterward_diagnoses_unknown", "1+0"),
    ("SourceFailing", 'afterward_source_failures{source="s",mode="poll"}', "1+0"),
    ("NotificationsLost", "afterward_notifications_lost_total", "0+1"),
    ("WriteBackLate", "afterward_outbox_oldest_seconds", "0+60"),
    ("WriteBackRefused", "afterward_outbox_refused", "1+0"),
    ("ModelFolderDamaged", "afterward_model_faults", "1+0"),
    ("ProgramLost", 'afterward_program_off{program="heart-failure"}', f"0+0x{MINUTES - 120} 1+0"),
    ("Alarm", 'afterward_alarm{alarm="silent_feed"}', "1+0"),
    ("ModelRanksPoorly", f"afterward_model_auc{SERVING}", "0.55+0"),
    ("ModelMiscalibrated", f"afterward_model_calibration{SERVING}", "0.5+0"),
    ("ModelMiscalibrated", f"afterward_model_calibration{SERVING}", "2+0"),
    ("ModelDrifted", f"afterward_model_drift{SERVING}", "0.4+0"),
]


def get_labels_by_metric():
    suffixes = {"counter": "_total", "histogram": "_bucket"}
    declared_metrics = [metric for metric in vars(metrics).values() if hasattr(metric, "_labelnames")]
    assert {metric._name for metric in declared_metrics} <= {family.name for family in REGISTRY.collect()}
    return {
        metric._name + suffixes.get(metric._type, ""): set(metric._labelnames) for metric in declared_metrics
    }


def test_queries_use_only_existing_metrics_and_labels_and_cover_every_metric():
    labels_by_metric, queried_metrics = get_labels_by_metric(), set()
    for query in [*QUERIES, *(rule["expr"] for rule in RULES)]:
        names = set(re.findall(r"afterward_\w+", query))
        assert names <= set(labels_by_metric), query
        labels = re.findall(r"\w+", " ".join(re.findall(r"by \(([^)]*)\)", query))) + re.findall(
            r'(\w+)="', query
        )
        prometheus_labels = {"job", "component", "namespace", "le"}
        assert set(labels) <= prometheus_labels.union(*(labels_by_metric[name] for name in names)), query
        queried_metrics |= names
    assert queried_metrics == set(labels_by_metric)


@pytest.mark.parametrize("page", ["deployment.md", "runbook.md"])
def test_the_manual_names_every_alert(page):
    manual = (ROOT / "docs" / page).read_text()
    assert [
        rule["alert"] for rule in RULES if f"`{rule['alert'].removeprefix('Afterward')}`" not in manual
    ] == []


@pytest.mark.stack
def test_prometheus_reads_its_settings_the_rules_and_the_dashboards_queries(tmp_path):
    (tmp_path / "prometheus.yml").symlink_to(ROOT / "deploy" / "compose" / "prometheus.yml")
    (tmp_path / "alerts.yml").symlink_to(RULES_FILE)
    assert f"{len(RULES)} rules found" in run_tool("promtool", "check", "config", tmp_path / "prometheus.yml")
    records = [
        {"record": f"q{index}", "expr": query.replace("$__rate_interval", "1m")}
        for index, query in enumerate(QUERIES)
    ]
    (tmp_path / "panels.yml").write_text(yaml.dump({"groups": [{"name": "panels", "rules": records}]}))
    assert f"{len(QUERIES)} rules found" in run_tool("promtool", "check", "rules", tmp_path / "panels.yml")


@pytest.mark.stack
def test_each_failure_fires_only_its_alert_and_healthy_series_fire_none(tmp_path):
    def build_case(series, *alerts):
        firing = {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": f"{MINUTES}m",
            "exp_samples": [{"labels": f'{{alertname="Afterward{name}"}}', "value": 1} for name in alerts],
        }
        values = [{"series": name, "values": f"{pattern}x{MINUTES}"} for name, pattern in series.items()]
        return {"interval": "1m", "input_series": values, "promql_expr_test": [firing]}

    cases = [
        build_case(HEALTHY_SERIES),
        *(build_case(HEALTHY_SERIES | {series: values}, alert) for alert, series, values in ALERT_CASES),
    ]
    suite = {"rule_files": [str(RULES_FILE)], "evaluation_interval": "30m", "tests": cases}
    (tmp_path / "suite.yml").write_text(yaml.dump(suite))
    run_tool("promtool", "test", "rules", tmp_path / "suite.yml")
    assert {f"Afterward{alert}" for alert, *_ in ALERT_CASES} == {rule["alert"] for rule in RULES}
