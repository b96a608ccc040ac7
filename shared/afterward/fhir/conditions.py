"""Parsing Conditions into diagnoses, with the times that determine when each was known."""

from afterward.chart.facts import DiagnosisFact, Fact
from afterward.fhir.context import ParseContext, format_first_code, resolve_codings
from afterward.fhir.resources import Condition, Quantity, Range

_EXCLUDED_VERIFICATION_STATUSES = {"refuted", "entered-in-error", "provisional", "differential"}
_HISTOLOGY_URL_SUFFIX = "mcode-histology-morphology-behavior"
_ASSERTED_DATE_URL_SUFFIX = "condition-assertedDate"
_MAX_AGE_MONTHS = 150 * 12
_MONTHS_PER_UNIT = {
    spelling: months
    for spellings, months in (
        ("a y yr yrs year years", 12.0),
        ("mo month months", 1.0),
        ("wk week weeks", 7 * 12 / 365.25),
        ("d day days", 12 / 365.25),
    )
    for spelling in spellings.split()
}


def parse_condition(condition: Condition, resource: str, digest: bytes, context: ParseContext) -> list[Fact]:
    """Return a `DiagnosisFact`, or a tombstone if `condition` is unconfirmed or not a patient's.

    `resource` is its `Type/id` and `digest` the hash of its JSON.
    """
    if any(coding.code in _EXCLUDED_VERIFICATION_STATUSES for coding in condition.verification_status.coding):
        context.stats.dropped["Conditions that are refuted, in error, provisional or differential"] += 1
        return [context.build_tombstone(resource, condition.meta)]
    if not (key := context.resolve_subject(condition.subject, condition.contained)):
        return [context.build_tombstone(resource, condition.meta)]

    groups = context.resolve_groups(condition.code.coding, context.code_resolver.resolve_groups, "diagnosis")
    asserted = None
    for extension in condition.extension:
        if extension.url.endswith(_ASSERTED_DATE_URL_SUFFIX):
            asserted = extension.value_date_time
        elif extension.url.endswith(_HISTOLOGY_URL_SUFFIX):
            groups |= context.resolve_groups(
                extension.value_codeable_concept.coding, context.code_resolver.resolve_groups, None
            )

    is_mapped = groups or resolve_codings(condition.code.coding, context.code_resolver.resolve_groups)
    parse_time = context.times.parse_latest
    abatement = condition.abatement_period
    recorded = parse_time(condition.recorded_date, "Condition.recordedDate")
    diagnosis = DiagnosisFact(
        resource,
        key,
        *context.parse_version_info(condition.meta),
        digest=digest,
        groups=tuple(sorted(groups)),
        recorded=parse_time(asserted, "Condition.assertedDate") if recorded is None else recorded,
        onset=parse_time(condition.onset_date_time or condition.onset_period.start, "Condition.onset"),
        abated=parse_time(
            condition.abatement_date_time or abatement.end or abatement.start, "Condition.abatement"
        ),
        encounter=context.resolve_reference(condition.encounter, "Encounter"),
        onset_age_months=_parse_age_months(condition.onset_age, condition.onset_range, context),
        abatement_age_months=_parse_age_months(condition.abatement_age, condition.abatement_range, context),
        unmapped_code=None if is_mapped else format_first_code(condition.code.coding),
    )
    return [diagnosis]


def _parse_age_months(age: Quantity | None, age_range: Range | None, context: ParseContext) -> float | None:
    """Return the upper bound of `age` or `age_range` in months, or None if it is absent or invalid.

    A whole number is completed units: 65 years means under 66.
    """
    if age is None and age_range is not None:
        age = age_range.high if age_range.high and age_range.high.value is not None else age_range.low
    if age is None:
        return None
    try:
        value = float("nan" if age.value is None else age.value)
        months = (value + value.is_integer()) * _MONTHS_PER_UNIT[(age.code or age.unit or "a").lower()]
        if value >= 0 and months <= _MAX_AGE_MONTHS:
            return months
    except KeyError, ValueError:
        pass
    context.stats.dropped["ages of onset or abatement with an implausible value or an unknown unit"] += 1
    return None
