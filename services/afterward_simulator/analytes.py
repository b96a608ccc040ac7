"""Simulated lab results and vital signs: their distributions, and the panels that group them."""

from math import exp
from random import Random
from typing import NamedTuple

from afterward_simulator.patients import DiseaseCohort, OrganDysfunction, SimulatedPatient


class SimulatedAnalyte(NamedTuple):
    """A log-normally distributed measurement with median `usual`, capped at `ceiling`.

    `severity` and `effect` are the changes in its logarithm per unit of severity and of dysfunction of
    `organ`. `noise` is the standard deviation of its logarithm.
    """

    loinc: str
    name: str
    unit: str
    digits: int
    usual: float
    severity: float
    organ: str
    effect: float
    noise: float
    ceiling: float
    cirrhosis: float = 1.0
    """The factor on `usual` for a patient with cirrhosis."""

    def draw(self, rng: Random, person: SimulatedPatient, severity: float, organs: OrganDysfunction) -> float:
        """Draw a value for `person` at the given `severity` and organ dysfunction."""
        median = self.usual * self.cirrhosis if person.cohort is DiseaseCohort.CIRRHOSIS else self.usual
        shift = self.severity * severity + self.effect * getattr(organs, self.organ)
        return min(median * exp(rng.gauss(shift, self.noise)), self.ceiling)


_CELL_COUNT_UNIT = "10*3/uL"
BASIC = (
    SimulatedAnalyte("718-7", "Haemoglobin", "g/dL", 1, 11.9, -0.05, "blood", -0.11, 0.04, 18.5, 0.92),
    SimulatedAnalyte(
        "6690-2", "Leukocytes", _CELL_COUNT_UNIT, 1, 7.6, 0.14, "inflammation", 0.22, 0.16, 60, 0.75
    ),
    SimulatedAnalyte("777-3", "Platelets", _CELL_COUNT_UNIT, 0, 235, -0.04, "blood", -0.24, 0.12, 900, 0.45),
    SimulatedAnalyte("2951-2", "Sodium", "mmol/L", 0, 138, -0.009, "kidney", -0.017, 0.011, 155, 0.985),
    SimulatedAnalyte("2160-0", "Creatinine", "mg/dL", 2, 1.0, 0.06, "kidney", 0.32, 0.09, 9),
    SimulatedAnalyte("3094-0", "Urea nitrogen", "mg/dL", 0, 18, 0.17, "kidney", 0.33, 0.14, 150),
)
PROGNOSTIC = (
    SimulatedAnalyte("1751-7", "Albumin", "g/dL", 1, 3.7, -0.11, "liver", -0.035, 0.055, 5.3, 0.84),
    SimulatedAnalyte("2532-0", "Lactate dehydrogenase", "U/L", 0, 215, 0.24, "liver", 0.08, 0.26, 3000),
    SimulatedAnalyte(
        "731-0", "Lymphocytes", _CELL_COUNT_UNIT, 2, 1.45, -0.22, "inflammation", -0.08, 0.27, 6
    ),
    SimulatedAnalyte(
        "751-8", "Neutrophils", _CELL_COUNT_UNIT, 1, 4.6, 0.17, "inflammation", 0.24, 0.14, 45, 0.75
    ),
    SimulatedAnalyte("1988-5", "C-reactive protein", "mg/L", 1, 12, 0.55, "inflammation", 0.6, 0.5, 420),
    SimulatedAnalyte("788-0", "Red cell distribution width", "%", 1, 14.6, 0.045, "blood", 0.055, 0.04, 30),
)
LIVER = (
    SimulatedAnalyte("1975-2", "Bilirubin", "mg/dL", 1, 0.75, 0.12, "liver", 0.5, 0.15, 35, 2.8),
    SimulatedAnalyte("6301-6", "INR", "{INR}", 1, 1.1, 0.03, "liver", 0.09, 0.04, 6, 1.35),
    SimulatedAnalyte("1742-6", "Alanine aminotransferase", "U/L", 0, 26, 0.06, "liver", 0.3, 0.3, 900, 1.5),
    SimulatedAnalyte(
        "1920-8", "Aspartate aminotransferase", "U/L", 0, 28, 0.1, "liver", 0.33, 0.25, 900, 2.0
    ),
    SimulatedAnalyte("6768-6", "Alkaline phosphatase", "U/L", 0, 92, 0.15, "liver", 0.2, 0.25, 1500, 1.3),
)
ELECTROLYTES = (
    SimulatedAnalyte("2823-3", "Potassium", "mmol/L", 1, 4.1, 0.005, "kidney", 0.05, 0.08, 7),
    SimulatedAnalyte("17861-6", "Calcium", "mg/dL", 1, 9.1, -0.01, "kidney", -0.01, 0.05, 14),
)
CARDIAC = (
    SimulatedAnalyte(
        "30934-4", "B-type natriuretic peptide", "pg/mL", 0, 520, 0.35, "kidney", 0.35, 0.35, 5000
    ),
    SimulatedAnalyte(
        "10230-1", "Left ventricular ejection fraction", "%", 0, 35, -0.1, "kidney", -0.04, 0.2, 70
    ),
)
VITALS = (
    SimulatedAnalyte("8867-4", "Heart rate", "/min", 0, 79, 0.07, "inflammation", 0.03, 0.1, 180),
    SimulatedAnalyte("9279-1", "Respiratory rate", "/min", 0, 16, 0.08, "inflammation", 0.03, 0.1, 45),
    SimulatedAnalyte("8310-5", "Body temperature", "Cel", 1, 36.8, 0.004, "inflammation", 0.006, 0.009, 41),
    SimulatedAnalyte("2708-6", "Oxygen saturation", "%", 0, 96.5, -0.011, "blood", 0, 0.014, 100),
)
SYSTOLIC = SimulatedAnalyte(
    "8480-6", "Systolic pressure", "mm[Hg]", 0, 127, -0.045, "blood", -0.015, 0.1, 220, 0.92
)
DIASTOLIC = SYSTOLIC._replace(loinc="8462-4", name="Diastolic pressure")
WEIGHT = SimulatedAnalyte("29463-7", "Body weight", "kg", 1, 1, -0.03, "kidney", 0.01, 0.012, 1.2)
"""Drawn as a multiple of the patient's usual weight."""
HEIGHT = SimulatedAnalyte("8302-2", "Body height", "cm", 0, 1, 0, "kidney", 0, 0.003, 1.1)
"""Drawn as a multiple of the patient's true height."""
ECOG = SimulatedAnalyte("89247-1", "ECOG performance status", "{score}", 0, 1.1, 0.36, "blood", 0.05, 0.4, 4)
