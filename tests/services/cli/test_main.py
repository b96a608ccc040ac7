"""Tests the global options of `afterward`, and that its help needs no heavy import."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.simulated_feed import run_cli

PYPROJECT = Path(__file__).parents[3] / "pyproject.toml"


def run_in_subprocess(*arguments, python_options=(), **environment):
    command = [sys.executable, *python_options, "-m", "afterward_cli", *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True)


def test_version_prints_the_package_version():
    expected = tomllib.loads(PYPROJECT.read_text(encoding="utf-8"))["project"]["version"]
    assert run_cli("--version") == f"afterward {expected}\n"


def test_the_bash_completion_script_is_registered_for_afterward():
    script = run_in_subprocess(_AFTERWARD_COMPLETE="source_bash").stdout
    assert "_afterward_completion afterward" in script


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("afterward rep", ["replay"]),
        ("afterward models ro", ["rollback"]),
        ("afterward serve sc", ["scoring"]),
        ("afterward send --pat", ["--patience"]),
    ],
)
def test_commands_services_and_options_are_completed(command_line, expected):
    result = run_in_subprocess(
        _AFTERWARD_COMPLETE="complete_bash", COMP_WORDS=command_line, COMP_CWORD=str(command_line.count(" "))
    )
    assert result.stdout.split() == expected


def test_help_imports_no_heavy_library():
    import_log = run_in_subprocess("--help", python_options=["-X", "importtime"]).stderr
    modules = {line.rpartition("|")[2].strip() for line in import_log.splitlines()}
    assert "typer" in modules
    assert modules & {"fastapi", "numpy", "polars", "pydantic", "sqlalchemy"} == set()
