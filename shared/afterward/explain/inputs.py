"""What arrived for a patient and what was unusable, according to the stored facts."""

from collections import Counter
from collections.abc import Iterator, Sequence

from afterward.chart.facts import DiagnosisFact, EncounterFact, Fact, Tombstone
from afterward.chart.model import Chart
from afterward.chart.storage_keys import PATIENT_KEY_PREFIX
from afterward.chart.versions import resolve_versions
from afterward.explain.model import Finding, Rule
from afterward.fhir.parse_stats import CodeRole
from afterward.monitoring.mapping_template import MAPPINGS_BY_ROLE

NO_BIRTH_DATE = Finding(
    Rule.NO_BIRTH_DATE,
    "Programs score adults only, and the age is unknown without a birth date.",
    "Send Patient.birthDate (PID-7). No site setting replaces it.",
)


def describe_unmapped_code(role: CodeRole, label: str) -> Finding:
    """Return the finding for the unmapped code `label` (`system|code`)."""
    return Finding(
        Rule.UNMAPPED_CODE,
        f'The {role} code "{label}" is not mapped.',
        f"Map it under [codes.{MAPPINGS_BY_ROLE[role]}].",
    )


def get_patient_keys(chart: Chart) -> set[str]:
    """Return the storage keys under which the facts of the chart's patient can be stored."""
    keys = {PATIENT_KEY_PREFIX + patient_id for patient_id in (chart.patient, *chart.merged)}
    return keys.union(chart.person.identifiers if chart.person else ())


def select_latest_facts(chart: Chart, facts: Sequence[Fact]) -> list[Fact]:
    """Return the latest version of each resource in `facts` that is, or was last, the chart's patient's."""
    keys = get_patient_keys(chart)
    resources = {fact.resource for fact in facts if fact.key in keys}
    latest, _ = resolve_versions(fact for fact in facts if fact.resource in resources)
    return [fact for fact in latest.values() if fact.key in keys or fact.key == fact.resource]


def count_resources(latest_facts: Sequence[Fact]) -> dict[str, int]:
    """Return the number of `latest_facts` by resource type."""
    return dict(sorted(Counter(fact.resource.partition("/")[0] for fact in latest_facts).items()))


def iter_patient_findings(chart: Chart, latest_facts: Sequence[Fact]) -> Iterator[Finding]:
    """Yield the findings about the patient's identity and diagnoses."""
    if chart.person is None:
        yield Finding(
            Rule.NO_PATIENT,
            "Other resources reference this patient, but no usable Patient has arrived.",
            "Send the Patient.",
        )
    if chart.person is None or chart.person.born is None:
        yield NO_BIRTH_DATE
    if chart.merged:
        yield Finding(Rule.MERGED, f"The chart includes the records of {', '.join(chart.merged)}.")
    codes = {fact.unmapped_code for fact in latest_facts if isinstance(fact, DiagnosisFact)}
    yield from (describe_unmapped_code("diagnosis", code) for code in sorted(filter(None, codes)))
    if count := chart.diagnoses.count_unavailable():
        yield Finding(
            Rule.UNDATED_DIAGNOSIS,
            f"Conditions that do not count, with no recordedDate, onset or ended encounter: {count:,}.",
            "Send Condition.recordedDate.",
        )


def iter_dropped_encounters(chart: Chart, latest_facts: Sequence[Fact]) -> Iterator[Finding]:
    """Yield a finding for each Encounter of `latest_facts` that is not in `chart`."""
    for fact in latest_facts:
        if not fact.resource.startswith("Encounter/") or chart.visits.find_by_reference(fact.resource):
            continue
        if isinstance(fact, Tombstone) and fact.has_no_start:
            yield Finding(
                Rule.NO_START,
                f"{fact.resource} has no start time, so it was dropped and forms no stay.",
                "Send Encounter.period.start (PV1-44). No site setting replaces it.",
            )
        elif isinstance(fact, Tombstone | EncounterFact):
            yield Finding(
                Rule.WITHDRAWN,
                f"The latest version of {fact.resource} is planned, cancelled, entered in error or deleted.",
            )


def iter_planned_visits(
    chart: Chart, facts: Sequence[Fact], latest_facts: Sequence[Fact]
) -> Iterator[Finding]:
    """Yield a finding for each HL7 v2 visit in `facts` that folding left out of `latest_facts` as planned."""
    keys = get_patient_keys(chart)
    updates = [(fact, fact.update) for fact in facts if isinstance(fact, EncounterFact) and fact.update]
    planned = {fact.resource for fact, _ in updates} - {
        fact.resource for fact, _ in updates if fact.key not in keys
    }
    planned -= {fact.resource for fact in latest_facts} | {update.previous_resource for _, update in updates}
    for resource in sorted(planned):
        yield Finding(
            Rule.NOT_STARTED,
            f"{resource} is only planned: it is a pre-admission, or its start followed the message.",
            "Send its admission (A01) or registration (A04).",
        )
