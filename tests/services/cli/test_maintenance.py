"""Tests the maintenance commands: `rejected`, `rebuild`, `backup` and `erase`."""

import json

import pytest
from msgspec.structs import replace

from afterward.bus.base import FHIR_EVENTS, Message, Record
from afterward.database.lost_work import LOST_WORK
from afterward.errors import UserError
from afterward.fhir.parser import FhirParser
from afterward.settings import load_settings
from afterward.site_config.loader import load_site
from afterward.site_config.schema import Site
from afterward.state_store.base import OffsetRange
from afterward.state_store.linked_facts import load_linked_facts
from afterward_cli.wiring.embedded import (
    BUS_FILE,
    DATABASE_FILE,
    STORE_FILE,
    DataDirectory,
    EmbeddedDeployment,
)
from afterward_features.erasure import plan_erasure
from afterward_features.message_parser import parse_records
from tests.support import fhir_builders, simulated_feed
from tests.support.embedded_harness import (
    NOW,
    build_high_risk_discharge,
    open_embedded,
    read_feature_rows,
    read_tasks,
)
from tests.support.maintenance_helpers import build_linked_patients, run_command


def write_site_file(directory, text):
    (directory / "site.toml").write_text(text)
    return load_site(str(directory / "site.toml"))


def test_a_dead_letter_is_stored_when_resent_after_the_site_file_is_fixed(tmp_path):
    with open_embedded(
        tmp_path,
        *build_high_risk_discharge(),
        fhir_builders.build_observation("r", 125, "2024-03-14T08:00:00"),
        b"hopeless",
    ):
        pass
    first, second = map(json.loads, run_command(tmp_path, "rejected", "list").splitlines())
    assert (first["place"], "timezone" in first["reason"]) == ("fhir.events, partition 0, offset 3", True)
    assert "record" not in second

    assert "Resent: 2" in run_command(tmp_path, "rejected", "resend")
    with open_embedded(tmp_path, site=write_site_file(tmp_path, 'timezone = "Europe/Oslo"')) as deployment:
        assert read_feature_rows(deployment)["p"]["sodium_last"] == 125
    (remaining,) = run_command(tmp_path, "rejected", "list", "--records").splitlines()
    assert json.loads(remaining)["record"] == "hopeless"


def test_a_code_that_is_mapped_later_applies_to_history_after_a_rebuild(tmp_path):
    local = fhir_builders.build_observation(
        "r", 125, "03-14 08:00", code=fhir_builders.build_concept("http://lab.example", "NA")
    )
    with open_embedded(tmp_path, *build_high_risk_discharge(), local) as deployment:
        (before,) = read_tasks(deployment)
        assert read_feature_rows(deployment)["p"]["sodium_count"] == 0
        with pytest.raises(UserError, match="A server is running"):
            run_command(tmp_path, "rebuild")
    run_command(tmp_path, "rebuild")
    with open_embedded(
        tmp_path, site=write_site_file(tmp_path, '[codes.labs]\n"http://lab.example|NA" = "sodium"')
    ) as deployment:
        assert (read_feature_rows(deployment)["p"]["sodium_last"], read_tasks(deployment)) == (125, [before])


def test_a_rebuild_that_would_lose_history_needs_an_export(tmp_path):
    with open_embedded(tmp_path, *build_high_risk_discharge()) as deployment:
        before = read_tasks(deployment)
        deployment.bus.trim(FHIR_EVENTS, 1e11, 3)
    with pytest.raises(UserError, match="no longer holds"):
        run_command(tmp_path, "rebuild")
    export = fhir_builders.write_feed(
        tmp_path,
        *build_high_risk_discharge(),
        fhir_builders.build_observation("r", 125, "03-14 08:00"),
        {"no": "type"},
    )
    assert "Loaded 5 documents from the export, and rejected 1" in run_command(tmp_path, "rebuild", export)
    with open_embedded(tmp_path) as deployment:
        assert (read_feature_rows(deployment)["p"]["sodium_last"], read_tasks(deployment)) == (125, before)


