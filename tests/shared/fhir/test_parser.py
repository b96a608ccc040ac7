import json
import random

import pytest

from afterward.errors import InvalidRecordError
from afterward.fhir.bundles import extract_resources
from afterward.fhir.decoding import MultipleDocumentsError
from afterward.fhir.parse_stats import DroppedValue
from afterward.fhir.parser import FhirParser
from afterward.site_config.schema import Site
from tests.support.fhir_builders import (
    ParsedFeed,
    build_administration,
    build_bundle,
    build_condition,
    build_deletion,
    build_encounter,
    build_observation,
    build_patient,
    build_procedure,
    parse_time,
)

STAY = build_encounter("stay", "03-10 12:00", "03-15 12:00")


@pytest.mark.parametrize(
    "kind",
    ["transaction", "batch", "batch-response", "message", "document", "collection", "searchset", "history"],
)
def test_every_bundle_type_is_parsed(kind):
    outcome = {"resource": {"resourceType": "OperationOutcome"}}
    feed = ParsedFeed(build_bundle(kind, {"resource": STAY}, outcome, {}, {"resource": build_patient()}))
    assert (list(feed.build_rows()), feed.rejected) == (["stay"], [])


def test_invalid_entry_is_rejected_and_the_others_are_parsed():
    invalid_encounter = build_encounter("bad", "last-Tuesday")
    feed = ParsedFeed(
        build_bundle(
            "batch", {"resource": invalid_encounter}, {"resource": STAY}, {"resource": build_patient()}
        )
    )
    assert (list(feed.build_rows()), len(feed.rejected)) == (["stay"], 1)


def test_an_absolute_reference_needs_a_base_of_the_site_or_of_its_bundle():
    stay = STAY | {"subject": {"reference": "https://ehr.example/r4/Patient/p/_history/2"}}
    assert "`base_urls`" in ParsedFeed(build_patient(), stay).rejected[0]
    assert ParsedFeed(build_patient(), stay, base_urls=["https://ehr.example/r4/"]).build_rows()
    entry = {"fullUrl": "https://ehr.example/r4/Encounter/stay", "resource": stay}
    assert ParsedFeed(build_patient(), build_bundle("searchset", entry)).build_rows()


@pytest.mark.parametrize(
    "resource",
    [
        STAY | {"class": [{"coding": [{"code": "IMP"}]}]},
        STAY | {"status": "discharged"},
        STAY | {"actualPeriod": {"start": "2024-03-10"}},
        build_procedure("x", "367336001", "03-11 08:00", occurrenceDateTime="2024-03-11"),
        build_administration("x", "03-11 08:00", medication={"concept": {"text": "aspirin"}}),
        build_bundle("subscription-notification"),
    ],
)
def test_r5_is_rejected_with_a_reason_that_names_it(resource):
    assert "R5" in ParsedFeed(resource).rejected[0]


@pytest.mark.parametrize("kind", ["encounter", "ENCOUNTER", "Encounter ", ""])
def test_misspelled_type_is_rejected_rather_than_skipped(kind):
    assert "resourceType" in ParsedFeed(STAY | {"resourceType": kind}).rejected[0]


@pytest.mark.parametrize("resource_id", ["a\0b", "x" * 513])
def test_unstorable_id_is_rejected(resource_id):
    feed = ParsedFeed(
        build_patient(resource_id),
        STAY | {"id": resource_id},
        STAY | {"subject": {"reference": f"Patient/{resource_id}"}},
    )
    assert ["an id of type" in reason for reason in feed.rejected] == [True] * 3


def test_bundles_nested_beyond_the_limit_are_rejected():
    nested = STAY
    for _ in range(9):
        nested = build_bundle("collection", {"resource": nested})
    assert "nested" in ParsedFeed(nested).rejected[0]


def _iter_paths(value, path=()):
    """Yield the key path of the JSON `value` and of everything nested in it."""
    yield path
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        yield from _iter_paths(child, (*path, key))


