"""The suite detects a reversed commit order, and timers wait for a lagging consumer."""

import pytest
from msgspec import json

from afterward.bus.base import FEATURE_ROWS
from afterward.events import Snapshot
from afterward.timestamps import HOUR, to_iso
from tests.support import fhir_builders
from tests.support.fault_harness import build_fault_command, long_form
from tests.support.processes import SERVICES
from tests.support.servers import wait_until
from tests.support.simulated_feed import NOW, replay_documents

pytestmark = pytest.mark.faults


@pytest.mark.parametrize("point", ["features-claimed", pytest.param("alerting-read", marks=long_form)])
def test_with_a_commit_order_reversed_the_same_crash_loses_tasks(new_cluster, point):
    cluster, service = new_cluster, point.partition("-")[0]
    cluster.produce(cluster.generate_batch())
    for other_service in set(SERVICES) - {service}:
        cluster.start(other_service)
    if service == "alerting":
        wait_until(lambda: cluster.get_backlog()[:3] == [0, 0, 0], "the risks to be waiting")
    cluster.start(service, build_fault_command(f"kill:{point}:reversed")).wait_for_crash()
    cluster.start(service)
    final_state = cluster.wait_until_idle()
    assert set(final_state["RiskAssessment"]) < set(cluster.expected["RiskAssessment"])
    with pytest.raises(AssertionError):
        cluster.assert_consistent()


def build_stay_documents(patient, hours=None):
    """Return the documents of a cancer stay that began 47 hours before `NOW` and lasted `hours`, if given.

    Its 48-hour timer is due an hour after `NOW`.
    """
    start, subject = NOW - 47 * HOUR, {"subject": {"reference": f"Patient/{patient}"}}
    end = hours and to_iso(start + hours * HOUR)
    return [
        json.encode(resource)
        for resource in (
            fhir_builders.build_patient(
                patient, meta={"security": [{"system": fhir_builders.THO + "v3-ActReason", "code": "HTEST"}]}
            ),
            fhir_builders.build_condition(f"{patient}-c", "C34.90", to_iso(start), **subject),
            fhir_builders.build_encounter(
                f"{patient}-e", to_iso(start), end, meta={"versionId": "2" if end else "1"}, **subject
            ),
        )
    ]


def test_a_48_hour_timer_expires_while_the_consumer_lags_by_hours(new_cluster, tmp_path):
    cluster, admissions = new_cluster, build_stay_documents("stays") + build_stay_documents("leaves")
    cluster.produce(admissions)
    for service in SERVICES:
        cluster.start(service)
    assert not cluster.wait_until_idle()["RiskAssessment"]
    cluster.stop("features", "alerting")

    # Many batches lie ahead of the discharge, which came just before the 48th hour.
    results = (
        fhir_builders.build_observation(f"r{index}", 140, to_iso(NOW), subject={"reference": "Patient/x"})
        for index in range(20_000)
    )
    backlog = [*map(json.encode, results), *build_stay_documents("leaves", hours=47.5)]
    cluster.produce(backlog)
    later = NOW + 6 * HOUR
    cluster.settings["now"] = to_iso(later)
    for service in ("features", "alerting"):
        cluster.start(service)

    assert cluster.wait_until_idle() == replay_documents(
        admissions + backlog, tmp_path / "all", cluster.original_models, later
    )
    bus = cluster.deployment.bus
    records = [
        record
        for batch in bus.scan(FEATURE_ROWS, {}, bus.get_end_offsets(FEATURE_ROWS))
        for record in batch.records
    ]
    snapshots = [json.decode(record.value, type=Snapshot) for record in records]
    assert {
        snapshot.patient
        for snapshot in snapshots
        for point in snapshot.moments
        if point.program == "cancer-48h"
    } == {"stays"}
