"""Types that the site configuration shares with the parser and the chart."""

from typing import Literal

type EncounterKind = Literal["inpatient", "emergency", "observation", "outpatient", "other", "unknown"]
type Priority = Literal["urgent", "elective", "routine"]

READ_TYPES = frozenset(
    {
        "Condition",
        "Coverage",
        "DiagnosticReport",
        "Encounter",
        "Linkage",
        "Medication",
        "MedicationAdministration",
        "MedicationRequest",
        "Observation",
        "Patient",
        "Procedure",
    }
)
"""The FHIR resource types that the parser reads."""
