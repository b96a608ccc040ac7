"""An explanation as text for the console."""

from collections import Counter
from collections.abc import Iterable, Iterator

from afterward.explain.model import Decision, Explanation, Finding, Rule, format_time

_BLOCKING_RULES = (Rule.NO_PATIENT, Rule.NO_BIRTH_DATE, Rule.NO_START)


def format_explanation(explanation: Explanation, message_findings: Counter[Finding]) -> str:
    """Return `explanation` with the counted `message_findings` of a `MessageScanner`, summary first."""
    return _join_lines(_iter_lines(explanation, message_findings))


def format_message_findings(heading: str, message_findings: Counter[Finding]) -> str:
    """Return `heading` and the counted `message_findings`, for a patient who has no chart."""
    return _join_lines([heading, *_iter_counted_lines(message_findings)])


def _join_lines(lines: Iterable[str]) -> str:
    """Join `lines`, replacing control characters, with which a feed's text could control the terminal."""
    return "\n".join(
        "".join(character if character.isprintable() else " " for character in line) for line in lines
    )


def _iter_lines(explanation: Explanation, message_findings: Counter[Finding]) -> Iterator[str]:
    """Yield the lines of the heading, summary, episodes and input."""
    chart, episodes = explanation.chart, explanation.episodes
    record_number = chart.person.record_number if chart.person else None
    yield f"Patient {chart.patient}" + (f", record number {record_number}" if record_number else "")
    yield f"The present is {format_time(chart.watermark, chart.site.zone)} ({chart.site.timezone or 'UTC'})."

    yield from ("", "Summary")
    for finding in explanation.input_findings:
        if finding.rule in _BLOCKING_RULES:
            yield from _iter_finding_lines(finding)
    for is_outpatient in (False, True):
        latest = next((episode for episode in episodes if episode.is_outpatient == is_outpatient), None)
        if latest and (latest.outcome.rule is not Rule.NO_BIRTH_DATE):
            yield f"  {latest.title}: {latest.outcome.rule}. {latest.outcome.message}"
    if not episodes:
        yield "  The chart has no encounter, so there is nothing to score."

    for episode in episodes:
        yield from ("", episode.title + (f", at {episode.facility}" if episode.facility else ""))
        for finding in episode.findings:
            yield from _iter_finding_lines(finding)
        yield from _iter_decision_lines(episode.decisions, episode.findings)
    if explanation.omitted_episode_count:
        yield from (
            "",
            f"Older stays and encounters: {explanation.omitted_episode_count:,}. Pass --all for them.",
        )
    if explanation.other_decisions:
        yield from ("", "Programs with nothing to score")
        yield from _iter_decision_lines(explanation.other_decisions, [])

    counts = ", ".join(f"{count:,} {name}" for name, count in explanation.resource_counts.items())
    yield from ("", "What arrived", f"  Stored: {counts or 'nothing'}.")
    stored_findings = (
        finding for finding in explanation.input_findings if finding.rule not in _BLOCKING_RULES
    )
    yield from _iter_counted_lines(Counter(stored_findings) | message_findings)


def _iter_finding_lines(finding: Finding, prefix: str = "") -> Iterator[str]:
    yield f"  {prefix}{finding.rule}. {finding.message}"
    if finding.remedy:
        yield f"      To change it: {finding.remedy}"


def _iter_decision_lines(decisions: list[Decision], printed: list[Finding]) -> Iterator[str]:
    """Yield the lines of `decisions`. A finding that is in `printed` gets only its title."""
    for decision in decisions:
        prefix = f"* {', '.join(decision.programs)}: "
        if decision.finding in printed:
            yield f"  {prefix}{decision.finding.rule}."
        else:
            yield from _iter_finding_lines(decision.finding, prefix)


def _iter_counted_lines(finding_counts: Counter[Finding]) -> Iterator[str]:
    """Yield the findings grouped by rule and remedy, most frequent first, with each remedy once."""
    groups: dict[tuple[bool, Rule, str], list[str]] = {}
    for finding, count in finding_counts.most_common():
        key = finding.rule is not Rule.REJECTED, finding.rule, finding.remedy or ""
        suffix = f" ({count:,} times)" if count > 1 else ""
        groups.setdefault(key, []).append(f"  {finding.rule}. {finding.message}{suffix}")
    for (_, _, remedy), lines in sorted(groups.items()):
        yield from lines
        if remedy:
            yield f"      To change it: {remedy}"
