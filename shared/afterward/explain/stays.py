"""Descriptions of how the chart's encounters were formed into stays."""

from collections.abc import Iterator

from afterward.chart.facts import EncounterFact
from afterward.chart.model import Chart
from afterward.chart.stays import ContinuationRule, Stay
from afterward.explain.model import Finding, Rule, format_time

_CONTINUATION_TEXTS: frozendict[ContinuationRule, str] = frozendict(
    {
        "short-gap": "it overlaps the encounter before it, or starts within 6 hours of its end",
        "transfer": "it starts within 24 hours of an acute transfer",
        "not-ended": "the encounter before it had not ended",
    }
)
DISPOSITION_REMEDY = "If the code means something else at this site, map it under [codes.dispositions]."
_CLOCK_REMEDY = (
    "Check the sender's clock, `timezone` and any --until. For shifted dates, set `dates_shifted`."
)
_RECLASSIFY_REMEDY = "If it is acute inpatient care, map it under [codes.classes] or in [[encounters]]."


def describe_period(chart: Chart, visit: EncounterFact) -> str:
    """Return the start and end of `visit` as they were sent."""
    zone, end = chart.site.zone, _get_original(chart, visit).end
    return f"{format_time(visit.start, zone)} to {'no end' if end is None else format_time(end, zone)}"


def _get_original(chart: Chart, visit: EncounterFact) -> EncounterFact:
    """Return `visit` as it was before `drop_future_end`."""
    return chart.visits.find_by_reference(visit.resource) or visit


def iter_stay_findings(chart: Chart, stay: Stay, other_visits: list[EncounterFact]) -> Iterator[Finding]:
    """Yield the role of each encounter of `stay`, then how it ended.

    `other_visits` are its parts, and the ED visits that led to it.
    """
    first = stay.visits[0]
    yield Finding(Rule.ADMISSION, f"{first.resource} ({describe_period(chart, first)}) begins the stay.")
    for visit, rule in zip(stay.visits[1:], stay.continuation_rules, strict=True):
        yield Finding(
            Rule.CONTINUATION,
            f"{visit.resource} ({describe_period(chart, visit)}) continues it: {_CONTINUATION_TEXTS[rule]}.",
        )
    for visit in other_visits:
        role = "is an ED visit that led to it" if visit.kind == "emergency" else "is part of it (partOf)"
        yield Finding(Rule.CONTINUATION, f"{visit.resource} ({describe_period(chart, visit)}) {role}.")
    yield describe_stay_end(chart, stay)
    if stay.unmapped_disposition:
        yield Finding(
            Rule.UNMAPPED_CODE,
            f'The disposition "{stay.unmapped_disposition}" is not mapped, and may hide a transfer.',
            "Map it under [codes.dispositions].",
        )


def describe_stay_end(chart: Chart, stay: Stay) -> Finding:
    """Return the discharge of `stay`, or the reason why it has none."""
    zone, visit = chart.site.zone, _get_original(chart, stay.last)
    if stay.discharged and stay.end is not None:
        disposition = stay.disposition or ("unmapped" if stay.unmapped_disposition else "not sent")
        return Finding(Rule.DISCHARGE, f"At {format_time(stay.end, zone)}. Disposition: {disposition}.")
    if stay.disposition == "died":
        return Finding(Rule.NO_DISCHARGE, "The patient died during the stay.")
    if stay.disposition == "acute-transfer":
        return Finding(
            Rule.NO_DISCHARGE,
            "The stay ended in an acute transfer, and no admission followed within 24 hours.",
            DISPOSITION_REMEDY,
        )
    if visit.end is not None:
        return _describe_unused_end(chart, visit, format_time(visit.end, zone))
    if visit.early_end is not None:
        return Finding(
            Rule.NO_DISCHARGE,
            f"The end of {visit.resource}, {format_time(visit.early_end, zone)}, is not after its start.",
            "Correct Encounter.period (PV1-44, PV1-45).",
        )
    if visit.state == "finished" or stay.end_is_missing:
        evidence = "is finished" if visit.state == "finished" else "was followed by another stay"
        return Finding(
            Rule.NO_DISCHARGE,
            f"{visit.resource} {evidence}, but has no end time.",
            "Send Encounter.period.end (PV1-45).",
        )
    return Finding(Rule.IN_HOSPITAL, f"{visit.resource} has not ended, so the patient is still in hospital.")


def _describe_unused_end(chart: Chart, visit: EncounterFact, end_text: str) -> Finding:
    """Return the reason why the end of `visit`, formatted as `end_text`, is not a discharge."""
    if visit.state == "open":
        return Finding(
            Rule.END_WHILE_OPEN,
            f"{visit.resource} has the end time {end_text}, but its status is not finished, so that time "
            "counts as an expected one.",
            "Send the Encounter with status finished (an A03). No site setting replaces it.",
        )
    if visit.end is not None and visit.end > chart.watermark:
        return Finding(
            Rule.FUTURE_END,
            f"{visit.resource} ends at {end_text}, after the present "
            f"({format_time(chart.watermark, chart.site.zone)}). It counts as having no end until then.",
            _CLOCK_REMEDY,
        )
    if visit.state == "unknown":
        return Finding(
            Rule.NO_DISCHARGE,
            f"{visit.resource} has an end time, but status unknown and no disposition.",
            "Send the Encounter with status finished, or with a disposition.",
        )
    return Finding(
        Rule.NO_DISCHARGE,
        f'The disposition of {visit.resource} is "still a patient".',
        DISPOSITION_REMEDY,
    )


def describe_non_stay(chart: Chart, visit: EncounterFact) -> Finding:
    """Return the reason why `visit` is in none of the chart's stays."""
    match visit.kind:
        case "unknown":
            problem = (
                f'Its class "{visit.unmapped_class}" is'
                if visit.unmapped_class
                else "Its class is missing or"
            )
            return Finding(
                Rule.UNMAPPED_CLASS,
                f"{problem} not mapped, so it forms no stay.",
                'Map it under [codes.classes], for example to "inpatient", or in [[encounters]].',
            )
        case "observation":
            return Finding(
                Rule.OBSERVATION,
                "Observation care (OBSENC) does not count as a stay.",
                "Set `observation_is_stay = true`.",
            )
        case "other":
            return Finding(
                Rule.NO_STAY,
                "It is not acute care: obstetric, psychiatric, rehabilitation, hospice or similar.",
                _RECLASSIFY_REMEDY,
            )
        case "emergency":
            return Finding(Rule.NO_STAY, "It is an ED visit that led to no admission.")
        case "outpatient":
            return Finding(Rule.NO_STAY, "It is an outpatient visit.")
    if not chart.is_before_death(visit):
        return Finding(Rule.NO_STAY, "It began after the patient died.")
    admission = chart.visits.get_admission(visit) or visit
    if admission.available_at > chart.watermark:
        return Finding(
            Rule.NOT_STARTED,
            f"Its start is in the future: the present is {format_time(chart.watermark, chart.site.zone)}. "
            "A start without a time counts from the end of its day.",
            _CLOCK_REMEDY,
        )
    return Finding(Rule.NO_STAY, "It is part of (partOf) care that is not acute.", _RECLASSIFY_REMEDY)
