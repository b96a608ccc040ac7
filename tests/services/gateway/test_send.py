import gzip
import json
import os
from contextlib import closing

import pytest
from typer.testing import CliRunner

from afterward.bus.base import BACKFILL_HEADER, FHIR_EVENTS, FHIR_REJECTED
from afterward.bus.kafka import KafkaBus
from afterward.bus.kafka_topics import create_topics
from afterward.errors import TransientError, UserError
from afterward.settings import ENVIRONMENT_PREFIX, TOKEN_FILE, URL_FILE, load_settings
from afterward.site_config.retention import RetentionSettings
from afterward_cli.commands.send import app
from tests.support.gateway_builders import build_bundle, build_patient, build_sodium, to_ndjson
from tests.support.gateway_harness import TOKEN

OBSERVATION_COUNT = 6000


def run_send(*arguments, **settings):
    environment = {name: None for name in os.environ if name.startswith(ENVIRONMENT_PREFIX)}
    environment |= {f"{ENVIRONMENT_PREFIX}{name.upper()}": str(value) for name, value in settings.items()}
    return CliRunner().invoke(app, list(map(str, arguments)), env=environment, catch_exceptions=False)


@pytest.fixture
def export(tmp_path):
    directory = tmp_path / "Übergabe [bold]"
    directory.mkdir()
    labs = to_ndjson(*(build_sodium(f"o{number}") for number in range(OBSERVATION_COUNT))) + b"\n\nnot JSON\n"
    (directory / "labs.ndjson.gz").write_bytes(gzip.compress(labs))
    people = build_bundle("transaction", build_patient(), {"resourceType": "Claim"}, {"resource": []})
    (directory / "people.json").write_text(json.dumps(people, indent=2), encoding="utf-8-sig")
    return directory


def test_files_reach_the_embedded_server_and_the_summary_locates_each_error(gateway, export, tmp_path):
    (tmp_path / URL_FILE).write_text(gateway.url)
    (tmp_path / TOKEN_FILE).write_text(TOKEN)
    output = run_send(export, "--history", "--data", tmp_path).stdout
    assert f"Sent {OBSERVATION_COUNT + 1:,} resources as history" in output
    assert "Skipped 1 " in output
    locations = [f"{export}/labs.ndjson.gz, line {OBSERVATION_COUNT + 3}", f"{export}/people.json, entry 3"]
    assert [dead_letter.location for dead_letter in gateway.read_dead_letters()] == locations
    assert all(location in output for location in locations)
    assert gateway.read_keys(is_backfill=True) == [
        *(f"Observation/o{number}" for number in range(OBSERVATION_COUNT)),
        "Patient/p1",
    ]


def test_a_transient_error_is_retried_or_reported_with_its_location(gateway, export, monkeypatch):
    monkeypatch.setattr("afterward_gateway.routes.RETRY_AFTER_SECONDS", 0)
    people, gateway.transient_error_count = export / "people.json", 2
    with pytest.raises(TransientError, match=r"503\. Gave up at .*people\.json"):
        run_send(people, "--patience", 0, url=gateway.url, token=TOKEN)
    assert "Retrying in" in run_send(people, url=gateway.url, token=TOKEN).stderr
    assert gateway.read_keys(is_backfill=False) == ["Patient/p1"]


def test_invalid_settings_and_input_fail_with_their_cause(gateway, server, export, tmp_path):
    (tmp_path / "other.json").write_text('{"name": "no FHIR"}')
    for expected_message, path, settings in [
        (
            "rejected the token",
            export / "people.json",
            {"url": gateway.url, "token": "another-token-entirely"},
        ),
        ("not an Afterward gateway", export / "people.json", {"url": server.url, "token": TOKEN}),
        ("must begin with http", export, {"url": "localhost:80", "token": TOKEN}),
        ("No server is running", export, {"data": tmp_path}),
        ("no FHIR resource", tmp_path / "other.json", {"url": gateway.url, "token": TOKEN}),
    ]:
        with pytest.raises(UserError, match=expected_message):
            run_send(path, **settings)


@pytest.mark.stack
def test_with_kafka_configured_files_go_straight_to_its_topic(kafka_settings, export):
    settings = load_settings(**kafka_settings)
    create_topics(settings, RetentionSettings())
    assert (
        f"Sent {OBSERVATION_COUNT + 1:,} resources as history to Kafka"
        in run_send(export, "--history", **kafka_settings).stdout
    )
    with closing(KafkaBus(settings)) as bus:
        events, rejected = (
            [
                record
                for batch in bus.scan(topic, bus.get_start_offsets(topic), bus.get_end_offsets(topic))
                for record in batch.records
            ]
            for topic in (FHIR_EVENTS, FHIR_REJECTED)
        )
    assert (len(events), len({record.key for record in events}), len(rejected)) == (
        OBSERVATION_COUNT + 1,
        OBSERVATION_COUNT + 1,
        2,
    )
    assert all(record.get_header(BACKFILL_HEADER) for record in events)
