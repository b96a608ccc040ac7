"""The MLLP listener in the Compose file and the Helm chart."""

import json

import pytest
import yaml

from tests.support.compose_runner import load_compose_services, write_secrets
from tests.support.deploy_tools import CHART, run_tool

pytestmark = pytest.mark.stack

REQUIRED_VALUES = {
    "image": {"repository": "registry.example.org/afterward"},
    "secret": "passwords",
    "filesSecret": "files",
    "kafka": {"servers": "kafka:9093", "username": "afterward"},
}


def render_chart(mllp, **options):
    values = json.dumps(REQUIRED_VALUES | {"mllp": mllp})
    return run_tool("helm", "template", "aw", CHART, "--values", "-", input=values, **options)


def test_compose_opens_the_listener_only_with_an_allow_list(tmp_path):
    write_secrets(tmp_path / "env")
    disabled = load_compose_services(tmp_path / "env")["gateway"]
    assert disabled["environment"]["AFTERWARD_MLLP_PORT"] == ""
    assert [(port["host_ip"], port.get("published")) for port in disabled["ports"]][1] == ("127.0.0.1", None)
    enabled = load_compose_services(tmp_path / "env", MLLP_ALLOW="10.1.2.3")["gateway"]
    assert enabled["environment"]["AFTERWARD_MLLP_ALLOW"] == "10.1.2.3"
    port = enabled["ports"][1]
    assert enabled["environment"]["AFTERWARD_MLLP_PORT"] == str(port["target"]) == str(port["published"])


def test_helm_configures_the_gateway_and_its_service():
    mllp = {"enabled": True, "allow": ["10.1.2.3", "10.4.0.0/24"], "serviceType": "LoadBalancer"}
    rendered = render_chart(mllp | {"certFile": "mllp.pem", "caFile": "senders.pem"})
    specs = {
        (document["kind"], document["metadata"]["name"]): document.get("spec")
        for document in yaml.safe_load_all(rendered)
        if document
    }
    gateway, service = specs["Deployment", "aw-gateway"], specs["Service", "aw-mllp"]
    (container,) = gateway["template"]["spec"]["containers"]
    assert {entry["name"]: entry["value"] for entry in container["env"] if "MLLP" in entry["name"]} == {
        "AFTERWARD_MLLP_PORT": "2575",
        "AFTERWARD_MLLP_ALLOW": "10.1.2.3,10.4.0.0/24",
        "AFTERWARD_MLLP_CERT_FILE": "/etc/afterward-secrets/mllp.pem",
        "AFTERWARD_MLLP_CA_FILE": "/etc/afterward-secrets/senders.pem",
    }
    assert rendered.count("AFTERWARD_MLLP_PORT") == 1
    assert {"name": service["ports"][0]["targetPort"], "containerPort": 2575} in container["ports"]
    assert service["selector"] == gateway["selector"]["matchLabels"]
    assert service["externalTrafficPolicy"] == "Local"


def test_helm_has_no_listener_by_default_and_rejects_an_open_one():
    assert "mllp" not in render_chart({}).lower()
    assert "`mllp.allow`" in render_chart({"enabled": True}, succeeds=False)
    assert "`mllp.certFile`" in render_chart({"enabled": True, "caFile": "ca.pem"}, succeeds=False)
