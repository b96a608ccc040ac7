"""Readmission of patients with a solid tumour, at 48 hours and at discharge."""

from afterward.programs.program import Program

DECLARED = (
    Program(
        name="cancer-48h",
        title="Cancer readmission, at 48 hours",
        who="Adults with a solid tumour who are still in hospital 48 hours after admission",
        cohort=("solid_tumour",),
        moment="in-hospital",
        hours_in_hospital=48,
        outcome="readmission",
        horizon_days=30,
        recipe="cancer",
        pathway="transition",
    ),
    Program(
        name="cancer-discharge",
        title="Cancer readmission, at discharge",
        who="Adults with a solid tumour, discharged after more than 24 hours",
        cohort=("solid_tumour",),
        moment="discharge",
        hours_in_hospital=24,
        outcome="readmission",
        horizon_days=30,
        recipe="cancer",
        pathway="transition",
    ),
)
