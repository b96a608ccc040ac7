"""Analytes: laboratory tests, vital signs and scores, with their units and ranges."""

from dataclasses import dataclass

from afterward.terminology.csv_loader import read_bundled_table


@dataclass(frozen=True)
class Analyte:
    name: str
    label: str
    unit: str
    """The canonical unit, in UCUM."""
    normal_low: float | None
    normal_high: float | None
    """A usual adult range for both sexes, for counting abnormal results."""
    plausible_low: float
    plausible_high: float
    """The range that is compatible with life. Values outside it are dropped."""


ANALYTES: dict[str, Analyte] = {
    row["name"]: Analyte(
        row["name"],
        row["label"],
        row["unit"],
        float(row["normal_low"]) if row["normal_low"] else None,
        float(row["normal_high"]) if row["normal_high"] else None,
        float(row["plausible_low"]),
        float(row["plausible_high"]),
    )
    for row in read_bundled_table("analytes")
}
