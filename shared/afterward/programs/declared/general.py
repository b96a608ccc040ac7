"""Readmission of anyone who is discharged."""

from afterward.programs.program import Program

DECLARED = (
    Program(
        name="general-discharge",
        title="Readmission after any discharge",
        who="All adults, at discharge",
        moment="discharge",
        outcome="readmission",
        horizon_days=30,
        recipe="heart-failure",
        pathway="transition",
        general=True,
    ),
)
