"""LACE, the built-in model of `general-discharge`. It needs no numerical library."""

from math import exp, log

from afterward.events import FeatureRow
from afterward.features.clinical_scores import get_lace_points
from afterward.models.manifest import Calibration, Manifest, ModelInput

LACE = "lace"
AMENDED_POINTS_COLUMN = "meta_lace_amended"
"""The training table's column of LACE points after late coding, which are the points used in serving."""
MAX_LACE_POINTS = 19
_MIN_RISK, _MAX_RISK = 0.020, 0.437
_LOG_ODDS_INTERCEPT = log(_MIN_RISK / (1 - _MIN_RISK))
_LOG_ODDS_PER_POINT = (log(_MAX_RISK / (1 - _MAX_RISK)) - _LOG_ODDS_INTERCEPT) / MAX_LACE_POINTS

LACE_MANIFEST = Manifest(
    program="general-discharge",
    version=LACE,
    created="",
    method="LACE index",
    inputs=(ModelInput(name="lace", reliance=1.0),),
    calibration=Calibration(),
    usual_rate=None,
    simulated=False,
    validated_here=False,
    fingerprint="",
    is_lace=True,
)


def compute_lace_risk(points: float | None, calibration: Calibration) -> float:
    """Return the calibrated readmission risk for LACE `points`.

    None gives the risk at the middle of the scale; callers mark that result as having too little data.
    """
    log_odds = _LOG_ODDS_INTERCEPT + _LOG_ODDS_PER_POINT * (MAX_LACE_POINTS / 2 if points is None else points)
    return 1 / (1 + exp(-calibration.intercept - calibration.slope * log_odds))


def compute_lace_effects(row: FeatureRow) -> dict[str, float]:
    """Return the LACE points that each input of `row` contributes, or {} if it has no LACE score.

    The length-of-stay points are the remainder of the total, because they count calendar days.
    """
    if "lace" not in row:
        return {}
    points = get_lace_points(row)
    return points | {"length_of_stay_days": float(row["lace"]) - sum(points.values())}
