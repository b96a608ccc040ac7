"""The registry of all features, and the row builder that training and serving share."""

from afterward.events import FeatureRow
from afterward.features import clinical_scores, demographics, diagnoses, observations, treatments, utilization
from afterward.features.definition import Feature
from afterward.features.point_in_time import PointInTimeView

FEATURES: dict[str, Feature] = {
    feature.name: feature
    for module in (demographics, utilization, clinical_scores, diagnoses, treatments, observations)
    for feature in module.FEATURES
}
"""By name, in the order of a table's columns."""


def build_feature_row(view: PointInTimeView) -> FeatureRow:
    """Compute every feature for the prediction point that `view` describes. Missing values are omitted."""
    row: FeatureRow = {}
    # Scores come last, since they read the others.
    for add_features in (
        demographics.add_demographic_features,
        utilization.add_utilization_features,
        diagnoses.add_diagnosis_features,
        treatments.add_treatment_features,
        observations.add_observation_features,
        clinical_scores.add_clinical_scores,
    ):
        add_features(view, row)
    return row
