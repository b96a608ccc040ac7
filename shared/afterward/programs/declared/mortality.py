"""Death within 30 days of an outpatient oncology encounter."""

from afterward.programs.program import Program

DECLARED = (
    Program(
        name="oncology-mortality",
        title="Death within 30 days, in advanced cancer",
        who="Adults with metastases beyond lymph nodes or therapy with palliative intent",
        cohort=("distant_metastasis", "palliative_intent"),
        moment="contact",
        outcome="death",
        horizon_days=30,
        recipe="mortality",
        pathway="conversation",
    ),
)