def test_a_backup_of_a_running_deployment_resumes_from_its_offsets(tmp_path):
    with open_embedded(tmp_path / "data", *build_high_risk_discharge("p")) as deployment:
        deployment.publish(
            Message(None, json.dumps(resource).encode()) for resource in build_high_risk_discharge("q")
        )
        run_command(tmp_path / "data", "backup", tmp_path / "copy")
    with open_embedded(tmp_path / "copy") as restored:
        assert [task.patient for task in read_tasks(restored)] == ["p", "q"]
    assert (tmp_path / "copy").stat().st_mode & 0o077 == 0
    with pytest.raises(UserError, match="exists already"):
        run_command(tmp_path / "data", "backup", tmp_path / "copy")


def test_a_task_in_a_served_backup_says_that_work_may_be_lost(tmp_path):
    with open_embedded(tmp_path / "data", *build_high_risk_discharge("p")):
        run_command(tmp_path / "data", "backup", tmp_path / "copy")
    with open_embedded(tmp_path / "copy", *build_high_risk_discharge("q")) as restored:
        assert [task.business_status for task in read_tasks(restored)] == [LOST_WORK, None]
    with open_embedded(tmp_path / "copy") as restarted:
        assert [task.version for task in read_tasks(restarted)] == [2, 1]
    with open_embedded(tmp_path / "data") as original:
        assert [task.business_status for task in read_tasks(original)] == [None]


def test_a_lost_database_is_filled_again_without_a_command(tmp_path):
    with open_embedded(tmp_path, *build_high_risk_discharge()) as deployment:
        (before,) = read_tasks(deployment)
    (tmp_path / "ledger.sqlite").unlink()
    with open_embedded(tmp_path) as deployment:
        assert read_tasks(deployment) == [replace(before, business_status=LOST_WORK, version=2)]


def test_erasure_removes_the_patient_from_every_file_and_keeps_other_patients(tmp_path):
    with open_embedded(tmp_path, *build_linked_patients()) as deployment:
        assert [task.patient for task in read_tasks(deployment)] == ["p", "zelda"]
    with pytest.raises(UserError, match="--yes"):
        run_command(tmp_path, "erase", "zelda-old")
    assert "Backups" in run_command(tmp_path, "erase", "zelda-old", "--yes")
    assert [path.name for path in tmp_path.glob("*.sqlite*") if b"zelda" in path.read_bytes().lower()] == []
    with pytest.raises(UserError, match="Neither"):
        run_command(tmp_path, "erase", "zelda", "--yes")

    run_command(tmp_path, "rebuild")
    with open_embedded(tmp_path) as deployment:
        assert [task.patient for task in read_tasks(deployment)] == ["p"]
        assert (
            read_feature_rows(deployment)["p"]["sodium_count"],
            read_feature_rows(deployment)["p"]["sodium_last"],
        ) == (1, 125)


def run_serve_without_blocking(monkeypatch, data_directory, *options):
    monkeypatch.setattr(EmbeddedDeployment, "serve", lambda _: None)
    run_command(data_directory, "serve", *options)


def test_erase_consumes_pending_events_with_the_servers_site_file(tmp_path, monkeypatch):
    site, data_directory = (
        write_site_file(tmp_path, '[codes.labs]\n"http://lab.example|NA" = "sodium"'),
        tmp_path / "data",
    )
    local = fhir_builders.build_observation(
        "r", 125, "03-14 08:00", code=fhir_builders.build_concept("http://lab.example", "NA")
    )
    with open_embedded(
        data_directory, *build_high_risk_discharge("zelda"), *build_high_risk_discharge(), site=site
    ) as deployment:
        deployment.publish([Message(None, json.dumps(local).encode())])
    monkeypatch.chdir(tmp_path)
    run_serve_without_blocking(monkeypatch, data_directory, "--site", "site.toml")
    monkeypatch.chdir(data_directory)
    run_command(data_directory, "erase", "zelda", "--yes")
    with open_embedded(data_directory, site=site) as deployment:
        assert read_feature_rows(deployment)["p"]["sodium_count"] == 1


