"""Checkpoint keys are stored data: if one changes, an upgraded deployment reloads its source."""

import pytest

from afterward.site_config.sources import SourceSettings
from afterward_gateway.sources.checkpoint_keys import (
    build_deletion_checkpoint_id,
    build_export_checkpoint_id,
    build_search_checkpoint_id,
    compute_checkpoint_key,
)

URL = "https://fhir.example.org/r4"


@pytest.mark.parametrize(
    ("settings", "search_key", "deletion_key"),
    [
        ({}, "source:3ee091561b4c78fd24ab09f021375838", "source:a32100598f8185ed6ac6a4871cc4774b"),
        (
            {"load": 2, "history_from": "2020-01-01"},
            "source:a32d3c1aad753a6dd873d6cc3ef6cfe3",
            "source:9ea6648907c1fa600f67314106f94863",
        ),
    ],
)
def test_polling_keys_equal_those_of_the_previous_release(settings, search_key, deletion_key):
    source = SourceSettings(url=URL, **settings)
    search_id = build_search_checkpoint_id("Observation?category=laboratory")
    assert compute_checkpoint_key(source, search_id) == search_key
    assert compute_checkpoint_key(source, build_deletion_checkpoint_id("Encounter")) == deletion_key


@pytest.mark.parametrize(
    ("settings", "expected_key"),
    [
        ({}, "source:e479e73af899afd048a6349f089f3ffb"),
        ({"group": "g1"}, "source:610b691b5b367046f5fe7b250b9aebe3"),
    ],
)
def test_export_keys_equal_those_of_the_previous_release(settings, expected_key):
    source = SourceSettings(url=URL, mode="export", searches=["Patient", "Encounter"], **settings)
    assert compute_checkpoint_key(source, build_export_checkpoint_id(source)) == expected_key
