"""Versions of feature definitions. A model trained on an earlier version needs revalidation.

Increment a feature's version whenever the same input gives it another value.
"""

from collections.abc import Iterable, Mapping

from afterward.features import diagnoses

_INITIAL_VERSION = 1
_VERSIONS: dict[str, int] = {
    # A diagnosis is known from its earliest version and ends at its abatement. An acute one expires.
    **{feature.name: 2 for feature in diagnoses.FEATURES},
    "lives_alone": 2,
    # An acute reason makes a stay unplanned. LACE has its own comorbidity weights.
    "urgent": 2,
    "hospital_score": 2,
    "lace": 2,
    # It includes stays that began before the window.
    "hospital_days_365d": 2,
    "days_since_last_stay": 2,
    # Continuous dialysis caps creatinine.
    "meld_na": 2,
    "meld_3": 2,
    # The conversion factor for nmol/L.
    **{
        f"crp_{statistic}": 2
        for statistic in ("first", "last", "min", "max", "mean", "median", "sd", "slope", "abnormal")
    },
}


def get_definition_versions(names: Iterable[str]) -> dict[str, int]:
    """Return the current definition version of each feature in `names`."""
    return {name: _VERSIONS.get(name, _INITIAL_VERSION) for name in names}


def find_changed_features(recorded: Mapping[str, int], names: Iterable[str]) -> list[str]:
    """Return the `names` whose current version differs from `recorded`, where a missing name is version 1."""
    return [
        name
        for name, version in get_definition_versions(names).items()
        if version != recorded.get(name, _INITIAL_VERSION)
    ]
