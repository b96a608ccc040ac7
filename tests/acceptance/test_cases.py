import subprocess
import sys

import pytest


@pytest.mark.public
@pytest.mark.parametrize("half", [0, 1])
@pytest.mark.parametrize("suite", ["cases", "regressions", "hl7v2-cases"])
def test_acceptance_cases_pass(shared_directory, suite, half):
    """Each suite is split in half, so that two workers can run it."""
    cases = sorted(path.parent for path in (shared_directory / suite).rglob("expect.json"))[half::2]
    assert cases
    result = subprocess.run(
        [sys.executable, shared_directory / "cases/run.py", *cases], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
