"""The ED visits and treatments that belong to a stay, and whether the stay was planned."""

from math import inf

from afterward.chart.facts import EncounterFact, TreatmentFact
from afterward.chart.model import Chart
from afterward.chart.stays import Stay, is_followed_by_admission
from afterward.terminology.groups import ACUTE_REASONS
from afterward.timestamps import Timestamp

_PLANNED_CARE = frozenset({"chemotherapy", "radiotherapy", "rehabilitation"})


def is_part_of(chart: Chart, visit: EncounterFact, stay: Stay) -> bool:
    """Return whether `visit` is one of the admissions of `stay`, or is nested in one through `partOf`."""
    admission = chart.visits.get_admission(visit)
    return admission is not None and any(
        admission.resource == stay_visit.resource for stay_visit in stay.visits
    )


def find_preceding_ed_visits(chart: Chart, stay: Stay, known_by: Timestamp) -> list[EncounterFact]:
    """Return the ED visits, available by `known_by`, that led to `stay` or are part of it."""
    return [
        visit
        for visit in chart.emergency_times.find_candidates(
            stay.start, max(admission.available_at for admission in stay.visits)
        )
        if visit.available_at <= known_by
        and (is_followed_by_admission(visit, stay.visits[0]) or is_part_of(chart, visit, stay))
    ]


def find_stay_treatments(chart: Chart, stay: Stay, known_by: Timestamp) -> list[TreatmentFact]:
    """Return the treatments of `stay` that were available by `known_by`.

    A treatment is matched by its encounter if that is known, and otherwise by its time.
    """
    start, end = stay.start, inf if stay.end is None else stay.end
    candidates = chart.treatment_times.find_candidates(start, min(known_by, max(end, stay.visits[-1].start)))
    is_in_stay_by_reference: dict[str | None, bool | None] = {}
    for reference in {treatment.encounter for treatment in candidates}:
        visit = chart.visits.find_by_reference(reference)
        is_in_stay_by_reference[reference] = (
            is_part_of(chart, visit, stay) if visit and visit.available_at <= known_by else None
        )
    treatments = []
    for treatment in candidates:
        if treatment.available_at is None or treatment.start is None or treatment.available_at > known_by:
            continue
        is_in_stay = is_in_stay_by_reference[treatment.encounter]
        if is_in_stay is None:
            is_in_stay = start <= treatment.available_at and treatment.start <= end
        if is_in_stay:
            treatments.append(treatment)
    return treatments


def is_unplanned(chart: Chart, stay: Stay, known_by: Timestamp, *, in_hindsight: bool = False) -> bool:
    """Return whether `stay` was an unplanned admission, from the data available by `known_by`.

    The first rule that applies decides: an urgent or elective priority, arrival through the ED, an acute
    reason, a routine priority, then planned care among the reasons and procedures. For `in_hindsight`, see
    `DiagnosisIndex.get_condition_groups`.
    """
    # Several records may describe the admission, and only one of them may have its details.
    first_visit = stay.visits[0]
    admission_records = [
        visit
        for visit in stay.visits
        if visit is first_visit
        or (visit.start <= first_visit.available_at and visit.available_at <= known_by)
    ]
    priorities = {visit.priority for visit in admission_records}
    if "urgent" in priorities or "elective" in priorities:
        return "urgent" in priorities
    if any(visit.from_emergency for visit in admission_records) or find_preceding_ed_visits(
        chart, stay, known_by
    ):
        return True
    conditions = (resource for visit in admission_records for resource in visit.reason_resources)
    reasons = chart.diagnoses.get_condition_groups(conditions, known_by, in_hindsight=in_hindsight)
    reasons.update(*(visit.reasons for visit in admission_records))
    if not reasons.isdisjoint(ACUTE_REASONS):
        return True
    if "routine" in priorities:
        return False
    treatments = find_stay_treatments(chart, stay, known_by)
    procedure_groups = (treatment.groups for treatment in treatments if treatment.kind == "procedure")
    return reasons.union(*procedure_groups).isdisjoint(_PLANNED_CARE)
