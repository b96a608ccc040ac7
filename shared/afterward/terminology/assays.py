"""Converting a reported result to its analyte's canonical unit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from afterward.terminology.analytes import ANALYTES
from afterward.terminology.csv_loader import read_bundled_table
from afterward.terminology.systems import Code, normalize_code
from afterward.terminology.units import resolve_unit_spelling

_NO_UNIT = "none"


class Conversion(NamedTuple):
    factor: float
    zero: float
    """The reported value that equals 0 in the canonical unit, such as 32 for °F."""


@dataclass(frozen=True)
class Measurand:
    """The quantity that a test reports. It is named after its analyte, except that urea is stored as BUN."""

    name: str
    analyte: str
    conversions: Mapping[str, Conversion]


def _load_measurands() -> dict[str, Measurand]:
    """Return each measurand of the bundled tables by name, with its unit conversions."""
    conversions: dict[str, dict[str, Conversion]] = {}
    for row in read_bundled_table("conversions"):
        for name in row["measurands"].split():
            for unit in row["units"].split():
                conversions.setdefault(name, {})[unit] = Conversion(
                    float(row["factor"]), float(row["zero"] or 0)
                )
    return {
        row["measurand"]: Measurand(
            row["measurand"], row["stored_as"] or row["measurand"], conversions[row["measurand"]]
        )
        for row in _ASSAY_ROWS
    }


_ASSAY_ROWS = read_bundled_table("assays")
MEASURANDS = _load_measurands()
ASSAY_CODES: dict[Code, str] = {
    (system, code): row["measurand"]
    for row in _ASSAY_ROWS
    for system in ("loinc", "snomed")
    for code in row[system].split()
}
ANSWERS: dict[tuple[str, Code], float] = {
    (row["analyte"], normalize_code(system, code)): float(row["value"])
    for row in read_bundled_table("answers")
    for system in ("loinc", "snomed", "v2-0136")
    for code in row[system].split()
}


class Assay:
    """One test code at one site, with its analyte, plausible range and unit conversions."""

    def __init__(
        self,
        code: Code,
        measurand: Measurand,
        default_unit: str | None,
        site_units: Mapping[str, str],
        resolve_answer: Callable[[str | None, str | None], float | None],
    ) -> None:
        self.code = code
        self.measurand = measurand.name
        self.analyte = measurand.analyte
        self.low = ANALYTES[self.analyte].plausible_low
        self.high = ANALYTES[self.analyte].plausible_high
        self.resolve_answer = resolve_answer
        """Returns the numeric value of a coded answer, given its system and code."""
        self._conversions = measurand.conversions
        self._default_unit = default_unit
        self._site_units = site_units
        self._get_conversion = lru_cache(maxsize=64)(self._find_conversion)

    def convert(self, value: float, unit: str | None) -> float | None:
        """Return `value` in the analyte's canonical unit, or None if `unit` is unknown or ambiguous."""
        conversion = self._get_conversion(unit)
        if conversion is None:
            return None
        if conversion.factor == 1:
            return float(value)
        # Rounded, so that 95 °F is 35 °C and falls on the correct side of a score's threshold.
        return round((value - conversion.zero) * conversion.factor, 9)

    def _find_conversion(self, unit: str | None) -> Conversion | None:
        """Return the conversion from `unit`, or from the default unit if it is blank. None if there is
        none.
        """
        unit = (unit or "").strip() or self._default_unit
        if unit is None:
            return self._conversions.get(_NO_UNIT)
        for candidate in (self._site_units.get(unit, unit), unit):
            for ucum in resolve_unit_spelling(candidate):
                if ucum in self._conversions:
                    return self._conversions[ucum]
        return None
