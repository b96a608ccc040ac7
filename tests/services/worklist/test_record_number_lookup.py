"""Finding a patient by record number, in the FHIR API, CDS Hooks, search and the state store."""

import json

from afterward.explain.lookup import find_stored_charts
from afterward.fhir.parser import FhirParser
from afterward.site_config.schema import Site
from afterward.state_store.base import OffsetRange
from afterward.state_store.write_batch import WriteBatchBuilder
from tests.support.embedded_harness import NOW
from tests.support.explain_feed import build_case
from tests.support.worklist_harness import extract_text


def test_record_number_finds_only_that_patient(worklist_harness):
    task = worklist_harness.create_discharge("p1", record_number="4711")
    worklist_harness.create_discharge("p2", record_number="47110")
    worklist_harness.create_discharge("p3", 0.01, record_number="0815")
    client = worklist_harness.create_api_client("nurse")
    for key, value, expected_ids in [
        ("patient.identifier", "4711", [task.id]),
        ("patient:identifier", "urn:test:mrn|4711", [task.id]),
        ("subject.identifier", "urn:other|4711", []),
        ("patient.identifier", "urn:test:mrn|", []),
        ("patient.identifier", "47.*(", []),
    ]:
        bundle = client.get("/fhir/Task", params={key: value}).json()
        assert [entry["resource"]["id"] for entry in bundle.get("entry", [])] == expected_ids, (key, value)
    assert worklist_harness.fetch_cards("4711") == []
    assert len(worklist_harness.fetch_cards("urn:test:mrn|4711")) == 1
    assert "Name p3 0815" in extract_text(worklist_harness.create_user_client("nurse").get("/?q=0815"))


def test_hook_ignores_a_record_number_that_is_ambiguous_or_contradicted(worklist_harness):
    for patient, record_number in (("p1", "shared"), ("p2", "shared"), ("p3", "4711"), ("p4", "p5")):
        worklist_harness.create_discharge(patient, record_number=record_number)
    worklist_harness.create_discharge("p5", 0.01)
    prefetch = {"patient": {"identifier": [{"system": "urn:test:mrn", "value": "another"}]}}
    assert worklist_harness.fetch_cards("urn:test:mrn|shared") == []
    assert worklist_harness.fetch_cards("urn:test:mrn|4711", prefetch=prefetch) == []
    assert worklist_harness.fetch_cards("p5") == []


def test_the_state_store_finds_a_chart_by_id_or_record_number(store):
    site, write_batch_builder = Site(), WriteBatchBuilder()
    parser = FhirParser(site)
    for offset, resource in enumerate([*build_case("p1"), *build_case("p2")]):
        for fact in parser.parse(json.dumps(resource).encode()):
            write_batch_builder.add(fact, 0, offset)
    assert store.append(write_batch_builder.key_writes, OffsetRange(0, 0, 6), NOW)
    for query, expected in (("p1", ["p1"]), ("n-p2", ["p2"]), ("n-p3", [])):
        assert [
            match.chart.patient for match in find_stored_charts(store, site, lambda: NOW, query)
        ] == expected
