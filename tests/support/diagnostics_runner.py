"""Runs `afterward doctor` in this process."""

from typer.testing import CliRunner

from afterward_cli.main import app
from tests.support.servers import PASSWORD


def run_doctor(*arguments, **settings):
    """Return the doctor's errors as a list and its warnings as one string, each with its remediation."""
    environment = {f"AFTERWARD_{name.upper()}": str(value) for name, value in settings.items()}
    result = CliRunner().invoke(
        app, ["doctor", *map(str, arguments)], env=environment, catch_exceptions=False
    )
    lines = result.stdout.replace("\n ", " ").splitlines()
    errors = [" ".join(line.split()) for line in lines if line.startswith("FAULT")]
    warnings = [" ".join(line.split()) for line in lines if line.startswith("warning")]
    assert result.exit_code == bool(errors), result.output
    assert PASSWORD not in result.output
    return errors, "\n".join(warnings)


def get_single_error(*arguments, **settings):
    errors, _ = run_doctor(*arguments, **settings)
    assert len(errors) == 1, errors
    return errors[0]
