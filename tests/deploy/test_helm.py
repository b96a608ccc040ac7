"""Checks the rendered Helm chart, without Kubernetes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from afterward.settings import ENVIRONMENT_PREFIX, Settings
from afterward_cli.wiring.services import ServiceName, load_service
from tests.support.deploy_tools import CHART, run_tool

pytestmark = pytest.mark.stack

REQUIRED_SETTINGS = {name.value: load_service(name).required_settings for name in ServiceName}
MINIMAL_VALUES = {
    "image": {"repository": "registry.example.org/afterward"},
    "secret": "passwords",
    "kafka": {"servers": "kafka:9093", "username": "afterward"},
}
FULL_VALUES = MINIMAL_VALUES | {
    "filesSecret": "files",
    "kafka": MINIMAL_VALUES["kafka"] | {"caFile": "ca.pem"},
    "site": 'timezone = "Europe/London"\n# {{ not a template }}\n',
    "env": {"AFTERWARD_DEAD_LETTER_LIMIT": 1_000_000, "FORWARDED_ALLOW_IPS": "*"},
    "models": {"persistentVolumeClaim": {"claimName": "models"}},
    "siteVolume": {"persistentVolumeClaim": {"claimName": "maps"}},
    "ingress": {"host": "afterward.example.org", "tlsSecret": "tls", "className": "nginx"},
    "monitoring": {"enabled": True},
}


def run_helm(*arguments, values, **options):
    return run_tool("helm", *arguments, CHART, "--values", "-", input=json.dumps(values), **options)


def render_chart(values):
    documents = yaml.safe_load_all(run_helm("template", "aw", values=values))
    return {
        (manifest["kind"], manifest["metadata"]["name"].removeprefix("aw-")): manifest
        for manifest in documents
        if manifest
    }


def render_pods(values):
    return {
        name: manifest["spec"] if kind == "Pod" else manifest["spec"]["template"]["spec"]
        for (kind, name), manifest in render_chart(values).items()
        if kind in ("Deployment", "Job", "Pod")
    }


def get_variables(pod):
    return {variable["name"]: variable for variable in pod["containers"][0]["env"]}


@pytest.mark.parametrize("values", [MINIMAL_VALUES, FULL_VALUES], ids=["minimal", "full"])
def test_each_pod_is_confined_and_has_the_settings_that_it_needs(values):
    run_helm("lint", "--strict", values=values)
    known = {ENVIRONMENT_PREFIX + name.upper() for name in (*Settings.model_fields, "site")}
    rendered = render_pods(values)
    assert set(rendered) == {*REQUIRED_SETTINGS, "migrate", "doctor"}
    for name, pod in rendered.items():
        (container,) = pod["containers"]
        assert (
            pod["securityContext"]["runAsNonRoot"] and container["securityContext"]["readOnlyRootFilesystem"]
        )
        assert set(container["resources"]["limits"]) == {"cpu", "memory"}
        assert {mount["name"] for mount in container["volumeMounts"]} == {
            volume["name"] for volume in pod["volumes"]
        }
        afterward_variables = {key for key in get_variables(pod) if key.startswith(ENVIRONMENT_PREFIX)}
        assert (
            {ENVIRONMENT_PREFIX + setting.upper() for setting in REQUIRED_SETTINGS.get(name, ())}
            <= afterward_variables
            <= known
        )
        assert all(
            "valueFrom" in get_variables(pod)[key]
            for key in afterward_variables
            if key.endswith(("URL", "TOKEN", "WORD"))
        )
        if name in REQUIRED_SETTINGS:
            probes = [
                container[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "liveness", "readiness")
            ]
            assert probes == ["/healthz", "/healthz", "/readyz"]


def test_scoring_pods_mount_models_and_a_new_site_file_replaces_the_pods():
    pods = render_pods(FULL_VALUES)
    pods_with_models = {name for name, pod in pods.items() if "AFTERWARD_MODELS" in get_variables(pod)}
    assert pods_with_models == {"scoring", "worklist", "doctor"}
    before, after = render_chart(FULL_VALUES), render_chart(FULL_VALUES | {"site": ""})
    assert before["ConfigMap", "site"]["data"] == {"site.toml": FULL_VALUES["site"]}
    assert all(before["Deployment", name] != after["Deployment", name] for name in REQUIRED_SETTINGS)
    assert (
        get_variables(render_pods(FULL_VALUES)["features"])["AFTERWARD_DEAD_LETTER_LIMIT"]["value"]
        == "1000000"
    )
    assert before["PrometheusRule", "aw"]["spec"] == yaml.safe_load((CHART / "files/alerts.yml").read_text())
    assert json.loads(before["ConfigMap", "dashboard"]["data"]["afterward.json"])["uid"] == "afterward"


def test_services_have_disruption_budgets_and_all_pods_mount_the_site_volume():
    rendered = render_chart(FULL_VALUES)
    for name in REQUIRED_SETTINGS:
        budget, deployment = (
            rendered["PodDisruptionBudget", name]["spec"],
            rendered["Deployment", name]["spec"],
        )
        assert (budget["maxUnavailable"], budget["selector"]) == (1, deployment["selector"])
        assert ("lifecycle" in deployment["template"]["spec"]["containers"][0]) == (
            ("Service", name) in rendered
        )
    assert all(
        {"name": "site-volume"} | FULL_VALUES["siteVolume"] in pod["volumes"]
        for pod in render_pods(FULL_VALUES).values()
    )


@pytest.mark.parametrize(
    ("account", "expected_name", "expected_job_name"),
    [({}, None, None), ({"name": "ours"}, "ours", "ours"), ({"create": True}, "aw", "aw-migrate")],
)
def test_each_pod_has_a_service_account_that_exists_when_it_starts(account, expected_name, expected_job_name):
    values = MINIMAL_VALUES | {"serviceAccount": account | {"annotations": {"role": "reader"}}}
    pods = render_pods(values)
    assert not any(pod["automountServiceAccountToken"] for pod in pods.values())
    assert pods.pop("migrate").get("serviceAccountName") == expected_job_name
    assert {pod.get("serviceAccountName") for pod in pods.values()} == {expected_name}
    accounts = {
        name: (
            manifest["metadata"]["annotations"]["role"],
            manifest["metadata"]["annotations"].get("helm.sh/hook"),
        )
        for (kind, name), manifest in render_chart(values).items()
        if kind == "ServiceAccount"
    }
    created_accounts = {"aw": ("reader", None), "migrate": ("reader", "pre-install,pre-upgrade")}
    assert accounts == (created_accounts if account.get("create") else {})


def test_pod_metadata_and_security_contexts_are_merged_with_the_charts_own():
    values = MINIMAL_VALUES | {
        "podAnnotations": {"sidecar": "true"},
        "jobPodAnnotations": {"sidecar": "false"},
        "podLabels": {"team": "care", "app.kubernetes.io/component": "other"},
        "podSecurityContext": {"runAsUser": None, "fsGroup": 1000680000},
        "securityContext": {"runAsGroup": 0},
    }
    rendered = render_chart(values)
    templates = {name: rendered["Deployment", name]["spec"]["template"] for name in REQUIRED_SETTINGS}
    for name, template in templates.items():
        assert template["metadata"]["labels"]["app.kubernetes.io/component"] == name
        assert set(template["metadata"]["annotations"]) == {"checksum/site", "sidecar"}
    assert rendered["Pod", "doctor"]["metadata"]["annotations"]["helm.sh/hook"] == "test"
    templates |= {
        "migrate": rendered["Job", "migrate"]["spec"]["template"],
        "doctor": rendered["Pod", "doctor"],
    }
    for name, template in templates.items():
        assert template["metadata"]["labels"]["team"] == "care"
        assert template["metadata"]["annotations"]["sidecar"] == str(name in REQUIRED_SETTINGS).lower()
        assert template["spec"]["securityContext"] == {
            "runAsNonRoot": True,
            "fsGroup": 1000680000,
            "seccompProfile": {"type": "RuntimeDefault"},
        }
        context = template["spec"]["containers"][0]["securityContext"]
        assert (context["runAsGroup"], context["readOnlyRootFilesystem"]) == (0, True)


def test_managed_kafka_values_become_valid_settings(monkeypatch):
    kafka = {
        "saslMechanism": "OAUTHBEARER",
        "oauthTokenUrl": "https://login.invalid/token",
        "oauthScope": "kafka",
    }
    kafka |= {"compression": "gzip", "maxMessageBytes": 8_388_608}
    pod = render_pods(MINIMAL_VALUES | {"kafka": MINIMAL_VALUES["kafka"] | kafka})["scoring"]
    for name, variable in get_variables(pod).items():
        monkeypatch.setenv(name, variable.get("value", "from the Secret"))
    settings = Settings()
    assert (settings.kafka_oauth_token_url, settings.kafka_oauth_scope) == (kafka["oauthTokenUrl"], "kafka")
    assert (settings.kafka_compression, settings.kafka_max_message_bytes) == ("gzip", 8_388_608)


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        ({"secret": ""}, "`secret`"),
        ({"serviceAccount": {"crate": True}}, "'crate'"),
        ({"kafka": MINIMAL_VALUES["kafka"] | {"saslMechanism": "OAUTHBEARER"}}, "`kafka.oauthTokenUrl`"),
        ({"kafka": {"servers": "kafka:9093"}}, "`kafka.username`"),
        ({"kafka": FULL_VALUES["kafka"]}, "`filesSecret`"),
        ({"ingress": {"host": "afterward.example.org"}}, "needs TLS"),
        ({"model": FULL_VALUES["models"]}, "'model'"),
    ],
)
def test_missing_or_misspelt_values_are_rejected_by_name(change, expected_message):
    assert expected_message in run_helm("template", values=MINIMAL_VALUES | change, succeeds=False)


def test_the_job_and_the_test_pod_run_on_their_own_settings_over_tls(secure_servers, tls_servers, tmp_path):
    """A directory replaces each volume, and the test servers' settings replace the Secret."""
    values = FULL_VALUES | {"kafka": FULL_VALUES["kafka"] | {"servers": secure_servers["kafka_servers"]}}
    values["env"] = {"AFTERWARD_KAFKA_PREFIX": secure_servers["kafka_prefix"]}
    for directory in ("etc/afterward", "etc/afterward-secrets", "models"):
        (tmp_path / directory).mkdir(parents=True)
    (tmp_path / "etc/afterward/site.toml").write_text(
        render_chart(values)["ConfigMap", "migrate"]["data"]["site.toml"]
    )
    (tmp_path / "etc/afterward-secrets/ca.pem").symlink_to(secure_servers["kafka_ca_file"])

    def resolve_value(variable):
        if "valueFrom" in variable:
            return secure_servers[variable["valueFrom"]["secretKeyRef"]["key"].replace("-", "_")]
        return f"{tmp_path}{variable['value']}" if variable["value"].startswith("/") else variable["value"]

    tls_servers[1].client.config_set("appendonly", "yes")
    for name in ("migrate", "doctor"):
        pod = render_pods(values)[name]
        environment = {key: resolve_value(variable) for key, variable in get_variables(pod).items()} | {
            "PATH": os.defpath
        }
        command = [Path(sys.executable).with_name("afterward"), *pod["containers"][0]["args"]]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
    assert "with SASL_SSL" in result.stdout
