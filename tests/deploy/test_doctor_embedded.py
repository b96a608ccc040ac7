"""Checks `afterward doctor` on an embedded data directory."""

import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from afterward.errors import UserError
from afterward.models.registry import ModelRegistry
from afterward.settings import load_settings
from afterward.site_config.schema import Site
from afterward_cli.wiring.embedded import DATABASE_FILE, STORE_FILE, EmbeddedDeployment
from tests.support.diagnostics_runner import get_single_error, run_doctor
from tests.support.servers import find_free_port
from tests.support.simulated_feed import run_cli, simulate_documents, to_messages

SAMPLE_MODELS = Path(__file__).parents[1] / "compatibility/samples/0.1/models"


@pytest.fixture(scope="module")
def used_directory(tmp_path_factory):
    data_directory = tmp_path_factory.mktemp("used") / "data"
    with EmbeddedDeployment(load_settings(data=data_directory), Site()) as deployment:
        deployment.publish(to_messages(simulate_documents(5, seed=1)))
        deployment.drain()
    return data_directory


@pytest.fixture
def data_directory(used_directory, tmp_path):
    return shutil.copytree(used_directory, tmp_path / "data")


def execute_sql(path, statement):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(statement)


def test_a_valid_directory_has_no_error_and_lists_disabled_programs(data_directory):
    errors, warnings = run_doctor("--data", data_directory)
    assert not errors
    assert "heart-failure" in warnings
    assert "Other users" not in warnings
    data_directory.chmod(0o755)
    assert "chmod 700" in run_doctor("--data", data_directory)[1]


def test_a_missing_directory_is_rejected_and_not_created(tmp_path):
    with pytest.raises(UserError, match="not a data directory"):
        run_doctor("--data", tmp_path / "typo")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("intact_bytes", [0, 8192])
def test_a_corrupt_state_store_suggests_a_rebuild(data_directory, intact_bytes):
    content = (data_directory / STORE_FILE).read_bytes()
    (data_directory / STORE_FILE).write_bytes(content[:intact_bytes].ljust(len(content), b"x"))
    assert "afterward rebuild" in get_single_error("--data", data_directory)


def test_a_lost_database_is_not_replaced_by_an_empty_one(data_directory):
    (data_directory / DATABASE_FILE).unlink()
    assert "Restore a backup" in get_single_error("--data", data_directory)
    assert not (data_directory / DATABASE_FILE).exists()


def test_migrate_creates_a_missing_schema(data_directory):
    (data_directory / DATABASE_FILE).write_bytes(b"")
    assert "afterward migrate" in get_single_error("--data", data_directory)
    run_cli("migrate", "--data", data_directory)
    assert not run_doctor("--data", data_directory)[0]


@pytest.mark.parametrize(
    ("name", "statement", "expected_message"),
    [
        (DATABASE_FILE, "UPDATE alembic_version SET version_num = 'later'", "newer Afterward"),
        (STORE_FILE, "UPDATE state SET format = 99", "newer Afterward"),
        (STORE_FILE, "UPDATE state SET rebuilding = 1", "run it again"),
        (STORE_FILE, f"UPDATE state SET revision = {int((time.time() + 86400) * 1e6)}", "set back"),
    ],
    ids=["newer schema", "newer facts", "rebuild interrupted", "clock set back"],
)
def test_an_unusable_store_is_an_error(data_directory, name, statement, expected_message):
    execute_sql(data_directory / name, statement)
    assert expected_message in get_single_error("--data", data_directory)


def test_a_paused_pathway_is_a_warning(data_directory, tmp_path):
    (tmp_path / "site.toml").write_text("pathways.conversation.paused = true")
    assert "paused" not in run_doctor("--data", data_directory)[1]
    assert (
        "conversation pathway is paused"
        in run_doctor("--data", data_directory, "--site", tmp_path / "site.toml")[1]
    )


def test_a_pinned_clock_is_an_error(data_directory):
    assert "Unset AFTERWARD_NOW" in get_single_error("--data", data_directory, now="2025-06-01T00:00:00Z")


def test_a_missing_or_corrupt_model_is_an_error(data_directory, tmp_path):
    models = tmp_path / "models"
    assert "no model directory" in get_single_error("--data", data_directory, "--models", models)
    shutil.copytree(SAMPLE_MODELS, models)
    (program,) = (path.name for path in models.iterdir())
    ModelRegistry(models).append_promotion(program, "v1")
    errors, warnings = run_doctor("--data", data_directory, "--models", models)
    assert not errors
    assert warnings.count(program) == 1
    assert f"{program} is served by v1. This model needs revalidation" in warnings
    next(path for path in models.glob("*/v1/predictor/**/*") if path.is_file()).write_bytes(b"cut")
    assert "Restore the version" in get_single_error("--data", data_directory, "--models", models)


def test_each_unreachable_hospital_server_is_an_error(data_directory, tmp_path):
    unreachable_url = f"http://127.0.0.1:{find_free_port()}"
    (tmp_path / "site.toml").write_text(f"""
        sources = [{{ url = "{unreachable_url}/source" }}]
        writeback.url = "{unreachable_url}/results"
        [access]
        public_url = "{unreachable_url}"
        oidc = {{ issuer = "{unreachable_url}", client_id = "afterward" }}
        roles.nurse = {{ pathways = ["transition"], groups = ["nurses"] }}
    """)
    errors, _ = run_doctor("--data", data_directory, "--site", tmp_path / "site.toml")
    assert [error.split()[1] for error in errors] == ["source", "write-back", "sign-in"]
    assert all("To fix: Check that it runs" in error for error in errors)
