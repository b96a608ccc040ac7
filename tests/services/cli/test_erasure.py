"""Tests that tombstones keep an erased patient from being restored."""

import json
import shutil
import time

import pytest

from afterward.bus.base import BACKFILL_HEADER, ERASURES, Message
from afterward.database.deletion import erase_restored_patients
from afterward.errors import UserError
from afterward.runtime.erasures import Tombstones
from afterward.timestamps import to_iso
from afterward_cli.wiring.embedded import DATABASE_FILE, STORE_FILE
from tests.support import fhir_builders
from tests.support.embedded_harness import (
    build_high_risk_discharge,
    build_subject,
    open_embedded,
    read_feature_rows,
    read_tasks,
    send_resources,
)
from tests.support.maintenance_helpers import build_linked_patients, run_command


def get_patient_ids(deployment):
    return [task.patient for task in read_tasks(deployment)]


def get_stored_keys(deployment):
    return [key for page in deployment.store.iter_key_pages() for key in page]


def test_an_export_does_not_restore_an_erased_patient_or_her_moved_result(tmp_path):
    data_directory = tmp_path / "data"
    with open_embedded(data_directory, *build_linked_patients()):
        pass
    run_command(data_directory, "erase", "zelda", "--yes")
    run_command(data_directory, "rebuild", fhir_builders.write_feed(tmp_path, *build_linked_patients()))
    with open_embedded(data_directory) as deployment:
        backfill_headers = [(BACKFILL_HEADER, b"1")]
        deployment.publish(
            Message(None, json.dumps(resource).encode(), backfill_headers)
            for resource in build_high_risk_discharge("zelda")
        )
        deployment.drain()
        assert get_patient_ids(deployment) == ["p"]
        assert (
            read_feature_rows(deployment)["p"]["sodium_count"],
            read_feature_rows(deployment)["p"]["sodium_last"],
        ) == (1, 125)
        assert [key for key in get_stored_keys(deployment) if "zelda" in key] == []

        later = fhir_builders.build_observation(
            "later", 130, "03-14 08:00", meta={"lastUpdated": to_iso(time.time())}, **build_subject("zelda")
        )
        deployment.publish([Message(None, json.dumps(later).encode(), backfill_headers)])
        send_resources(deployment, *build_high_risk_discharge("zelda"))
        assert (get_patient_ids(deployment), read_feature_rows(deployment)["zelda"]["sodium_count"]) == (
            ["p", "zelda"],
            1,
        )


def test_a_restored_store_and_database_are_erased_again_but_not_a_new_chart(tmp_path):
    def reapply_erasures(deployment):
        tombstones = Tombstones(deployment.bus)
        tombstones.load()
        erase_restored_patients(deployment.database, tombstones.is_revision_erased)

    data_directory = tmp_path / "data"
    with open_embedded(data_directory, *build_high_risk_discharge("zelda"), *build_high_risk_discharge("p")):
        run_command(data_directory, "backup", tmp_path / "backup")
    run_command(data_directory, "erase", "zelda", "--yes")
    for name in (STORE_FILE, DATABASE_FILE):
        shutil.copy(tmp_path / "backup" / name, data_directory / name)
    with open_embedded(data_directory) as deployment:
        reapply_erasures(deployment)
        assert (get_patient_ids(deployment), get_stored_keys(deployment)) == (["p"], ["Patient/p"])
        send_resources(deployment, *build_high_risk_discharge("zelda"))
    run_command(data_directory, "rebuild")
    with open_embedded(data_directory) as deployment:
        reapply_erasures(deployment)
        assert get_patient_ids(deployment) == ["p", "zelda"]


def test_a_restored_database_file_keeps_no_bytes_of_an_erased_patient(tmp_path):
    data_directory = tmp_path / "data"
    with open_embedded(data_directory, *build_high_risk_discharge("zelda"), *build_high_risk_discharge("p")):
        run_command(data_directory, "backup", tmp_path / "backup")
    run_command(data_directory, "erase", "zelda", "--yes")
    shutil.copy(tmp_path / "backup" / DATABASE_FILE, data_directory / DATABASE_FILE)
    with open_embedded(data_directory) as deployment:
        tombstones = Tombstones(deployment.bus)
        tombstones.load()
        erase_restored_patients(deployment.database, tombstones.is_revision_erased)
    assert [
        path.name for path in data_directory.glob(f"{DATABASE_FILE}*") if b"zelda" in path.read_bytes()
    ] == []


def test_an_unreadable_tombstone_is_not_skipped(tmp_path):
    with open_embedded(tmp_path) as deployment:
        deployment.bus.publish(ERASURES, [Message(None, b"{}")])
        with pytest.raises(UserError, match=r"Offset 0 of patient\.erasures"):
            deployment.drain()
