"""When each version of a Condition became known, and when it abated."""

from calendar import monthrange
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, timedelta
from math import inf

from msgspec import Struct

from afterward.chart.encounters import EncounterIndex
from afterward.chart.facts import DiagnosisFact, EncounterFact, Fact
from afterward.site_config.schema import Site
from afterward.timestamps import HOUR, Timestamp, get_day_end, get_day_start, to_local_date

_DAYS_PER_MONTH = 365.25 / 12


class DatedDiagnosis(Struct, frozen=True, gc=False):
    """One version of a Condition, reduced to what its latest version still states."""

    resource: str
    groups: tuple[str, ...]
    visit: EncounterFact | None
    documented: Timestamp | None
    """The known time by the record alone: infinity until its encounter ends, None if it is undated."""
    known: Timestamp
    """`documented` or the live arrival, whichever is earlier. Infinity with neither."""
    onset: Timestamp | None
    abated: Timestamp | None
    is_time_assumed: bool
    """It has neither `recordedDate` nor `assertedDate`."""
    received: Timestamp | None

    @property
    def is_undated(self) -> bool:
        return self.documented is None and self.received is None


def iter_dated_diagnoses(
    latest_versions: Iterable[DiagnosisFact],
    versions: Mapping[str, list[Fact]],
    visits: EncounterIndex,
    birth_date: date | None,
    site: Site,
) -> Iterator[DatedDiagnosis]:
    """Yield a `DatedDiagnosis` for every version of the Conditions in `latest_versions`.

    A code is thus known from the earliest version that had it. `versions` has all versions by resource.
    """
    for latest in latest_versions:
        abated = latest.abated
        if abated is None:
            abated = _get_time_at_age(birth_date, latest.abatement_age_months, site)
        for version in versions.get(latest.resource, (latest,)):
            if not isinstance(version, DiagnosisFact):
                continue
            groups = latest.groups
            if version.groups != groups:
                groups = tuple(group for group in groups if group in version.groups)
            onset = version.onset
            if onset is None:
                onset = _get_time_at_age(birth_date, version.onset_age_months, site)
            visit = visits.find_for_diagnosis(version)
            documented = version.recorded
            if documented is None:
                documented = _estimate_known_time(visit, onset, site)
            # Shifted dates are not comparable with the clock.
            received = None if site.dates_shifted else version.received
            known = min(inf if documented is None else documented, received or inf)
            yield DatedDiagnosis(
                latest.resource, groups, visit, documented, known, onset, abated,
                version.recorded is None, received,
            )  # fmt: skip


def _estimate_known_time(
    visit: EncounterFact | None, onset: Timestamp | None, site: Site
) -> Timestamp | None:
    """Estimate when a Condition without a recorded date became known, from its `visit` or `onset`.

    Returns infinity while a hospital visit is open, and None if there is neither.
    """
    if visit is None:
        return onset
    coding_lag_seconds = site.coding_lag_hours * HOUR
    if visit.end is not None and visit.state != "open":
        return visit.end + coding_lag_seconds
    if visit.kind in ("inpatient", "emergency", "observation"):
        return inf
    return (
        get_day_end(to_local_date(visit.start, site.zone), site.zone) + coding_lag_seconds
        if onset is None
        else onset
    )


def _get_time_at_age(birth_date: date | None, months: float | None, site: Site) -> Timestamp | None:
    """Return the start of the day on which the patient is `months` old, or None if an input is missing."""
    if birth_date is None or months is None:
        return None
    year, month_index = divmod(12 * birth_date.year + birth_date.month - 1 + int(months), 12)
    day = date(year, month_index + 1, min(birth_date.day, monthrange(year, month_index + 1)[1]))
    return get_day_start(day + timedelta(days=round(months % 1 * _DAYS_PER_MONTH)), site.zone)
