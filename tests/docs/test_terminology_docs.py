"""Checks that the manual's example site files load, and that it lists every mapping target."""

import re
from pathlib import Path

import pytest

from afterward.site_config.codes import CodeSettings
from afterward.site_config.loader import load_site
from afterward.site_config.mappings import CHOICES
from afterward.site_config.schema import Site
from afterward.terminology.analytes import ANALYTES
from afterward.terminology.groups import GROUPS

DOCS = Path(__file__).parents[2] / "docs"
LINKED_PAGES = ["terminology.md", "reference/site.md", "reference/features.md"]
SITE_FILE = (DOCS / "site-file.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("example", re.findall(r"```toml\n(.*?)```", SITE_FILE, re.DOTALL))
def test_each_example_loads(tmp_path, example):
    files = {
        "site.toml": example,
        "labs.csv": re.search(r"```csv\n(.*?)```", SITE_FILE, re.DOTALL)[1],
        "ExtendedMapSnapshot.txt": "snomed,icd10\n84114007,I50.9",
        "antineoplastics.json": '{"expansion": {"contains": [{"system": "rxnorm", "code": "6851"}]}}',
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    assert load_site(str(tmp_path / "site.toml")).model_fields_set


def test_every_key_analyte_and_group_is_named():
    manual = SITE_FILE + "".join((DOCS / page).read_text(encoding="utf-8") for page in LINKED_PAGES)
    names = [*Site.model_fields, *CodeSettings.model_fields, *ANALYTES, *GROUPS, *CHOICES["dispositions"]]
    assert [name for name in names if not re.search(rf"[`.]{name}[`\]]", manual)] == []
