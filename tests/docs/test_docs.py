"""Checks that the manual's generated pages are current, its links resolve and its example runs."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tools import reference

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize("name", reference.generate_pages())
def test_reference_page_matches_the_generator(name):
    assert (reference.DIRECTORY / name).read_text(encoding="utf-8") == reference.generate_pages()[name], (
        "run make reference"
    )


def get_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_internal_link_resolves():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in get_anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


@pytest.mark.stack
def test_a_program_is_added_in_one_file_as_the_manual_shows(tmp_path):
    page = (ROOT / "docs/contributing.md").read_text(encoding="utf-8")
    relative_path, declaration, commands = re.search(
        r"as `(\S+)`:\s+```python\n(.*?)```.*?```sh\n(.*?)```", page, re.S
    ).groups()
    shutil.copytree(ROOT / "shared", tmp_path / "shared")
    (tmp_path / relative_path).write_text(declaration, encoding="utf-8")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "shared")}
    output = subprocess.check_output(["sh", "-ec", commands], cwd=tmp_path, env=environment, text=True)
    assert re.search(r"Assessments: .*[1-9]\d+ copd", output)
