"""Models stored by earlier releases, under any scikit-learn version, still give the same risks."""

import json
from pathlib import Path

import numpy as np
import pytest

from afterward.models.model import load_model
from afterward.models.predictors.base import KINDS, load_predictor, save_predictor
from afterward.models.registry import ModelRegistry
from tests.compatibility.generate_model_fixtures import PROGRAM

SAMPLES = Path(__file__).with_name("model_samples")


@pytest.mark.parametrize(
    "sample", sorted(SAMPLES.glob("*/*")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_a_stored_model_gives_the_same_risks_and_effects(sample, tmp_path):
    expected = json.loads((sample / "expected.json").read_text())
    model, x = load_model(ModelRegistry(sample), PROGRAM, "v1"), np.array(expected["x"], dtype=np.float32)
    assert np.ptp(expected["risks"]) > 0.001
    np.testing.assert_allclose(model.predict_risks(x), expected["risks"], atol=1e-6)
    effects = model.calibrate_effects(model.predictor.explain(x[:5]))
    np.testing.assert_allclose(effects, expected["effects"], atol=1e-5)

    save_predictor(model.predictor, tmp_path / "copy")
    assert {path.suffix for path in tmp_path.rglob("*")} <= {"", ".json", ".npz", ".txt", ".ubj"}
    assert np.array_equal(
        load_predictor(tmp_path / "copy").predict_log_odds(x), model.predictor.predict_log_odds(x)
    )


def test_every_predictor_kind_has_a_sample():
    assert {path.read_text() for path in SAMPLES.rglob("kind")} == set(KINDS)
