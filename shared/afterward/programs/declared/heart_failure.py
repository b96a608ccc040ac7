"""Readmission of patients with heart failure."""

from afterward.programs.program import Program

DECLARED = (
    Program(
        name="heart-failure",
        title="Heart-failure readmission",
        who="Adults with heart failure, at discharge",
        cohort=("heart_failure",),
        moment="discharge",
        outcome="readmission",
        horizon_days=30,
        recipe="heart-failure",
        pathway="transition",
    ),
)
