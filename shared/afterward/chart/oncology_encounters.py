"""Selection of outpatient oncology encounters."""

from afterward.chart.facts import EncounterFact
from afterward.chart.model import Chart

_CANCER_GROUPS = frozenset({"solid_tumour", "blood_cancer"})
_ANCILLARY_PURPOSES = frozenset({"blood_sample", "radiotherapy"})


def find_oncology_encounters(chart: Chart) -> list[EncounterFact]:
    """Return the outpatient oncology encounters in `chart` that started before any death, oldest first."""
    return [
        visit
        for visit in chart.visits.all
        if visit.kind == "outpatient"
        and chart.is_before_death(visit)
        and _is_oncology_encounter(chart, visit)
    ]


def _is_oncology_encounter(chart: Chart, visit: EncounterFact) -> bool:
    """Return whether `visit` is in oncology or for cancer, and not just a blood sample or radiotherapy."""
    reasons = chart.diagnoses.get_condition_groups(visit.reason_resources).union(visit.reasons)
    if "oncology" not in visit.services and reasons.isdisjoint(_CANCER_GROUPS):
        return False
    purposes = (set(visit.services) - {"oncology"}) | (reasons & {*_ANCILLARY_PURPOSES, "chemotherapy"})
    return not (purposes and purposes <= _ANCILLARY_PURPOSES)
