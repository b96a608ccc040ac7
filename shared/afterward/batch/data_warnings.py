"""Warnings about a feed's limitations, shown by both `check` and the model report."""

_MIN_DEATH_COUNT = 10
_MAX_IN_HOSPITAL_SHARE = 0.9
_MAX_ASSUMED_SHARE = 0.05


def get_death_capture_warning(in_hospital_count: int, death_count: int) -> str | None:
    """Return a warning if nearly all of `death_count` dated deaths were in hospital, else None."""
    if death_count < _MIN_DEATH_COUNT or in_hospital_count < _MAX_IN_HOSPITAL_SHARE * death_count:
        return None
    return (
        f"{in_hospital_count:,} of {death_count:,} deaths ({in_hospital_count / death_count:.0%}) are in "
        "hospital, so deaths outside hospital are probably missing from the feed. A mortality model would "
        "underestimate risk and cannot be validated. Send Patient.deceasedDateTime from a death register."
    )


def get_coding_time_warning(assumed_count: int, coded_count: int) -> str | None:
    """Return a warning if over 5% of `coded_count` stays have a Condition with an assumed time, else None."""
    if assumed_count <= _MAX_ASSUMED_SHARE * coded_count:
        return None
    return (
        f"{assumed_count:,} of {coded_count:,} coded stays ({assumed_count / coded_count:.0%}) have "
        "Conditions without recordedDate, which are assumed to be known `coding_lag_hours` after the "
        "encounter's end. If coding takes longer, rows hold diagnoses that are not available at discharge, "
        "and accuracy is overstated."
    )
