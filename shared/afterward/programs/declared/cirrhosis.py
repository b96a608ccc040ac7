"""Readmission of patients with cirrhosis."""

from afterward.programs.program import Program

DECLARED = (
    Program(
        name="cirrhosis-14d",
        title="Cirrhosis readmission within 14 days",
        who="Adults with cirrhosis, at discharge",
        cohort=("cirrhosis",),
        moment="discharge",
        outcome="readmission",
        horizon_days=14,
        recipe="cirrhosis",
        pathway="transition",
    ),
    Program(
        name="cirrhosis-30d",
        title="Cirrhosis readmission within 30 days",
        who="Adults with cirrhosis, at discharge",
        cohort=("cirrhosis",),
        moment="discharge",
        outcome="readmission",
        horizon_days=30,
        recipe="cirrhosis",
        pathway="transition",
    ),
)
