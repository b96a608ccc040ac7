"""Warnings about a feed that cannot be scored, or that would give wrong risks without any error."""

from collections import Counter
from collections.abc import Iterator

from afterward.batch.data_warnings import get_coding_time_warning, get_death_capture_warning
from afterward.batch.export_reader import FhirExport
from afterward.fhir.mapping_coverage import check_diagnosis_coverage
from afterward.monitoring.team_coverage import check_team_facilities
from afterward.policy.thresholds import PATHWAYS
from afterward.programs import PROGRAMS
from afterward_cli.profiling.profile import LONG_STAY_DAYS, OUTLIER_FACTOR, FeedProfile

_WARNING_FRACTION = 0.05
_MIN_SAMPLE_SIZE = 10
_MIN_LOW_RATE_SAMPLE_SIZE = 100
_MIN_PLAUSIBLE_RATE, _MAX_PLAUSIBLE_RATE = 0.02, 0.40


def collect_warnings(export: FhirExport, profile: FeedProfile) -> list[str]:
    """Return the warnings about `export` and its `profile`, those about stays first."""
    warnings = [
        *_check_records(export, profile),
        *_check_completeness(export, profile),
        *_check_results(export, profile),
    ]
    for pathway in PATHWAYS:
        settings = export.site.pathways.get_settings(pathway)
        warnings += check_team_facilities(settings, profile.facilities, "Encounter")
    if not profile.stays.total:
        return [
            "There is no inpatient stay, so no readmission program can score anyone. If the feed has "
            "admissions, map their class in [codes.classes] or with an [[encounters]] rule.",
            *warnings,
        ]
    return [*_check_stays(export, profile), *_check_readmission_rates(profile), *warnings]


def _format_fraction(count: int, total: int, noun: str) -> str:
    return f"{count:,} of {total:,} {noun} ({count / total:.0%})"


def _check_records(export: FhirExport, profile: FeedProfile) -> Iterator[str]:
    """Warn about rejected records, and encounters with an unusable class or a future date."""
    rejected, visits = len(export.rejected), profile.visits.total()
    if rejected > _WARNING_FRACTION * (records := rejected + export.events):
        yield f"{_format_fraction(rejected, records, 'records')} were rejected."
    if (unknown_count := profile.visits["unknown"]) > _WARNING_FRACTION * visits:
        fraction = _format_fraction(unknown_count, visits, "Encounters")
        yield f"{fraction} have an unknown class, and are never stays."
    if (other_count := profile.visits["other"]) >= max(profile.visits["inpatient"], visits / 4, 1):
        yield (
            f"{_format_fraction(other_count, visits, 'Encounters')} are not stays but other care, "
            "such as pre-admission or obstetrics. Some converters leave admissions in class PRENC: "
            "an [[encounters]] rule fixes that."
        )
    if profile.future_visits > _WARNING_FRACTION * visits:
        yield (
            f"{_format_fraction(profile.future_visits, visits, 'Encounters')} "
            "begin after the cut-off, and do not count. "
            "If the dates were shifted into the future, set `dates_shifted = true`."
        )


def _check_completeness(export: FhirExport, profile: FeedProfile) -> Iterator[str]:
    """Warn about missing patients, deaths, diagnoses and coding times."""
    if not export.stats.read["Patient"]:
        yield "There is no Patient. Only adults are scored, so each patient needs a birthDate."
    elif not profile.deaths:
        yield (
            "Nobody has died. If the feed carries no deaths, teams will be asked to call the dead, and "
            "no mortality model can be trained. Deaths come from Patient.deceased[x] and the disposition."
        )
    in_hospital, outside = profile.deaths_by_location[True], profile.deaths_by_location[False]
    if warning := get_death_capture_warning(in_hospital, in_hospital + outside):
        yield warning
    if warning := get_coding_time_warning(profile.stays.coding_time_assumed, profile.stays.coded):
        yield f"{warning} The setting is {export.site.coding_lag_hours:g}."
    if not export.stats.read["Condition"]:
        yield "There is no Condition, so everyone's Charlson index is 0 and every disease's program is empty."
    if warning := check_diagnosis_coverage(export.stats):
        yield warning


