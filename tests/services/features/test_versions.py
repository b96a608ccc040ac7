"""Version selection by record time in a running deployment."""

import json
import time

import pytest

from afterward.bus.base import BACKFILL_HEADER, Message
from afterward.database.task_updates import apply_task_update
from afterward.runtime import metrics
from afterward.timestamps import HOUR, to_iso
from tests.support import fhir_builders
from tests.support.embedded_harness import (
    NOW,
    build_high_risk_discharge,
    open_embedded,
    read_feature_rows,
    read_tasks,
    send_resources,
)

PATIENT, DIAGNOSIS, DISCHARGE = build_high_risk_discharge()
ADMISSION = fhir_builders.build_encounter("p-e", "03-01 08:00", priority="EM")
DEATH = fhir_builders.build_patient(deceasedBoolean=True)


def count_open_tasks(deployment):
    return sum(task.is_open for task in read_tasks(deployment))


def set_last_updated(resource, seconds_ahead):
    """Return `resource` with a `meta.lastUpdated` that is `seconds_ahead` of the system clock."""
    return resource | {"meta": {"lastUpdated": to_iso(time.time() + seconds_ahead)}}


def send_backfill(deployment, *resources):
    deployment.publish(
        Message(None, json.dumps(resource).encode(), [(BACKFILL_HEADER, b"1")]) for resource in resources
    )
    deployment.drain()


def test_a_future_last_updated_is_ignored_and_counted(tmp_path):
    counter = metrics.UNMAPPED_INPUT.labels("future_last_updated")
    count_before = counter._value.get()
    with open_embedded(tmp_path, PATIENT, DIAGNOSIS, set_last_updated(ADMISSION, 5 * HOUR)) as deployment:
        send_resources(deployment, set_last_updated(DISCHARGE, 0))
        assert count_open_tasks(deployment) == 1
        send_resources(deployment, set_last_updated(DISCHARGE, 5 * HOUR))
        send_resources(deployment, fhir_builders.build_deletion("Encounter/p-e", to_iso(time.time() + 1)))
        assert count_open_tasks(deployment) == 0
    assert counter._value.get() - count_before == 2


def test_a_last_updated_within_five_minutes_still_decides(tmp_path):
    with open_embedded(
        tmp_path, PATIENT, DIAGNOSIS, set_last_updated(DISCHARGE, 200), set_last_updated(ADMISSION, 0)
    ) as deployment:
        assert count_open_tasks(deployment) == 1


@pytest.mark.parametrize(("first", "second"), [(PATIENT, DEATH), (DISCHARGE, ADMISSION)])
def test_without_meta_the_last_message_wins(tmp_path, first, second):
    with open_embedded(tmp_path, *build_high_risk_discharge()) as deployment:
        for resource, expected in [(second, 0), (first, 1), (second, 0)]:
            send_resources(deployment, resource)
            assert count_open_tasks(deployment) == expected


def test_backfill_never_replaces_live_version(tmp_path):
    with open_embedded(
        tmp_path,
        DEATH,
        *build_high_risk_discharge(),
        fhir_builders.build_observation("na", 140, "03-14 08:00"),
    ) as deployment:
        send_backfill(deployment, DEATH, ADMISSION, fhir_builders.build_observation("na", 120, "03-14 08:00"))
        assert (count_open_tasks(deployment), read_feature_rows(deployment)["p"]["sodium_last"]) == (1, 140)


@pytest.mark.parametrize("has_meta", [False, True])
def test_a_resource_that_is_created_again_after_its_deletion_counts(tmp_path, has_meta):
    with open_embedded(tmp_path, *build_high_risk_discharge()) as deployment:
        send_resources(
            deployment, fhir_builders.build_deletion("Encounter/p-e", to_iso(time.time() + 299))
        )  # as the gateway dates it
        assert count_open_tasks(deployment) == 0
        send_resources(deployment, set_last_updated(DISCHARGE, 2) if has_meta else DISCHARGE)
        assert count_open_tasks(deployment) == 1


def test_accepted_task_follows_rename_after_discharge_is_undone(tmp_path):
    with open_embedded(tmp_path, *build_high_risk_discharge(name=[{"family": "Before"}])) as deployment:
        [task] = read_tasks(deployment)
        with deployment.database.write() as connection:
            apply_task_update(
                connection, deployment.site, task.id, version=1, by="nurse", now=NOW, status="accepted"
            )
        send_resources(deployment, ADMISSION, fhir_builders.build_patient(name=[{"family": "After"}]))
        assert [(task.status, task.name) for task in read_tasks(deployment)] == [("accepted", "After")]
