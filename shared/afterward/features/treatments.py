"""Procedure and drug features. "Recent" means in this stay, or in the 90 days before an outpatient visit."""

from afterward.chart.diagnoses import PALLIATIVE
from afterward.events import FeatureRow
from afterward.features.definition import Feature, capitalize_first
from afterward.features.point_in_time import PointInTimeView
from afterward.terminology.csv_loader import read_bundled_table
from afterward.terminology.groups import GROUPS
from afterward.timestamps import DAY

_NO_PROCEDURE = "non_procedure"
_TREATMENT_GROUPS = {
    name: group
    for name, group in GROUPS.items()
    if group.domain == "treatment" and name not in (_NO_PROCEDURE, PALLIATIVE)
}
_DEFAULT_FLAGS: FeatureRow = {f"recent_{name}": 0 for name in _TREATMENT_GROUPS}
# HL7 v2 carries no drugs, except chemotherapy as a procedure.
_DRUG_GROUPS = {row["group"] for row in read_bundled_table("drugs")} - {"chemotherapy"}
_HL7V2_DEFAULT_FLAGS: FeatureRow = {
    f"recent_{name}": 0 for name in _TREATMENT_GROUPS if name not in _DRUG_GROUPS
}
_CANCER_THERAPIES = ("chemotherapy", "radiotherapy")

FEATURES = [
    Feature("medication_count", "Different medications"),
    Feature("procedure_count", "Procedures"),
    Feature(PALLIATIVE, "Therapy with palliative intent", kind="flag"),
    *(
        Feature(f"days_since_{name}", f"Time since {name}, if within a year", "days")
        for name in _CANCER_THERAPIES
    ),
    *(Feature(f"{name}_days_365d", f"Days of {name} in the past year") for name in _CANCER_THERAPIES),
    *(
        Feature(f"recent_{name}", capitalize_first(group.label), kind="flag")
        for name, group in _TREATMENT_GROUPS.items()
    ),
]


def add_treatment_features(view: PointInTimeView, row: FeatureRow) -> None:
    """Add recent treatment flags and counts, and the past year's chemotherapy and radiotherapy, to `row`."""
    recent = view.recent_treatments
    past_year = view.get_treatments(view.as_of - 365 * DAY)
    row.update(_HL7V2_DEFAULT_FLAGS if view.is_hl7v2_only else _DEFAULT_FLAGS)
    row.update(
        (f"recent_{name}", 1)
        for treatment in recent
        for name in treatment.groups
        if name in _TREATMENT_GROUPS
    )
    row[PALLIATIVE] = int(PALLIATIVE in view.groups)
    row["procedure_count"] = sum(
        treatment.kind == "procedure" and _NO_PROCEDURE not in treatment.groups for treatment in recent
    )
    # A feed without drugs does not show that the patient takes none.
    if any(treatment.kind != "procedure" for treatment in past_year):
        row["medication_count"] = len({treatment.drug for treatment in recent if treatment.drug})
    for name in _CANCER_THERAPIES:
        starts = [treatment.start or 0 for treatment in past_year if name in treatment.groups]
        row[f"{name}_days_365d"] = len({(view.as_of - start) // DAY for start in starts})
        if starts:
            row[f"days_since_{name}"] = (view.as_of - starts[-1]) / DAY