def test_mutated_records_never_raise_or_leak_values_into_reasons():
    rng, parser = random.Random(7), FhirParser(Site())
    samples = [
        build_patient(),
        STAY,
        build_condition("c", "I50.9", "03-10 12:00"),
        build_observation("o", 140, "03-11 08:00"),
    ]
    samples += [build_procedure("x", "367336001", "03-11 08:00"), build_bundle("batch", {"resource": STAY})]
    invalid_values = [
        None,
        [],
        {},
        "",
        "Secret",
        -1,
        1e308,
        True,
        [None],
        "0000",
        "2024-13-45",
        "2024-03-10T25:00:00Z",
        "#",
    ]
    reasons = []
    for _ in range(3000):
        mutated = parent = json.loads(json.dumps(rng.choice(samples)))
        *parent_path, last_key = rng.choice(list(_iter_paths(mutated))[1:])
        for key in parent_path:
            parent = parent[key]
        parent[last_key] = rng.choice(invalid_values)
        reasons += [getattr(result, "reason", "") for result in parser.parse(json.dumps(mutated).encode())]
    assert sum(map(bool, reasons)) > 500
    assert not [reason for reason in reasons if "Secret" in reason]


def test_rejected_deletion_applies_when_resent():
    document = json.dumps(build_deletion("https://ehr.example/r4/Encounter/stay")).encode()
    [rejection] = FhirParser(Site()).parse(document)
    feed = ParsedFeed(
        build_patient(), STAY, json.loads(rejection.record), base_urls=["https://ehr.example/r4"]
    )
    assert (feed.build_rows(), feed.rejected) == ({}, [])


def test_death_sent_only_as_text_is_not_a_discharge():
    assert (
        ParsedFeed(
            build_patient(), STAY | {"hospitalization": {"dischargeDisposition": {"text": "Expired"}}}
        ).build_rows()
        == {}
    )


def test_a_disposition_sent_only_as_text_is_counted():
    feed = ParsedFeed(
        build_patient(), STAY | {"hospitalization": {"dischargeDisposition": {"text": "To her sister"}}}
    )
    assert [count for reason, count in feed.stats.dropped.items() if "only as text" in reason] == [1]


def test_null_elements_are_treated_as_absent():
    feed = ParsedFeed(build_patient(name=None), STAY | {"type": [None], "hospitalization": None})
    assert (list(feed.build_rows()), feed.rejected) == (["stay"], [])


@pytest.mark.parametrize(
    ("document", "has_hint"),
    [
        (b'{"resourceType": "Patient"}\n{"resourceType": "Patient"}', True),
        (b'{"resourceType": "Patient"}\r{"resourceType": "Pat', True),
        (b'{"resourceType": "Bundle", "entry": [{} {}]}', False),
        (b'{"resourceType": "Pat', False),
    ],
)
def test_only_concatenated_resources_get_the_ndjson_hint(document, has_hint):
    with pytest.raises(InvalidRecordError, match="not valid JSON") as raised:
        extract_resources(document, [])
    assert isinstance(raised.value, MultipleDocumentsError) == has_hint
    assert (".ndjson" in str(raised.value)) == has_hint


def test_dropped_values_are_returned_with_their_own_times():
    observations = [
        build_observation("valid", 140, "03-11 08:00"),
        build_observation("implausible", 1400, "03-12 08:00"),
        build_observation("unknown-unit", 140, "03-13 08:00", unit="furlongs"),
    ]
    bundle = build_bundle("batch", *({"resource": observation} for observation in observations))
    parser = FhirParser(Site())
    facts, dropped_values = parser.parse_with_dropped_values(json.dumps(bundle).encode())
    assert [fact.values for fact in facts] == [(("sodium", 140),), (), ()]
    assert dropped_values == [
        DroppedValue("sodium", "mmol/L", parse_time("03-12 08:00"), "implausible"),
        DroppedValue("sodium", "furlongs", parse_time("03-13 08:00"), "unknown_unit"),
    ]
    assert parser.parse_with_dropped_values(json.dumps(observations[0]).encode())[1] == []
