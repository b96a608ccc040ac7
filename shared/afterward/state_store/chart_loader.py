"""Load one patient's chart from the state store on demand."""

from afterward.chart.builder import build_charts
from afterward.chart.model import Chart
from afterward.chart.storage_keys import PATIENT_KEY_PREFIX
from afterward.site_config.schema import Site
from afterward.state_store.base import StateStore
from afterward.state_store.linked_facts import load_linked_facts
from afterward.state_store.rebuild_progress import require_complete_charts
from afterward.timestamps import Clock


def load_chart(store: StateStore, site: Site, clock: Clock, patient: str) -> Chart | None:
    """Return the current chart of the patient id `patient`, or None. A merged id gives the survivor's."""
    require_complete_charts(store)
    (linked_facts,) = load_linked_facts(store, [PATIENT_KEY_PREFIX + patient])
    charts = build_charts(
        [stored.fact for stored in linked_facts.list_stored_facts()], site, clock(), is_current=True
    )
    return next((chart for chart in charts if patient == chart.patient or patient in chart.merged), None)
