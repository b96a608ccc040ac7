"""Stores one small model of every predictor kind, with the risks that the running release gives.

    python -m tests.compatibility.generate_model_fixtures DIRECTORY [NAME...]

Run it at each release that changes a model format, into a new directory of `model_samples/`.
"""

import json
import sys
from pathlib import Path

import numpy as np
import polars as pl

from afterward.models.manifest import Calibration, Manifest
from afterward.models.model import load_model
from afterward.models.predictors.base import save_predictor
from afterward.models.predictors.cancer_router import CancerRoute, CancerRouter
from afterward.models.predictors.composite import Blend
from afterward.models.registry import PREDICTOR_DIRECTORY, ModelRegistry
from afterward.programs import PROGRAMS
from afterward.site_config.schema import Site
from afterward_training.modeling import linear, trees
from afterward_training.progress import ProgressReporter
from afterward_training.recipe_types import TrainingContext, TrainingOptions
from afterward_training.recipes.cirrhosis import build_study_candidates
from afterward_training.tables.feature_schema import encode_dataset, infer_inputs
from afterward_training.tables.labeled_rows import build_labeled_dataset
from afterward_training.tables.reader import normalize_table
from tests.support.training_fixtures import generate_discharges

PROGRAM = "cirrhosis-30d"
INPUT_NAMES = ["admissions_365d", "age", "ascites", "sex", "sodium_last"]


def build_dataset(row_count, seed):
    table = generate_discharges(row_count, seed, base=-0.5).with_columns(ascites=pl.int_range(pl.len()) % 2)
    dataset = build_labeled_dataset(normalize_table(table), Site().zone)
    return encode_dataset(dataset, infer_inputs(dataset, INPUT_NAMES, ()))


def fit_predictors(dataset):
    """Return a small fitted predictor of each kind, by sample name."""

    def fit_algorithm(algorithm, **options):
        return algorithm.build_candidate({"trees": 3, "depth": 3, "leaf_rows": 5}, **options).fit(dataset)

    regression = fit_algorithm(linear.LINEAR)
    context = TrainingContext(
        program=PROGRAMS[PROGRAM],
        site=Site(),
        dataset=dataset.take(np.arange(60)),
        options=TrainingOptions(fixed=True),
        progress=ProgressReporter(),
    )
    return {
        "random-forest": fit_algorithm(trees.RANDOM_FOREST),
        "extra-trees": fit_algorithm(trees.EXTRA_TREES),
        "hist-boosting": fit_algorithm(trees.HIST_BOOSTING),
        "xgboost": fit_algorithm(trees.XGBOOST),
        "blend": Blend(
            [(0.5, regression), (0.5, fit_algorithm(trees.LIGHTGBM, columns=lambda _: [0, 1, 5]))]
        ),
        "by-cancer": CancerRouter(
            regression,
            [CancerRoute(2, ("A note.",), Calibration(0.1, 0.9))],
            {2: fit_algorithm(trees.LIGHTGBM)},
        ),
        "dynamic-selection": build_study_candidates(context).build_study_candidate().fit(context.dataset),
    }


def write_samples(directory, names):
    """Store the samples in `names`, or all if it is empty, under `directory` with their expected outputs."""
    dataset, x = build_dataset(200, seed=0), build_dataset(40, seed=1).x
    x[::7, 1] = np.nan
    manifest = Manifest(
        program=PROGRAM,
        created="2025-01-01T00:00:00Z",
        method="Sample",
        inputs=dataset.inputs,
        calibration=Calibration(0.1, 1.1),
        usual_rate=0.4,
        simulated=False,
        fingerprint="",
    )
    for name, predictor in fit_predictors(dataset).items():
        if names and name not in names:
            continue
        registry = ModelRegistry(directory / name)
        version = registry.add_version(
            manifest,
            lambda staging_directory, _, predictor_to_save=predictor: save_predictor(
                predictor_to_save, staging_directory / PREDICTOR_DIRECTORY
            ),
        )
        model = load_model(registry, PROGRAM, version)
        effects = model.calibrate_effects(model.predictor.explain(x[:5]))
        expected = {"x": x, "risks": model.predict_risks(x), "effects": effects}
        (registry.root / "expected.json").write_text(
            json.dumps({key: array.tolist() for key, array in expected.items()})
        )


if __name__ == "__main__":
    write_samples(Path(sys.argv[1]), sys.argv[2:])
