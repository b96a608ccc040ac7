"""Tests `afterward serve`: the embedded server, and invalid settings."""

import json
import socket

import pytest

from afterward.errors import UserError
from tests.support import simulated_feed
from tests.support.embedded_harness import open_embedded
from tests.support.processes import Installation


def test_the_embedded_server_requires_its_token_ingests_a_feed_and_stops_cleanly(tmp_path):
    feed, data = simulated_feed.simulate_documents(20, seed=3), tmp_path / "data"
    with Installation(tmp_path, data=data) as installation:
        del installation.settings["token"]
        server = installation.start()
        assert server.request("GET", "/healthz").status_code == 200
        for path in (
            "/",
            "/fhir/Task",
            "/fhir/Flag",
            "/fhir/RiskAssessment",
            "/ingest/metadata",
            "/?token=x",
        ):
            assert server.request("GET", path).status_code == 401, path
        assert [
            path.name for path in (data, *data.glob("*.sqlite"), data / "token") if path.stat().st_mode & 0o77
        ] == []

        (tmp_path / "feed.ndjson").write_bytes(b"\n".join(feed))
        simulated_feed.run_cli("send", tmp_path / "feed.ndjson", env={"AFTERWARD_DATA": str(data)})
        expected = simulated_feed.replay_documents(feed, tmp_path / "replay")
        assert installation.wait_until_idle() == expected
        bearer = {"Authorization": f"Bearer {(data / 'token').read_text()}"}
        bundle = json.loads(server.request("GET", "/fhir/Task?status=requested", headers=bearer).text)
        assert len(bundle["entry"]) == len(expected["Task"])
        assert server.get_metric("afterward_event_to_task_seconds_count") > 0
        metrics_text = server.request("GET", "/metrics").text
        assert 'afterward_program_off{program="heart-failure"} 1' in metrics_text
        assert 'afterward_program_off{program="general-discharge"} 0' in metrics_text

        installation.stop(None)
        assert not (data / "url").exists()
        installation.assert_logs_exclude(
            simulated_feed.collect_identifiers(feed) | {(data / "token").read_text()}
        )


def test_a_port_in_use_is_reported(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(UserError, match="another --port"):
        simulated_feed.run_cli("serve", "--data", tmp_path, "--port", listener.getsockname()[1])


def test_a_data_directory_has_one_server(tmp_path):
    with open_embedded(tmp_path), pytest.raises(UserError, match="A server is running"):
        simulated_feed.run_cli("serve", "--data", tmp_path)


@pytest.mark.parametrize(
    ("arguments", "environment", "message"),
    [
        (["features"], {}, "Set AFTERWARD_KAFKA_SERVERS"),
        (["alerting"], {"AFTERWARD_KAFKA_SERVERS": "unused"}, "Set AFTERWARD_DATABASE_URL"),
        ([], {"AFTERWARD_KAFKA_SERVERS": "unused"}, "name a service"),
        ([], {"AFTERWARD_TOKEN": "short"}, "AFTERWARD_TOKEN"),
        (["--models", "no-such-directory"], {}, "no model directory"),
    ],
)
def test_unusable_settings_are_named(arguments, environment, message):
    with pytest.raises(UserError, match=message):
        simulated_feed.run_cli("serve", *arguments, env=environment)
