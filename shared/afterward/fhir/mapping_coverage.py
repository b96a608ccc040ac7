"""Detecting a high rate of unmapped diagnoses, which would make patients look healthy."""

from afterward.fhir.parse_stats import ParseStats

_MAX_UNMAPPED_FRACTION = 0.05


def check_diagnosis_coverage(stats: ParseStats) -> str | None:
    """Return a warning if more than `_MAX_UNMAPPED_FRACTION` of diagnoses are unmapped, else None."""
    unmapped_count = sum(count for (role, _, _), count in stats.unmapped.items() if role == "diagnosis")
    # Coded findings are diagnoses too, but are not among the Conditions.
    total_count = max(stats.read["Condition"], unmapped_count)
    if unmapped_count <= _MAX_UNMAPPED_FRACTION * total_count:
        return None
    return (
        f"{unmapped_count:,} of {total_count:,} diagnoses ({unmapped_count / total_count:.0%}) "
        "have no code that we know, and count for nothing. "
        "Patients may look healthier than they are, and be missing from a disease's program. "
        "Load a `snomed_map`, or map the codes that `afterward check` lists."
    )
