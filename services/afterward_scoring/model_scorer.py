"""Risks and reasons for open prediction points, from one model version."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from afterward.events import FeatureRow, OpenPredictionPoint, Reason, Risk
from afterward.models.encoding import encode_rows
from afterward.models.lace import compute_lace_effects, compute_lace_risk
from afterward.models.model import Model, find_unavailable_inputs, get_feature_label, get_feature_unit
from afterward.models.revalidation import get_revalidation_reason
from afterward.policy.entities import NOT_CODED_NOTE

MAX_REASONS = 5
_MIN_LISTED_IMPORTANCE = 0.03
"""A missing input is listed if it has at least this fraction of the model's importance."""
_ESTIMATE_CACHE_SIZE = 4096


class RowEstimate(NamedTuple):
    """The part of a `Risk` that depends only on the feature row, and can therefore be cached."""

    probability: float
    enough_data: bool
    reasons: tuple[Reason, ...] = ()
    missing: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


class ModelScorer:
    """Scores prediction points with one model version, and caches the results by input values."""

    def __init__(self, model: Model) -> None:
        self.manifest = model.manifest
        self._model = model
        self._notes = tuple(filter(None, [get_revalidation_reason(model.manifest)]))
        unavailable_names = find_unavailable_inputs(model.manifest)
        self._input_names = [
            model_input.name
            for model_input in model.manifest.inputs
            if model_input.name not in unavailable_names
        ]
        # Every snapshot repeats the patient's open prediction points, mostly with unchanged rows.
        self._cache: dict[tuple[object, ...], RowEstimate] = {}

    def assess(
        self, points: Sequence[OpenPredictionPoint], may_alert: bool, min_explained_risk: float
    ) -> list[Risk]:
        """Return a risk for each of `points`, marked with `may_alert`.

        SHAP values are slow, so a trained model gives reasons only for risks of at least
        `min_explained_risk`.
        """
        manifest = self.manifest
        if manifest.is_lace:
            estimates = [
                self._estimate_with_lace(point.row | (point.lace_amendments or {})) for point in points
            ]
        else:  # A trained model was fitted on rows as of `as_of`, without later amendments.
            estimates = self._get_cached_estimates([point.row for point in points], min_explained_risk)
        return [
            Risk(
                program=point.program,
                encounter=point.encounter,
                model=manifest.version,
                probability=estimate.probability,
                usual_rate=manifest.usual_rate,
                may_alert=may_alert,
                enough_data=estimate.enough_data,
                validated_here=manifest.validated_here,
                reasons=estimate.reasons,
                missing=estimate.missing,
                notes=estimate.notes + self._notes + (() if point.is_coded else (NOT_CODED_NOTE,)),
            )
            for point, estimate in zip(points, estimates, strict=True)
        ]

    def _estimate_with_lace(self, row: FeatureRow) -> RowEstimate:
        """Return the LACE estimate for `row`, with its points as reasons."""
        if "lace" not in row:
            return RowEstimate(
                compute_lace_risk(None, self.manifest.calibration),
                False,
                missing=(get_feature_label("lace"),),
            )
        risk = compute_lace_risk(float(row["lace"]), self.manifest.calibration)
        return RowEstimate(risk, True, _select_top_reasons(compute_lace_effects(row), row))

    def _get_cached_estimates(
        self, rows: Sequence[FeatureRow], min_explained_risk: float
    ) -> list[RowEstimate]:
        """Return an estimate for each of `rows`, computing only those that are not in the cache."""
        if len(self._cache) >= _ESTIMATE_CACHE_SIZE:
            self._cache = {}
        cache = self._cache
        keys = [(min_explained_risk, *map(row.get, self._input_names)) for row in rows]
        uncached_rows = {
            key: {name: row[name] for name in self._input_names if name in row}
            for key, row in zip(keys, rows, strict=True)
            if key not in cache
        }
        if uncached_rows:
            estimates = self._compute_estimates(list(uncached_rows.values()), min_explained_risk)
            cache.update(zip(uncached_rows, estimates, strict=True))
        return [cache[key] for key in keys]

    def _compute_estimates(self, rows: list[FeatureRow], min_explained_risk: float) -> list[RowEstimate]:
        """Run the predictor on `rows`, and explain the risks of at least `min_explained_risk`."""
        model = self._model
        assert model.predictor is not None
        input_names = [model_input.name for model_input in self.manifest.inputs]
        x = encode_rows(self.manifest.inputs, rows)
        prediction = model.predictor.predict_batch(x)
        # Rounded, because the last bits can vary with the batch size, which would amend an assessment.
        risks = model.calibrate_risks(prediction.log_odds).round(6)

        reasons: list[tuple[Reason, ...]] = [()] * len(rows)
        explained_indices = np.flatnonzero(risks >= min_explained_risk)
        if len(explained_indices):
            effects = model.calibrate_effects(prediction.explain_rows(explained_indices)).round(4)
            for index, row_effects in zip(explained_indices, effects.tolist(), strict=True):
                reasons[index] = _select_top_reasons(
                    dict(zip(input_names, row_effects, strict=True)), rows[index]
                )

        missing_labels = [
            tuple(
                get_feature_label(input_names[index])
                for index in np.argsort(-importance)[:MAX_REASONS]
                if importance[index] >= _MIN_LISTED_IMPORTANCE
            )
            for importance in model.compute_missing_importance(x)
        ]
        enough_data = model.has_enough_data(x).tolist()
        fields = zip(risks.tolist(), enough_data, reasons, missing_labels, prediction.notes, strict=True)
        return list(map(RowEstimate._make, fields))


def _select_top_reasons(effects: dict[str, float], row: FeatureRow) -> tuple[Reason, ...]:
    """Return reasons for the `MAX_REASONS` largest nonzero absolute `effects`, in descending effect order."""
    strongest = sorted(filter(effects.__getitem__, effects), key=lambda name: -abs(effects[name]))
    return tuple(
        Reason(
            feature=name,
            label=get_feature_label(name),
            value=row.get(name),
            unit=get_feature_unit(name),
            effect=effects[name],
        )
        for name in sorted(strongest[:MAX_REASONS], key=lambda name: -effects[name])
    )