def test_a_backup_holds_the_models_that_the_server_was_given(tmp_path, monkeypatch):
    data_directory, models = tmp_path / "data", tmp_path / "elsewhere"
    with open_embedded(data_directory, *build_high_risk_discharge()):
        models.mkdir()
    (models / "notes").write_text("kept")
    write_site_file(tmp_path, "")
    run_serve_without_blocking(
        monkeypatch, data_directory, "--models", models, "--site", tmp_path / "site.toml"
    )
    (tmp_path / "site.toml").write_text("[half edited")
    run_command(data_directory, "backup", tmp_path / "copy")
    assert (tmp_path / "copy/models/notes").read_text() == "kept"

    models.rename(tmp_path / "moved")
    write_site_file(tmp_path, "")
    for command in (["backup", tmp_path / "second"], ["erase", "p", "--yes"]):
        with pytest.raises(UserError, match="no model directory"):
            run_command(data_directory, *command)


@pytest.mark.parametrize("name", [STORE_FILE, DATABASE_FILE])
def test_a_lost_file_is_not_backed_up_as_an_empty_one(tmp_path, name):
    with open_embedded(tmp_path / "data", *build_high_risk_discharge()):
        pass
    (tmp_path / "data" / name).unlink()
    with pytest.raises(UserError, match=f"{name} is missing"):
        run_command(tmp_path / "data", "backup", tmp_path / "copy")
    assert not (tmp_path / "copy").exists()


def test_charts_are_not_rebuilt_from_a_topic_that_has_lost_their_events(tmp_path):
    with open_embedded(tmp_path, *build_high_risk_discharge()):
        pass
    (tmp_path / BUS_FILE).write_bytes(b"")
    with pytest.raises(UserError, match="no longer holds"):
        run_command(tmp_path, "rebuild")
    with DataDirectory(load_settings(data=tmp_path), Site()) as deployment:
        assert deployment.store.get_offsets() == {0: 3}
    run_command(tmp_path, "rebuild", "--accept-loss")


def test_history_that_came_from_an_export_is_not_lost_to_the_next_rebuild(tmp_path):
    with open_embedded(tmp_path):
        pass
    run_command(tmp_path, "rebuild", fhir_builders.write_feed(tmp_path, *build_high_risk_discharge()))
    with pytest.raises(UserError, match="never held"):
        run_command(tmp_path, "rebuild")
    run_command(tmp_path, "rebuild", "--accept-loss")
    run_command(tmp_path, "rebuild")


@pytest.mark.stack
def test_a_status_command_does_not_migrate_a_clusters_database(kafka_settings, postgres_url):
    settings = kafka_settings | {"database_url": postgres_url}
    env = {f"AFTERWARD_{name.upper()}": str(value) for name, value in settings.items()}
    with pytest.raises(UserError, match="afterward migrate"):
        simulated_feed.run_cli("writeback", "status", env=env)
    simulated_feed.run_cli("migrate", env=env)
    assert "Waiting: 0" in simulated_feed.run_cli("writeback", "status", env=env)


def test_after_an_erasure_another_patients_result_can_still_be_deleted(store):
    def append_resources(*resources):
        records = [
            Record(index, 1 + store.get_offsets().get(0, 0), None, json.dumps(resource).encode(), None)
            for index, resource in enumerate(resources)
        ]
        offset = store.get_offsets().get(0, 0)
        store.append(parse_records(FhirParser(Site()), records)[0], OffsetRange(0, offset, offset + 1), NOW)

    for resource in build_linked_patients():
        append_resources(resource)
    plan_erasure(store, Site(), NOW, "zelda").apply(store, NOW)
    assert [key for page in store.iter_key_pages() for key in page] == ["Patient/p"]
    append_resources(fhir_builders.build_deletion("Observation/to-him"))
    assert set(load_linked_facts(store, ["Patient/p"])[0].keys) == {"Patient/p", "Observation/to-him"}


def test_a_directory_without_data_files_is_rejected(tmp_path):
    with pytest.raises(UserError, match="not a data directory"):
        run_command(tmp_path, "rejected", "list")
    assert not list(tmp_path.iterdir())