def _check_stays(export: FhirExport, profile: FeedProfile) -> Iterator[str]:
    """Warn about missing discharges, priorities, dispositions, emergency visits and time zone."""
    stays = profile.stays
    if not stays.discharged:
        yield (
            "No stay has a discharge, so nobody is scored at discharge and there is nothing to train on. "
            "A discharge needs the status `finished` and a period.end after the start."
        )
    elif stays.long_open > _WARNING_FRACTION * stays.total:
        yield (
            f"{_format_fraction(stays.long_open, stays.total, 'stays')} "
            f"have been open for over {LONG_STAY_DAYS} days. "
            "Discharge messages may be missing, and those patients get no outreach."
        )
    if 2 * (no_priority_count := stays.total - stays.with_priority) > stays.total:
        yield (
            f"{_format_fraction(no_priority_count, stays.total, 'stays')} have no priority. "
            "Unless they are for chemotherapy, radiotherapy or rehabilitation "
            "they count as unplanned, so elective returns become readmissions."
        )
    if 2 * (unknown_count := stays.discharged - stays.discharged_with_disposition) > stays.discharged:
        yield (
            f"{_format_fraction(unknown_count, stays.discharged, 'discharges')} have no known disposition. "
            "Transfers, discharges to hospice and deaths in hospital may pass for ordinary discharges."
        )
    if not profile.emergencies:
        yield "There is no emergency visit, so LACE and every model see none in anyone's past."
    if not export.site.timezone:
        yield "The site file sets no `timezone`, so the days of stays and horizons are counted in UTC."


def _check_readmission_rates(profile: FeedProfile) -> Iterator[str]:
    """Warn about each program whose readmission rate is implausibly high or low."""
    for program in PROGRAMS.values():
        cohort = profile.programs[program.name]
        if program.outcome != "readmission" or cohort.labelled < _MIN_SAMPLE_SIZE:
            continue
        fraction = _format_fraction(cohort.outcomes, cohort.labelled, "stays")
        rate = f"{program.name}: {fraction} end in a readmission"
        if cohort.outcomes > _MAX_PLAUSIBLE_RATE * cohort.labelled:
            yield (
                f"{rate}, which is implausibly many. Planned treatments, ward moves or outpatient visits "
                "may be read as unplanned stays."
            )
        elif (
            cohort.labelled >= _MIN_LOW_RATE_SAMPLE_SIZE
            and cohort.outcomes < _MIN_PLAUSIBLE_RATE * cohort.labelled
        ):
            yield (
                f"{rate}, which is implausibly few. Returns may be missing, marked as planned, or filed "
                "under another patient id."
            )


def _check_results(export: FhirExport, profile: FeedProfile) -> Iterator[str]:
    """Warn about each analyte whose results are often dropped or far outside the normal range."""
    if not profile.results:
        yield "No laboratory result or vital sign was recognised. Only LACE works without them."
    dropped_counts: Counter[str] = Counter()
    for (analyte, _), count in (export.stats.unknown_units + export.stats.implausible).items():
        dropped_counts[analyte] += count
    for analyte, count in dropped_counts.most_common():
        total = count + profile.results[analyte]
        if count > _WARNING_FRACTION * total:
            fraction = _format_fraction(count, total, f"{analyte} results")
            yield f"{fraction} have an unknown unit or an impossible value."
    for analyte, outlier_count in profile.outlier_results.most_common():
        if outlier_count >= _MIN_SAMPLE_SIZE and 2 * outlier_count > profile.results[analyte]:
            yield (
                f"{_format_fraction(outlier_count, profile.results[analyte], f'{analyte} results')} "
                f"are over {OUTLIER_FACTOR} times above or below the normal range. "
                "Their unit may be mislabelled, or their code wrong."
            )
