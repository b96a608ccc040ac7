"""Build a patient's explanation from the chart, its facts, and its assessments and Tasks."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from afterward.chart.admission import find_preceding_ed_visits
from afterward.chart.facts import EncounterFact, Fact
from afterward.chart.folding import fold_updates
from afterward.chart.model import Chart
from afterward.database.access_scope import AccessScope
from afterward.events import Pathway
from afterward.explain.inputs import (
    count_resources,
    iter_dropped_encounters,
    iter_patient_findings,
    iter_planned_visits,
    select_latest_facts,
)
from afterward.explain.model import Decision, Episode, Explanation, Finding, Rule
from afterward.explain.programs import ModelStatusGetter, ProgramExplainer, group_decisions
from afterward.explain.stays import describe_non_stay, describe_period, iter_stay_findings
from afterward.policy.entities import RecordSet
from afterward.policy.thresholds import PATHWAYS
from afterward.programs import PROGRAMS
from afterward.programs.program import Program

MAX_HOSPITAL_EPISODES = 20
MAX_OUTPATIENT_EPISODES = 5

_UNRESTRICTED_SCOPE = AccessScope(dict.fromkeys(PATHWAYS))


def build_explanation(
    chart: Chart,
    facts: Sequence[Fact],
    records: RecordSet,
    get_model_status: ModelStatusGetter,
    scope: AccessScope = _UNRESTRICTED_SCOPE,
    *,
    include_all: bool = False,
) -> Explanation:
    """Return the explanation of `chart`, which was built from `facts`, at its watermark.

    It omits the programs and facilities outside `scope`. Unless `include_all`, it has only the newest
    `MAX_HOSPITAL_EPISODES` and `MAX_OUTPATIENT_EPISODES`.
    """
    explainer = ProgramExplainer(chart, records, get_model_status)
    stay_episodes = list(_iter_stay_episodes(chart, explainer, scope))
    stay_resources = {resource for episode in stay_episodes for resource in episode.resources}
    visit_episodes = (
        _build_visit_episode(chart, visit, explainer, scope)
        for visit in chart.visits.all
        if visit.resource not in stay_resources
    )
    episodes = [
        episode for episode in (*stay_episodes, *visit_episodes) if list_pathways(scope, episode.facility)
    ]
    episodes.sort(key=lambda episode: episode.start, reverse=True)
    decided = {name for episode in episodes for decision in episode.decisions for name in decision.programs}
    other_decisions = group_decisions(
        explainer.explain_without_episode(program)
        for program in PROGRAMS.values()
        if program.pathway in scope.pathways
        and program.name not in decided
        and (program.moment == "contact" or not stay_episodes)
    )

    latest_facts = select_latest_facts(chart, fold_updates(facts, chart.site, Counter()))
    input_findings = list(iter_patient_findings(chart, latest_facts))
    if list_pathways(scope, None):  # A dropped Encounter has no known facility.
        input_findings += iter_dropped_encounters(chart, latest_facts)
        input_findings += iter_planned_visits(chart, facts, latest_facts)
    displayed_episodes = episodes if include_all else _limit_episodes(episodes)
    return Explanation(
        chart=chart,
        resource_counts=count_resources(latest_facts),
        input_findings=input_findings,
        episodes=displayed_episodes,
        omitted_episode_count=len(episodes) - len(displayed_episodes),
        other_decisions=other_decisions,
    )


def list_pathways(scope: AccessScope, facility: str | None) -> list[Pathway]:
    """Return the pathways on which `scope` includes `facility`."""
    return [pathway for pathway in scope.pathways if scope.allow_facility(pathway, facility)]


def _list_programs(scope: AccessScope, facility: str | None, *, for_contacts: bool) -> list[Program]:
    """Return the programs for contacts, or for stays, that `scope` includes at `facility`."""
    return [
        program
        for program in PROGRAMS.values()
        if (program.moment == "contact") == for_contacts and scope.allow_facility(program.pathway, facility)
    ]


def _iter_stay_episodes(chart: Chart, explainer: ProgramExplainer, scope: AccessScope) -> Iterator[Episode]:
    """Yield an episode for each stay, with the decisions of the programs in `scope`."""
    parts_by_admission: dict[str, list[EncounterFact]] = defaultdict(list)
    for visit in chart.visits.all:
        if admission := chart.visits.get_admission(visit):
            parts_by_admission[admission.resource].append(visit)
    stays = chart.stays
    for stay, next_stay in zip(stays, [*stays[1:], None], strict=False):
        top_level = [visit.resource for visit in stay.visits]
        related_visits = [
            *find_preceding_ed_visits(chart, stay, chart.watermark),
            *(part for resource in top_level for part in parts_by_admission[resource]),
        ]
        other_visits = {visit.resource: visit for visit in related_visits if visit.resource not in top_level}
        facility = stay.last.facility or stay.visits[0].facility
        findings = list(iter_stay_findings(chart, stay, list(other_visits.values())))
        decisions = group_decisions(
            explainer.explain_stay(program, stay, next_stay)
            for program in _list_programs(scope, facility, for_contacts=False)
        )
        yield Episode(
            title=f"Stay {stay.encounter}",
            resources=[*top_level, *other_visits],
            start=stay.start,
            facility=facility,
            findings=findings,
            decisions=decisions,
            outcome=_select_outcome(decisions) or findings[-1],
        )


def _build_visit_episode(
    chart: Chart, visit: EncounterFact, explainer: ProgramExplainer, scope: AccessScope
) -> Episode:
    """Return the episode of a `visit` that is in no stay."""
    finding, is_outpatient = describe_non_stay(chart, visit), visit.kind == "outpatient"
    programs = _list_programs(scope, visit.facility, for_contacts=True) if is_outpatient else []
    decisions = group_decisions(explainer.explain_contact(program, visit) for program in programs)
    return Episode(
        title=f"{visit.resource} ({describe_period(chart, visit)})",
        resources=[visit.resource],
        start=visit.start,
        facility=visit.facility,
        is_outpatient=is_outpatient,
        findings=[finding],
        decisions=decisions,
        outcome=_select_outcome(decisions) or finding,
    )


def _select_outcome(decisions: list[Decision]) -> Finding | None:
    """Return the finding of the decision that came closest to a Task, or None without `decisions`."""

    def get_rank(decision: Decision) -> tuple[bool, bool, float, bool]:
        rule, assessment = decision.finding.rule, decision.assessment
        return (
            rule is Rule.TASK_OPEN,
            rule is Rule.TASK_CLOSED,
            assessment.probability if assessment and rule is not Rule.SUPERSEDED else -1,
            any(PROGRAMS[name].general for name in decision.programs),
        )

    return max(decisions, key=get_rank).finding if decisions else None


def _limit_episodes(episodes: list[Episode]) -> list[Episode]:
    """Return the newest `MAX_HOSPITAL_EPISODES` and `MAX_OUTPATIENT_EPISODES` of `episodes`, newest first."""
    hospital = [episode for episode in episodes if not episode.is_outpatient][:MAX_HOSPITAL_EPISODES]
    outpatient = [episode for episode in episodes if episode.is_outpatient][:MAX_OUTPATIENT_EPISODES]
    return sorted(hospital + outpatient, key=lambda episode: episode.start, reverse=True)
