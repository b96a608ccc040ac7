import json
import re
from collections import Counter, defaultdict

import pytest
from fhir.resources.R4B import get_fhir_model_class

from afterward.timestamps import DAY, to_iso
from afterward_simulator.codes import PARACENTESIS, TUMOURS
from afterward_simulator.event_stream import DEFAULT_UNTIL, SimulatedHospital, iter_events


@pytest.fixture(scope="module")
def stream():
    return [(sent, json.loads(body)) for sent, body in iter_events(200, 3)]


def test_output_is_deterministic_and_differs_by_seed():
    assert list(iter_events(10, 1)) == list(iter_events(10, 1))
    common_bodies = {body for _, body in iter_events(10, 1)} & {body for _, body in iter_events(10, 2)}
    assert {json.loads(body)["resourceType"] for body in common_bodies} == {"Organization", "Practitioner"}


def test_trajectory_is_independent_of_patient_count():
    assert set(iter_events(5, 1)) < set(iter_events(12, 1))


def test_messages_are_ordered_and_contain_no_future_timestamps(stream):
    times = [sent for sent, _ in stream]
    assert times == sorted(times)
    assert DEFAULT_UNTIL - 730 * DAY <= times[0] < times[-1] <= DEFAULT_UNTIL
    for sent, resource in stream:
        assert max(re.findall(r"\d{4}-\d\d-\d\dT[\d:]+Z", str(resource))) == to_iso(sent)


def test_every_resource_is_labelled_as_test_data_and_versioned(stream):
    versions = defaultdict(list)
    for _, resource in stream:
        assert [label["code"] for label in resource["meta"]["security"]] == ["HTEST"]
        versions[resource["id"]].append(resource["meta"]["versionId"])
    assert {tuple(history) for history in versions.values()} == {("1",), ("1", "2")}


def test_every_resource_variant_is_valid_fhir(stream):
    examples = {
        (*resource, *(str(resource.get(key)) for key in ("resourceType", "code", "status"))): resource
        for _, resource in stream
    }
    assert len({resource["resourceType"] for resource in examples.values()}) == 9
    for resource in examples.values():
        get_fhir_model_class(resource["resourceType"]).model_validate(resource)


def test_references_resolve_to_earlier_messages(stream):
    sent_references = set()
    for _, resource in stream:
        assert set(re.findall(r"'reference': '([^']+)'", str(resource))) <= sent_references
        sent_references.add(f"{resource['resourceType']}/{resource['id']}")


def test_encounters_are_sent_in_progress_then_finished():
    statuses = defaultdict(list)
    for resource in (json.loads(body) for _, body in iter_events(100, 3, days=14)):
        if resource["resourceType"] == "Encounter":
            statuses[resource["id"]].append((resource["status"], "end" in resource["period"]))
    assert {tuple(history) for history in statuses.values()} == {
        (("in-progress", False),),
        (("in-progress", False), ("finished", True)),
    }


def test_stream_includes_transfers_corrections_and_deaths(stream):
    text = "".join(str(resource) for _, resource in stream)
    for code in (
        "other-hcf",
        "hosp",
        "exp",
        "partOf",
        "corrected",
        "EL",
        "EMER",
        "deceasedDateTime",
        PARACENTESIS.code,
    ):
        assert f"'{code}'" in text


def test_census_is_steady_and_no_encounter_follows_death():
    trajectories = list(SimulatedHospital(2000, 5, DEFAULT_UNTIL, 720).iter_trajectories())
    quarters = Counter(
        (DEFAULT_UNTIL - stay.arrival) // (180 * DAY)
        for trajectory in trajectories
        for stay in trajectory.stays
    )
    assert len(quarters) == 4
    assert max(quarters.values()) < 1.25 * min(quarters.values())
    assert {trajectory.person.tumour for trajectory in trajectories} == {None, *TUMOURS}
    for trajectory in trajectories:
        for visit in trajectory.visits + [leg for stay in trajectory.stays for leg in stay.legs]:
            assert visit.start < visit.end <= trajectory.course.death
