"""Loading a stored model version, and computing calibrated risks with it."""

from dataclasses import dataclass

import numpy as np

from afterward.errors import UserError
from afterward.features.registry import FEATURES
from afterward.models.arrays import BoolArray, FloatArray, Matrix, expit
from afterward.models.encoding import find_missing_inputs, sum_effects_by_input
from afterward.models.lace import compute_lace_risk
from afterward.models.manifest import Manifest
from afterward.models.predictors.base import Predictor, load_predictor
from afterward.models.registry import PREDICTOR_DIRECTORY, TESTED_PREDICTOR_DIRECTORY, ModelRegistry

_MAX_MISSING_IMPORTANCE = 0.5


@dataclass(frozen=True)
class Model:
    """A version's manifest and its fitted predictor."""

    manifest: Manifest
    predictor: Predictor | None
    """None for LACE."""

    def predict_risks(self, x: Matrix) -> FloatArray:
        """Return the calibrated risk for each row of the encoded matrix `x`.

        For LACE, which has no predictor, column 0 of `x` contains the LACE points.
        """
        if self.predictor is None or not len(x):
            lace_points = [None if np.isnan(points) else float(points) for points in x[:, 0]]
            return np.array([compute_lace_risk(points, self.manifest.calibration) for points in lace_points])
        return self.calibrate_risks(self.predictor.predict_log_odds(x))

    def calibrate_risks(self, log_odds: FloatArray) -> FloatArray:
        """Convert the predictor's uncalibrated `log_odds` to calibrated probabilities."""
        calibration = self.manifest.calibration
        return expit(calibration.intercept + calibration.slope * log_odds)

    def calibrate_effects(self, shap_values: FloatArray) -> FloatArray:
        """Convert the predictor's `shap_values` by encoded column to calibrated log-odds by input."""
        return self.manifest.calibration.slope * sum_effects_by_input(self.manifest.inputs, shap_values)

    def compute_missing_importance(self, x: Matrix) -> FloatArray:
        """Return, as rows by inputs, the importance weight of each missing input, and 0 for the others."""
        return np.asarray(
            find_missing_inputs(self.manifest.inputs, x) * _compute_input_weights(self.manifest)
        )

    def has_enough_data(self, x: Matrix) -> BoolArray:
        """Return a mask of the rows whose missing inputs make up at most half of the importance."""
        return np.asarray(self.compute_missing_importance(x).sum(axis=1) <= _MAX_MISSING_IMPORTANCE)


def load_model(registry: ModelRegistry, program: str, version: str, *, tested: bool = False) -> Model:
    """Load `version` of `program` from `registry`.

    With `tested`, load the predictor that was fitted without the held-out patients, if one is stored. Raises
    `UserError` if a file fails its checksum or an input's unit has changed since training.
    """
    manifest = registry.read_manifest(program, version)
    if manifest.is_lace:
        return Model(manifest, None)
    registry.verify_checksums(manifest)
    for model_input in manifest.inputs:
        if (
            model_input.unit
            and model_input.name in FEATURES
            and FEATURES[model_input.name].unit != model_input.unit
        ):
            raise UserError(
                f"{program} {version} was trained on {model_input.name} in {model_input.unit}, "
                "but rows now hold it in "
                f"{FEATURES[model_input.name].unit}. Train it again."
            )
    path = registry.get_version_path(program, version)
    use_tested = tested and (path / TESTED_PREDICTOR_DIRECTORY).exists()
    directory_name = TESTED_PREDICTOR_DIRECTORY if use_tested else PREDICTOR_DIRECTORY
    return Model(manifest, load_predictor(path / directory_name))


def find_unavailable_inputs(manifest: Manifest) -> list[str]:
    """Return the names of inputs that rows built from FHIR lack, or have in another unit or type."""
    return [
        model_input.name
        for model_input in manifest.inputs
        if model_input.in_other_unit
        or model_input.name not in FEATURES
        or (FEATURES[model_input.name].kind == "category") != (model_input.categories is not None)
    ]


def rank_unavailable_inputs(manifest: Manifest) -> list[str]:
    """Return the names of unavailable inputs with nonzero importance, most important first."""
    importance = {model_input.name: model_input.reliance for model_input in manifest.inputs}
    names = [name for name in find_unavailable_inputs(manifest) if importance[name]]
    return sorted(names, key=lambda name: -importance[name])


def can_score_fhir_rows(manifest: Manifest) -> bool:
    """Return whether a complete row built from FHIR has enough data for this model."""
    unavailable_names = find_unavailable_inputs(manifest)
    is_unavailable = [model_input.name in unavailable_names for model_input in manifest.inputs]
    return bool(_compute_input_weights(manifest)[is_unavailable].sum() <= _MAX_MISSING_IMPORTANCE)


def _compute_input_weights(manifest: Manifest) -> FloatArray:
    """Return each input's importance times its non-missing rate in training, normalized to sum to 1.

    An input that was often missing in training weighs less, since the model was fitted to its absence.
    """
    weights = np.array([model_input.reliance * model_input.presence for model_input in manifest.inputs])
    return np.asarray(weights / (weights.sum() or 1))


def get_feature_label(feature: str) -> str:
    """Return the display label of `feature`, or its name if it is not a registered feature."""
    return FEATURES[feature].label if feature in FEATURES else feature


def get_feature_unit(feature: str) -> str | None:
    """Return the unit of `feature`, or None if it has none or is not a registered feature."""
    return FEATURES[feature].unit if feature in FEATURES else None
