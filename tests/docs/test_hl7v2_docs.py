"""The examples in docs/hl7v2.md work as the page says."""

import json
import re
from pathlib import Path

import pytest

from tests.support.simulated_feed import run_cli

PAGE = (Path(__file__).parents[2] / "docs/hl7v2.md").read_text()


def find_examples(language):
    return [
        match[2] for match in re.finditer(rf"^( *)```{language}\n(.*?)^\1```", PAGE, re.DOTALL | re.MULTILINE)
    ]


@pytest.mark.parametrize(
    ("replacements", "expected_patients"),
    [
        ({}, ["Patient/GH-0042"]),
        ({"PV1|1|I|": "PV1|1|IP|"}, ["Patient/GH-0042"]),
        ({"|01|": "|EXP|"}, []),
        ({"|V1^^^GH^VN": "OBS|V1^^^GH^VN"}, []),
    ],
    ids=["as shown", "local class", "local disposition", "observation care"],
)
def test_example_feed_with_example_site_file(tmp_path, replacements, expected_patients):
    [feed] = find_examples("hl7")
    for old, new in replacements.items():
        assert old in feed
        feed = feed.replace(old, new)
    (tmp_path / "stay.hl7").write_text(feed)
    (tmp_path / "site.toml").write_text("\n".join(find_examples("toml")))
    run_cli("replay", tmp_path / "stay.hl7", "--site", tmp_path / "site.toml", "--out", tmp_path)
    tasks = map(json.loads, (tmp_path / "Task.ndjson").read_text().splitlines())
    assert [task["for"]["reference"] for task in tasks] == expected_patients
