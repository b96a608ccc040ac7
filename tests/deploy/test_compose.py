"""docker-compose.yml, as Compose reads it and as its commands run. No container engine is used."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx2
import pytest

from afterward.site_config.loader import load_site
from tests.support.compose_runner import ComposeRunner, load_compose_services, write_secrets
from tests.support.deploy_tools import ROOT, run_tool
from tests.support.diagnostics_runner import run_doctor
from tests.support.servers import Postgres, run_server, wait_until
from tests.support.simulated_feed import run_cli

SERVICES = ("gateway", "features", "scoring", "alerting", "worklist")


def test_secrets_are_random_private_and_kept(tmp_path):
    new_file, existing_file = tmp_path / "new", tmp_path / "existing"
    existing_file.write_text("RUNTIME=faust")
    link = write_secrets(new_file)
    written = new_file.read_text()
    assert (write_secrets(new_file), new_file.read_text()) == (link, written)
    assert new_file.stat().st_mode & 0o077 == 0
    write_secrets(existing_file)
    assert existing_file.read_text().startswith("RUNTIME=faust\n")
    assert len(set(re.findall(r"=([0-9a-f]{48})\n", written + existing_file.read_text()))) == 10


@pytest.mark.stack
def test_no_password_has_a_default_and_only_loopback_is_published(tmp_path):
    write_secrets(tmp_path / "env")
    lines = (tmp_path / "env").read_text().splitlines()
    for missing in lines:
        (tmp_path / "incomplete").write_text("\n".join(line for line in lines if line != missing))
        arguments = ["--env-file", tmp_path / "incomplete", "--profile", "*", "config"]
        assert "secrets.sh" in run_tool(
            "docker-compose", *arguments, succeeds=False, env={"PATH": os.defpath}
        )
    services = load_compose_services(tmp_path / "env").values()
    assert {port["host_ip"] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}
    mounts = [
        mount for service in services for mount in service.get("volumes", []) if mount["type"] == "bind"
    ]
    assert all(Path(mount["source"]).exists() and mount["read_only"] for mount in mounts)
    assert load_site(str(ROOT / "deploy/compose/site/hapi.toml")).pathways.written_back


@pytest.mark.stack
def test_tools_container_has_no_dependencies_and_services_depend_on_migrate(tmp_path):
    write_secrets(tmp_path / "env")
    services = load_compose_services(tmp_path / "env")
    assert not services["tools"].get("depends_on")
    assert all(list(services[name]["depends_on"]) == ["migrate"] for name in (*SERVICES, "demo"))


@pytest.mark.stack
def test_compose_commands_serve_the_worklist_at_the_printed_url(tmp_path):
    link = httpx2.URL(write_secrets(tmp_path / "env").split()[-1])
    services = load_compose_services(tmp_path / "env")
    assert [int(port["published"]) for port in services["worklist"]["ports"]] == [link.port]

    def read_logs():
        return "".join(log.read_text() for log in tmp_path.glob("*.log"))

    def is_healthy(service):
        _, _, *arguments = services[service]["healthcheck"]["test"]
        arguments = [argument.replace("8750", str(runner.service_ports[service])) for argument in arguments]
        return subprocess.run([sys.executable, *arguments], capture_output=True, timeout=120).returncode == 0

    with ExitStack() as stack:

        def start_service(service):
            process = runner.start(service)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        runner = ComposeRunner(services, tmp_path, stack.enter_context(run_server(Postgres)))
        runner.prepare_postgres()
        migrate = start_service("migrate")  # Compose does not wait for the servers either
        stack.enter_context(run_server(runner.create_redis))
        stack.enter_context(run_server(runner.create_kafka))
        assert migrate.wait() == 0, read_logs()
        processes = [start_service(service) for service in SERVICES]
        assert start_service("demo").wait() == 0, read_logs()
        assert [process.poll() for process in processes] == [None] * len(SERVICES), read_logs()
        wait_until(lambda: all(map(is_healthy, SERVICES)), read_logs)

        worklist = f"http://127.0.0.1:{runner.service_ports['worklist']}"
        browser = stack.enter_context(httpx2.Client(base_url=worklist, trust_env=False, timeout=60))
        assert browser.get("/fhir/Task").status_code == 401
        assert browser.get("/", params=link.params).status_code == 200
        wait_until(lambda: "/patient?id=" in browser.get("/").text, read_logs)

        tools = runner.build_environment("tools")
        assert "nothing is added" in run_cli("seed", env=tools)
        errors, warnings = run_doctor(**{name.removeprefix("AFTERWARD_"): tools[name] for name in tools})
        assert not errors
        assert "service runs" not in warnings
        assert "heart-failure v1 was trained on simulated" in warnings
        for process in processes:
            process.terminate()
        assert [process.wait(40) for process in processes] == [0] * 5
