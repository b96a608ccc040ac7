"""Runs `afterward demo` from an installed wheel, outside the checkout."""

import re
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

pytestmark = pytest.mark.stack

ROOT = Path(__file__).parents[2]


@pytest.fixture
def installed_command(tmp_path):
    """The `afterward` command in an environment without the extras and the tools for testing."""
    uv, environment = [sys.executable, "-m", "uv", "--quiet"], tmp_path / "environment"
    subprocess.run([*uv, "build", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
    subprocess.run([*uv, "venv", "--python", sys.executable, environment], check=True)
    install = ["pip", "install", "--python", environment, "--constraints", ROOT / "requirements.lock"]
    subprocess.run([*uv, *install, *tmp_path.glob("*.whl")], check=True)
    return environment / "bin" / "afterward"


def test_demo_serves_an_authenticated_worklist_with_tasks_from_all_four_studies(installed_command, tmp_path):
    command, output = [installed_command, "demo", "--port", "0"], ""
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as demo:
        try:
            while not (link := re.search(r"(http://\S+)/\?token=\S+", output)):
                line = demo.stdout.readline()
                assert line, output
                output += line
            with httpx2.Client(base_url=link[1], trust_env=False, follow_redirects=True) as browser:
                assert browser.get("/fhir/Task").status_code == 401
                page = browser.get(link[0]).raise_for_status().text
        finally:
            demo.terminate()
            output += demo.communicate()[0]
    assert demo.returncode == 0
    assert "Warning" not in output
    assert set(re.findall(r"\d+ (\w+) \((\S+)\)", output)) >= {
        ("transition", "cancer-48h"),
        ("transition", "cancer-discharge"),
        ("transition", "heart-failure"),
        ("transition", "cirrhosis-30d"),
        ("conversation", "oncology-mortality"),
    }
    assert "/patient?" in page
