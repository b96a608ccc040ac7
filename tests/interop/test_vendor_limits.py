"""Charts filled from ADT events alone, by a real HAPI server behind each vendor's documented limits."""

from contextlib import closing

import pytest

from afterward.site_config.sources import SourceSettings
from afterward_cli.diagnostics.site import check_source
from tests.support import fhir_builders
from tests.support.embedded_harness import build_subject, read_feature_rows, read_tasks
from tests.support.vendor_harness import VendorHarness, build_adt, build_server_resources, write_site_file
from tests.support.vendor_proxy import VendorProxy

pytestmark = pytest.mark.peers

RESULT_COUNT = 22  # HAPI's default page has 20 results.


@pytest.mark.parametrize("vendor", ["epic", "cerner"])
def test_adt_events_alone_fill_a_chart(hapi, tmp_path, vendor):
    patient_id, number = f"{vendor}-patient", f"{vendor}100"
    *resources, sodium = build_server_resources(patient_id, number)
    drug = fhir_builders.build_concept("http://www.nlm.nih.gov/research/umls/rxnorm", "4603")
    order = {
        "resourceType": "MedicationRequest",
        "id": f"{vendor}-order",
        "status": "active",
        "intent": "order",
    }
    order |= {"authoredOn": "2024-03-02T08:00:00Z", **build_subject(patient_id)}
    if vendor == "epic":
        resources.append({"resourceType": "Medication", "id": "epic-drug", "code": drug})
        order["medicationReference"] = {"reference": "Medication/epic-drug"}
    else:
        order["medicationCodeableConcept"] = drug
    for resource in (*resources, order):
        hapi.put(resource)

    with closing(VendorProxy(vendor, hapi.url)) as proxy:
        site_file = write_site_file(tmp_path, vendor, proxy.url, f'test_patient = "{patient_id}"')
        with VendorHarness(site_file) as harness:
            assert [result.level for result in check_source(harness.site.sources[0], harness.site)] == ["ok"]
            harness.run_pass("03-01 08:01", build_adt("A01", number))
            for index in range(RESULT_COUNT):
                hapi.put(sodium | {"id": f"{vendor}-na-{index}"})
            harness.restart_source()
            harness.run_pass("03-15 12:01", build_adt("A03", number))

            row = read_feature_rows(harness.deployment)[patient_id]
            assert (row["sodium_count"], row["charlson"], row["ed_visits_180d"]) == (RESULT_COUNT, 6, 1)
            assert [task.patient for task in read_tasks(harness.deployment)] == [patient_id]
            assert [bool(treatment.drug) for treatment in harness.load_chart(patient_id).treatments] == [True]
            assert proxy.violations == []

            polling_results = check_source(SourceSettings(url=proxy.url), harness.site)
            assert {result.level for result in polling_results} == {"error"}
