"""Display text for tasks and risks, shared by the worklist's pages and the FHIR output."""

import re

from afterward.events import Reason
from afterward.features.registry import FEATURES
from afterward.policy.entities import Assessment, Task, TaskStep
from afterward.programs import PROGRAMS

TOO_LITTLE_DATA = "Too little data"

_DISPLAY_UNITS = frozendict(
    {"10*3/": "×10³/", "mm[Hg]": "mmHg", "Cel": "°C", "/uL": "/µL", "umol": "µmol", "/m2": "/m²"}
)
_PLURAL_UNITS = ("points", "hours", "days", "years")

STEP_TITLES: dict[TaskStep, str] = {
    "planning": "Plan the discharge",
    "outreach": "Call after discharge",
    "conversation": "Talk about goals of care",
}


def get_step_title(task: Task) -> str:
    return "Verify the destination" if task.unmapped_disposition else STEP_TITLES[task.step]


def format_next_step(task: Task) -> str:
    """Return the instruction that tells the care team what to do for `task`."""
    if task.step == "planning":
        return "Plan the discharge: review medicines, book follow-up and arrange support at home."
    if task.step == "conversation":
        return (
            "Offer a conversation about goals of care: what the patient understands, and what matters most."
        )
    if task.unmapped_disposition:
        return (
            f'Verify the destination before any call: the disposition "{task.unmapped_disposition}" '
            "is not mapped, and may mean a death, a transfer or hospice. If follow-up is appropriate, "
            "go over symptoms, medicines and follow-up visits."
        )
    return f"Call {task.destination or 'the patient'} to go over symptoms, medicines and follow-up visits."


def format_percent(probability: float) -> str:
    """Format `probability` as a whole percentage, but never as 0% or 100%, which no model can justify."""
    if probability < 0.01:
        return "under 1%"
    return "over 99%" if probability > 0.99 else f"{probability:.0%}"


def get_program_title(program: str) -> str:
    """Return the display title of `program`, which may have been removed or renamed since it was stored."""
    return PROGRAMS[program].title if program in PROGRAMS else f"{program} (removed program)"


def format_outcome(program: str) -> str:
    """Return a phrase for the outcome that `program` predicts, such as "death within 180 days"."""
    if (definition := PROGRAMS.get(program)) is None:
        return f"the outcome of {get_program_title(program)}"
    if definition.outcome == "death":
        return f"death within {definition.horizon_days} days"
    return f"unplanned readmission within {definition.horizon_days} days of discharge"


def format_risk_sentence(assessment: Assessment) -> str:
    """Return a sentence that states the risk of `assessment`, and the base rate if it is known."""
    outcome = format_outcome(assessment.program)
    if not assessment.enough_data:
        return f"{TOO_LITTLE_DATA} to estimate the risk of {outcome}."
    base_rate_text = (
        ""
        if assessment.usual_rate is None
        else f" The usual rate is {format_percent(assessment.usual_rate)}."
    )
    return f"Risk of {outcome}: {format_percent(assessment.probability)}.{base_rate_text}"


def format_quantity(value: float, unit: str | None = None) -> str:
    """Format a measurement, such as "2.9 g/dL", converting the UCUM `unit` to the spelling that clinicians
    use.
    """
    digits = 2 if abs(value) < 10 else 1 if abs(value) < 100 else 0
    number = f"{round(value, digits) or float(f'{value:.1g}'):,.12g}"
    unit = re.sub(r"\{.*?\}", "", unit or "")
    for ucum, display_unit in _DISPLAY_UNITS.items():
        unit = unit.replace(ucum, display_unit)
    if number == "1" and unit in _PLURAL_UNITS:
        unit = unit.removesuffix("s")
    return f"{number}{unit}" if unit in ("", "%") else f"{number} {unit}"


def format_reason(reason: Reason) -> str:
    """Format a contributing feature and its value, such as "Albumin: 2.9 g/dL"."""
    feature = FEATURES.get(reason.feature)
    if reason.value is None:
        value = "not recorded"
    elif isinstance(reason.value, str):
        value = reason.value
    elif feature and feature.kind == "flag":
        value = "yes" if reason.value else "no"
    else:
        value = format_quantity(reason.value, reason.unit)
    return f"{reason.label}: {value}"


def format_reason_with_direction(reason: Reason) -> str:
    """Format a contributing feature with its effect, such as "Albumin: 2.9 g/dL (raises the risk)"."""
    return f"{format_reason(reason)} ({'raises' if reason.effect > 0 else 'lowers'} the risk)"
