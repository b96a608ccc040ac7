"""Diagnosis flags, the cancer site and the Charlson comorbidity index."""

from collections.abc import Collection

from afterward.events import FeatureRow
from afterward.features.definition import Feature, capitalize_first
from afterward.features.point_in_time import PointInTimeView
from afterward.terminology.groups import GROUPS
from afterward.timestamps import DAY

_DIAGNOSIS_GROUPS = {
    name: group for name, group in GROUPS.items() if group.domain == "diagnosis" and name != "living_alone"
}
_DEFAULT_FLAGS: FeatureRow = dict.fromkeys(_DIAGNOSIS_GROUPS, 0)

FEATURES = [
    Feature("charlson", "Charlson comorbidity index", "points"),
    Feature("cancer_site", "Cancer site", kind="category"),
    Feature("days_with_cancer", "Time since the cancer was first recorded", "days"),
    Feature("days_with_metastasis", "Time since a metastasis was first recorded", "days"),
    *(
        Feature(name, capitalize_first(group.label), kind="flag", is_diagnosis=True)
        for name, group in _DIAGNOSIS_GROUPS.items()
    ),
]


def set_diagnosis_flags(names: Collection[str], row: FeatureRow) -> None:
    """Set every diagnosis flag and `charlson` from the groups in `names`."""
    groups = [_DIAGNOSIS_GROUPS[name] for name in names if name in _DIAGNOSIS_GROUPS]
    row.update(_DEFAULT_FLAGS)
    row.update((group.name, 1) for group in groups)
    row["charlson"] = sum(group.charlson_weight for group in groups if group.outranked_by not in names)


def add_diagnosis_features(view: PointInTimeView, row: FeatureRow) -> None:
    """Add the diagnosis flags, `charlson`, `cancer_site` and the cancer durations to `row`."""
    set_diagnosis_flags(view.groups, row)
    if sites := [
        name for name in view.groups if name in _DIAGNOSIS_GROUPS and _DIAGNOSIS_GROUPS[name].cancer_site
    ]:
        # Of two cancers, the newer is likelier to be the one that is being treated.
        row["cancer_site"] = max(sites, key=lambda name: (view.groups[name], name)).removeprefix("cancer_")
    elif "solid_tumour" in view.groups:
        row["cancer_site"] = "other"
    for column, group in (("days_with_cancer", "solid_tumour"), ("days_with_metastasis", "metastasis")):
        if group in view.groups:
            row[column] = (view.as_of - view.groups[group]) / DAY
