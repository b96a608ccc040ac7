"""Demographic features, and measurements that stay valid for a year."""

from afterward.events import FeatureRow
from afterward.features.definition import Feature
from afterward.features.point_in_time import PointInTimeView
from afterward.timestamps import DAY

FEATURES = [
    Feature("age", "Age", "years"),
    Feature("sex", "Sex", kind="category"),
    Feature("has_primary_care", "Has a primary-care doctor", kind="flag"),
    Feature("lives_alone", "Lives alone", kind="flag"),
    Feature("depression_screen", "Screened positive for depression in the past year", kind="flag"),
    Feature("ejection_fraction", "Latest ejection fraction in the past year", "%"),
    Feature("performance_status", "Latest ECOG performance status in the past year"),
    Feature("body_mass_index", "Latest body mass index in the past year", "kg/m2"),
]

_DEPRESSION_THRESHOLDS = {"phq9": 10, "phq2": 3}


def add_demographic_features(view: PointInTimeView, row: FeatureRow) -> None:
    """Add age, sex, social factors and the past year's latest assessments to `row`, omitting missing ones."""

    def get_latest_value(analyte: str) -> float | None:
        measurements = view.get_measurements(analyte, view.as_of - 365 * DAY)
        return measurements[-1].value if measurements else None

    person, lives_alone = view.person, get_latest_value("lives_alone")
    screens = [
        score >= threshold
        for name, threshold in _DEPRESSION_THRESHOLDS.items()
        if (score := get_latest_value(name)) is not None
    ]
    bmi, weight, height = get_latest_value("bmi"), get_latest_value("weight"), get_latest_value("height")
    values = {
        "age": view.age,
        "sex": person.sex if person else None,
        "has_primary_care": int(person.has_doctor) if person and person.has_doctor is not None else None,
        "lives_alone": 1 if lives_alone is None and "living_alone" in view.groups else lives_alone,
        "depression_screen": int(screens[0]) if screens else None,
        "ejection_fraction": get_latest_value("lvef"),
        "performance_status": get_latest_value("ecog"),
        "body_mass_index": bmi or (weight / (height / 100) ** 2 if weight and height else None),
    }
    row.update((name, value) for name, value in values.items() if isinstance(value, int | float | str))
