"""Published clinical scores, computed from other features. A score with a missing input is omitted."""

from bisect import bisect_right
from math import floor, log

from afterward.events import FeatureRow
from afterward.features.definition import Feature
from afterward.features.point_in_time import PointInTimeView
from afterward.terminology.groups import GROUPS
from afterward.timestamps import DAY

FEATURES = [
    Feature("lace", "LACE index", "points"),
    Feature("hospital_score", "HOSPITAL score", "points"),
    Feature("mews", "Modified early warning score", "points"),
    Feature("meld_na", "MELD-Na", "points"),
    Feature("meld_3", "MELD 3.0", "points"),
]

# The lowest value of each band after the first, and each band's points.
_LACE_DAY_BANDS = ((1, 2, 3, 4, 7, 14), (0, 1, 2, 3, 4, 5, 7))
_LACE_GROUPS = [group for group in GROUPS.values() if group.lace_weight]
_HOSPITAL_ADMISSION_BANDS = ((2, 6), (0, 2, 5))
_MEWS_BANDS = {
    "systolic_bp_last": ((71, 81, 101, 200), (3, 2, 1, 0, 2)),
    "heart_rate_last": ((41, 51, 101, 111, 130), (2, 1, 0, 1, 2, 3)),
    "respiratory_rate_last": ((9, 15, 21, 30), (2, 0, 1, 2, 3)),
    "temperature_last": ((35, 38.5), (2, 0, 2)),
    "consciousness_last": ((1, 2, 3), (0, 1, 2, 3)),
}


def add_clinical_scores(view: PointInTimeView, row: FeatureRow) -> None:
    """Add LACE, HOSPITAL, MEWS and MELD scores to `row`, which must already have all other features."""
    if view.in_stay:
        _add_readmission_scores(view, row)
    if vitals := _get_complete_values(row, *_MEWS_BANDS):
        row["mews"] = sum(map(_get_band_points, vitals, _MEWS_BANDS.values(), strict=True))
    if labs := _get_complete_values(row, "bilirubin_last", "inr_last", "creatinine_last", "sodium_last"):
        bilirubin, inr, creatinine, sodium = labs
        if _meets_meld_dialysis_rule(view):
            creatinine = 4
        row["meld_na"] = compute_meld_na(bilirubin, inr, creatinine, sodium)
        if (albumin := _get_complete_values(row, "albumin_last")) and row.get("sex") in ("female", "male"):
            row["meld_3"] = compute_meld_3(
                bilirubin, inr, creatinine, sodium, albumin[0], row["sex"] == "female"
            )


def _meets_meld_dialysis_rule(view: PointInTimeView) -> bool:
    """Return whether there were two dialysis sessions, or 24 continuous hours, in the week to `view.end`."""
    week_start = view.end - 7 * DAY
    sessions = [treatment for treatment in view.get_treatments(week_start) if "dialysis" in treatment.groups]
    return len({treatment.start for treatment in sessions}) >= 2 or any(
        min(treatment.end, view.end) - max(treatment.available_at, week_start) >= DAY
        for treatment in (*sessions, *view.recent_treatments)
        if treatment.end is not None and treatment.available_at is not None and "dialysis" in treatment.groups
    )


def _add_readmission_scores(view: PointInTimeView, row: FeatureRow) -> None:
    """Add the LACE index to `row`, and the HOSPITAL score if hemoglobin and sodium were measured."""
    days, admissions = view.calendar_days, float(row["admissions_365d"])
    row["lace"] = int(_get_band_points(days, _LACE_DAY_BANDS) + sum(get_lace_points(row).values()))
    if labs := _get_complete_values(row, "hemoglobin_last", "sodium_last"):
        hemoglobin, sodium = labs
        row["hospital_score"] = (
            (hemoglobin < 12)
            + 2 * ("oncology" in view.services or "charlson_malignancy" in view.groups)
            + (sodium < 135)
            + bool(row["procedure_count"])
            + view.unplanned
            + _get_band_points(admissions, _HOSPITAL_ADMISSION_BANDS)
            + 2 * (days >= 5)
        )


def get_lace_points(row: FeatureRow) -> dict[str, float]:
    """Return the LACE points for acuity, comorbidity and ED visits, keyed by the corresponding feature."""
    comorbidity = sum(
        group.lace_weight
        for group in _LACE_GROUPS
        if row.get(group.name) and not row.get(group.outranked_by or "")
    )
    return {
        "urgent": 3 * float(row.get("urgent", 0)),
        "charlson": 5 if comorbidity >= 4 else comorbidity,
        "ed_visits_180d": min(4, float(row.get("ed_visits_180d", 0))),
    }


def compute_meld_na(bilirubin: float, inr: float, creatinine: float, sodium: float) -> int:
    """Return MELD-Na as OPTN defined it in 2016. Bilirubin and creatinine are in mg/dL, sodium in mmol/L."""
    risk = (
        0.957 * _compute_clamped_log(min(creatinine, 4))
        + 0.378 * _compute_clamped_log(bilirubin)
        + 1.120 * _compute_clamped_log(inr)
        + 0.643
    )
    meld, deficit = _round_half_up(10 * risk), _compute_sodium_deficit(sodium)
    return min(40, _round_half_up(meld + 1.32 * deficit - 0.033 * meld * deficit) if meld > 11 else meld)


def compute_meld_3(
    bilirubin: float, inr: float, creatinine: float, sodium: float, albumin: float, female: bool
) -> int:
    """Return MELD 3.0. Bilirubin and creatinine are in mg/dL, sodium in mmol/L, albumin in g/dL."""
    log_bilirubin, log_creatinine, deficit = (
        _compute_clamped_log(bilirubin),
        _compute_clamped_log(min(creatinine, 3)),
        _compute_sodium_deficit(sodium),
    )
    albumin_deficit = 3.5 - min(max(albumin, 1.5), 3.5)
    score = (
        1.33 * female
        + 4.56 * log_bilirubin
        + 0.82 * deficit
        - 0.24 * deficit * log_bilirubin
        + 9.09 * _compute_clamped_log(inr)
    )
    return min(
        40,
        _round_half_up(
            score
            + 11.14 * log_creatinine
            + 1.85 * albumin_deficit
            - 1.83 * albumin_deficit * log_creatinine
            + 6
        ),
    )


def _compute_sodium_deficit(sodium: float) -> float:
    """Return 137 minus `sodium`, with `sodium` clamped to the MELD range of 125 to 137 mmol/L."""
    return 137 - min(max(sodium, 125), 137)


def _compute_clamped_log(value: float) -> float:
    """Return the natural logarithm of `value`, with values below 1 raised to 1 as MELD requires."""
    return log(max(value, 1))


def _round_half_up(value: float) -> int:
    return floor(value + 0.5)


def _get_band_points(value: float, bands: tuple[tuple[float, ...], tuple[int, ...]]) -> int:
    """Return the points for `value`. `bands` has the thresholds between bands, then each band's points."""
    thresholds, points = bands
    return points[bisect_right(thresholds, value)]


def _get_complete_values(row: FeatureRow, *names: str) -> list[float]:
    """Return the values of the features `names` in `row`, or an empty list if any is missing."""
    return [float(row[name]) for name in names] if all(name in row for name in names) else []
