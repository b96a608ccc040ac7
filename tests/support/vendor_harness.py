"""An embedded deployment with a patient-mode source, and one patient as the feed and the server know them."""

import threading
from contextlib import ExitStack

from afterward.fhir.client.client import FhirClient
from afterward.site_config.loader import load_site
from afterward.state_store.chart_loader import load_chart
from afterward_gateway.sources.context import SourceContext
from afterward_gateway.sources.patient_source import FeedAccess, PatientSource
from tests.support import fhir_builders
from tests.support.embedded_harness import build_subject, open_embedded, send_resources

SEARCHES = 'searches = ["Encounter", "Condition", "Observation"]'


def stub_searches(server, resources):
    for resource_type in ("Patient", "Encounter", "Condition", "Observation"):
        entries = [{"resource": item} for item in resources if item["resourceType"] == resource_type]
        server.set_responses(f"/fhir/{resource_type}", {"resourceType": "Bundle", "entry": entries})
    server.set_responses("/fhir/Patient/ehr", resources[0])


def write_site_file(directory, vendor, url, source_settings=""):
    """Write a site file that extends the preset of `vendor` with a source at `url`, and return its path."""
    path = directory / "site.toml"
    path.write_text(
        f'preset = "{vendor}"\ntimezone = "UTC"\n'
        f'[hl7v2.identifier_systems]\nGH = "{fhir_builders.MRN}"\n'
        f'[[sources]]\nurl = "{url}"\n{source_settings}'
    )
    return path


def build_adt(event, number="100", authority="GH", processing_id="P"):
    """Return an ADT message of an urgent stay from 1 March 2024, which A03 ends on 15 March."""
    is_discharge = event == "A03"
    pv1 = {2: "I", 4: "E", 19: f"V{number}^^^VISITS", 44: "202403010800"}
    pv1 |= {36: "01", 45: "202403151200"} if is_discharge else {}
    sent_at = "202403151200" if is_discharge else "202403010800"
    segments = [
        f"MSH|^~\\&|ADT|GH|||{sent_at}||ADT^{event}|{event}-{number}|{processing_id}|2.5",
        f"PID|1||{number}^^^{authority}^MR||Doe^Jane||19500601|F",
        "|".join(["PV1", *(pv1.get(index, "") for index in range(1, 46))]),
    ]
    return "\r".join(segments).encode()


def build_server_resources(patient_id, number="100"):
    """Return the server's record of the patient of `build_adt`, whose stay is open and has another id."""
    subject, stay_id = build_subject(patient_id), f"{patient_id}-stay"
    stay = {"encounter": {"reference": f"Encounter/{stay_id}"}}

    def build_category(system, code):
        return {"category": [fhir_builders.build_concept(fhir_builders.THO + system, code)]}

    return [
        fhir_builders.build_patient(
            patient_id, identifier=[fhir_builders.build_record_number(number)], name=[{"family": "Doe"}]
        ),
        fhir_builders.build_encounter(stay_id, "03-01 08:10", priority="EM", **subject),
        fhir_builders.build_encounter(f"{patient_id}-ed", "02-01 08:00", "02-01 11:00", "EMER", **subject),
        fhir_builders.build_condition(f"{patient_id}-dx", "C78.7", "03-01 09:00", **subject, **stay)
        | build_category("condition-category", "encounter-diagnosis"),
        fhir_builders.build_observation(f"{patient_id}-na", 125, "03-01 09:00", **subject, **stay)
        | build_category("observation-category", "laboratory"),
    ]


class VendorHarness(ExitStack):
    """Runs the source of `site_file` in this thread, with the settable clock `now`."""

    def __init__(self, site_file):
        super().__init__()
        self.site = load_site(str(site_file))
        self.deployment = self.enter_context(open_embedded(site_file.parent / "data", site=self.site))
        self.client = self.enter_context(FhirClient(self.site.sources[0], ""))
        self.now = fhir_builders.parse_time("03-01 08:01")
        self.restart_source()

    def restart_source(self):
        bus, store = self.deployment.bus, self.deployment.store
        context = SourceContext(self.site.sources[0], self.site, self.client, bus, store, threading.Event())
        self.source = PatientSource(context, FeedAccess(bus, store, lambda: self.now))

    def run_pass(self, time, *documents):
        """Process `documents`, run one pass of the source at `time`, and process what it fetched."""
        self.now = fhir_builders.parse_time(time)
        send_resources(self.deployment, *documents)
        self.source()
        self.deployment.drain()

    def load_chart(self, patient_id):
        return load_chart(self.deployment.store, self.site, self.deployment.settings.clock, patient_id)
