"""Format numbers and program-specific nouns for the report."""

from collections.abc import Callable
from dataclasses import dataclass
from math import isfinite

from afterward.programs.program import Program
from afterward_training.bootstrap import IntervalEstimate
from afterward_training.report_data import Quartiles, Score, TableCell

MISSING = "–"


@dataclass(frozen=True)
class ProgramTerms:
    """The words that the report uses for a program's rows, events and interventions."""

    rows: str
    event: str
    events: str
    actions: str
    act_on: str
    outcome: str
    """The outcome with its horizon, such as "death within 180 days"."""

    @classmethod
    def from_program(cls, program: Program) -> ProgramTerms:
        rows = "contacts" if program.moment == "contact" else "discharges"
        actions, act_on = (
            ("conversations", "Talk with") if program.pathway == "conversation" else ("calls", "Call")
        )
        event = program.outcome
        return cls(rows, event, f"{event}s", actions, act_on, f"{event} within {program.horizon_days} days")


def format_decimal(value: float, digits: int = 2) -> str:
    return f"{value:z,.{digits}f}".replace("-", "−") if isfinite(value) else MISSING


def format_integer(value: float) -> str:
    return format_decimal(value, 0)


def format_patient_count(value: float) -> str:
    """Format a possibly fractional patient count, such as a weekly mean, with one decimal below 10."""
    return format_decimal(value, 1 if abs(value) < 9.95 else 0)


def format_metric(value: float) -> str:
    return format_decimal(value, 3)


def format_percent(fraction: float, digits: int = 0) -> str:
    return f"{format_decimal(100 * fraction, digits)}%" if isfinite(fraction) else MISSING


def format_risk(probability: float) -> str:
    return format_percent(probability, 1)


def format_measurement(value: float) -> str:
    """Format `value` with three significant digits, or as an integer from 100 up."""
    return format_integer(value) if abs(value) >= 100 else f"{value:z.3g}".replace("-", "−")


def format_cutoff(score: Score, value: float) -> str:
    """Format the threshold `value`, which is on the original scale of `score`."""
    if not isfinite(value):
        return "none"
    if score.is_probability:
        return format_risk(value)
    return f"≤ {value:zg}" if score.negated else f"≥ {value:zg}"


def format_interval(estimate: IntervalEstimate, format_value: Callable[[float], str] = format_decimal) -> str:
    """Format `estimate` as "value (low to high)", or as the value alone if it has no interval."""
    if not isfinite(estimate.low) or estimate.low == estimate.high == estimate.value:
        return format_value(estimate.value)
    return f"{format_value(estimate.value)} ({format_value(estimate.low)} to {format_value(estimate.high)})"


def format_cell(value: TableCell) -> str:
    if value is None:
        return MISSING
    if isinstance(value, str):
        return value
    return format_metric(value) if isinstance(value, float) else format_integer(value)


def format_money(value: float, currency_symbol: str, significant_digits: int) -> str:
    """Format `value` after `currency_symbol`, rounded to `significant_digits`."""
    if not isfinite(value):
        return MISSING
    digits = format_integer(float(f"{abs(value):.{significant_digits}g}"))
    return f"{'−' if value <= -0.5 else ''}{currency_symbol}{digits}"


def format_quartiles(quartiles: Quartiles, format_value: Callable[[float], str] = format_metric) -> str:
    return format_interval(
        IntervalEstimate(quartiles.median, quartiles.lower_quartile, quartiles.upper_quartile), format_value
    )


def format_signed(value: float, digits: int = 1) -> str:
    """Format `value` with a plus sign if it is positive after rounding to `digits` decimals."""
    return f"{'+' if round(value, digits) > 0 else ''}{format_decimal(value, digits)}"
