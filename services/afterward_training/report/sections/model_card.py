"""The model card, with the TRIPOD+AI items that can be filled in automatically."""

from afterward.timestamps import to_local_date
from afterward_training import formatting
from afterward_training.bootstrap import RESAMPLE_COUNT
from afterward_training.formatting import format_interval, format_metric
from afterward_training.report.analysis import ReportAnalysis
from afterward_training.report.blocks import ReportSection, Statements

_PREDICTION_POINT_LABELS = frozendict(
    {
        "in-hospital": "during the stay",
        "discharge": "at discharge",
        "contact": "at the start of each oncology contact",
    }
)
_USES = frozendict(
    transition=(
        "To help a care team choose whom to offer discharge planning and a call after discharge.",
        "Deciding on discharge, admission, treatment or insurance, or rating clinicians. Children.",
    ),
    conversation=(
        "To prompt the treating oncologist to offer a conversation about goals of care.",
        "Stopping or withholding treatment, deciding on hospice or insurance, or showing to patients. "
        "Children.",
    ),
)
"""The intended use and the excluded uses of each pathway."""


def build_section(analysis: ReportAnalysis) -> ReportSection:
    """Return the model card section. Items that do not apply to an external score are left empty."""
    report_data, program = analysis.report_data, analysis.report_data.program
    use, misuse = _USES[program.pathway]
    cohort_description = program.who.removesuffix(f", {_PREDICTION_POINT_LABELS[program.moment]}")
    is_trained = report_data.seed is not None
    card = {
        "Intended use": [f"{use} A clinician decides."],
        "Not for": [misuse],
        "Participants": [f"{cohort_description}, scored {_PREDICTION_POINT_LABELS[program.moment]}."]
        if report_data.version
        else [],
        "Outcome": [_describe_outcome(analysis)],
        "Data": _describe_data(analysis),
        "Predictors": [f"{len(report_data.inputs)} inputs: {'; '.join(report_data.inputs)}."]
        if report_data.inputs
        else [],
        "Missing data": [
            "No row is dropped for a missing input. Imputed values come from training rows only."
        ]
        * is_trained,
        "Method": _describe_method(analysis),
        "Output": [f"Flags are raised from a risk of {formatting.format_risk(analysis.threshold)}."],
        "Performance": [
            f"AUC {format_interval(analysis.comparisons[0].auc, format_metric)}. Intervals are the central "
            f"95% of {RESAMPLE_COUNT:,} bootstrap resamples of patients, each with all of their rows."
        ],
        "Fairness": [
            "Results are audited by sex, age, race and payer, as far as the rows record them."
            + " Race and payer are inputs only if listed above." * is_trained
        ],
        "Limits": _list_limitations(analysis),
        "Oversight": [
            "Run it as a shadow model before it raises tasks. Then monitor the alert rate and missing "
            "inputs, and record who was reached, since the intervention changes patients' outcomes."
        ],
        "For the site to add": [
            "Funding, ethical approval, patients' involvement and the accountable clinician."
        ],
    }
    blocks = ("This card follows the TRIPOD+AI reporting guideline.", Statements(card))
    return ReportSection(
        "Model card", list(blocks), {"fingerprint": report_data.fingerprint, "limits": card["Limits"]}
    )


def _describe_outcome(analysis: ReportAnalysis) -> str:
    outcome = analysis.terms.outcome
    if analysis.report_data.program.outcome == "readmission":
        outcome = f"unplanned {outcome}"
    return f"The column 'label', taken to mean {outcome}. Rows without a label are excluded."


def _describe_data(analysis: ReportAnalysis) -> list[str]:
    """Return sentences on the data's source, date range, split and fingerprint."""
    report_data, as_of = analysis.report_data, analysis.held_out.as_of
    sentences = ["Simulated patients." if report_data.simulated else "Past records, as supplied by the site."]
    if as_of is not None and not report_data.site.dates_shifted:
        first, last = (
            to_local_date(timestamp, report_data.site.zone) for timestamp in (as_of.min(), as_of.max())
        )
        sentences[0] += f" The rows that it was measured on run from {first:%Y-%m} to {last:%Y-%m}."
    return [
        *sentences,
        *filter(None, [report_data.split, report_data.fingerprint and f"SHA-256: {report_data.fingerprint}"]),
    ]


def _describe_method(analysis: ReportAnalysis) -> list[str]:
    """Return sentences on how the score was produced and selected."""
    report_data, title = analysis.report_data, analysis.selected.score.title
    if report_data.version is None:
        return [f"The column '{title}'. How it was made, and from which patients, is not known here."]
    if report_data.seed is None:
        return [f"{title}."]
    return [
        f"{title}, calibrated on out-of-fold risks. Seed {report_data.seed}.",
        *filter(None, [report_data.selection_reason]),
    ]


def _list_limitations(analysis: ReportAnalysis) -> list[str]:
    """Return the report's warnings and limitations, followed by those that apply to every model."""
    report_data = analysis.report_data
    limits = [
        *report_data.warnings,
        *report_data.limits,
        "The results hold for these patients and this period. Other hospitals, and changes in coding, assays "
        "or care, need a new evaluation.",
        "Deaths that the records miss count as survival."
        if report_data.program.outcome == "death"
        else "Readmissions to hospitals outside these records are not seen.",
        "No trial has shown that acting on these flags helps patients.",
    ]
    if report_data.version is None:
        limits.append(
            "If the score was fitted on these patients, or saw later data, every figure is optimistic."
        )
    return limits
