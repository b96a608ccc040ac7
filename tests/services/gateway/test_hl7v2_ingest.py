import gzip
from contextlib import closing

import pytest
from typer.testing import CliRunner

from afterward.bus.base import BACKFILL_HEADER, FHIR_EVENTS, MAX_MESSAGE_BYTES
from afterward.bus.dead_letter_message import DeadLetterMessage
from afterward.bus.kafka import KafkaBus
from afterward.bus.kafka_topics import create_topics
from afterward.settings import ENVIRONMENT_PREFIX, Settings, load_settings
from afterward.site_config.retention import RetentionSettings
from afterward_cli.commands.send import app
from tests.support.gateway_harness import TOKEN
from tests.support.mllp_client import build_admission, build_invalid_admission, parse_segments, to_frame

MESSAGES = [
    build_admission(1),
    build_invalid_admission(2),
    build_admission(3, event="MDM^T02"),
    build_admission(4, extra="\rNTE|1||Hôpital").decode().encode("latin-1"),
]
BATCH = b"\r".join([b"FHS|^~\\&", b"BHS|^~\\&", *MESSAGES, b"BTS|4", b"stray text", b"FTS|1"])


def send_history(path, **settings):
    environment = {ENVIRONMENT_PREFIX + name.upper(): None for name in Settings.model_fields}
    environment |= {ENVIRONMENT_PREFIX + name.upper(): str(value) for name, value in settings.items()}
    return CliRunner().invoke(app, [str(path), "--history"], env=environment, catch_exceptions=False).stdout


@pytest.mark.parametrize(
    ("media_type", "encode"),
    [("x-application/hl7-v2+er7", bytes), ("text/hl7v2", to_frame), ("application/hl7-v2", gzip.compress)],
)
def test_a_posted_message_is_stored_and_acknowledged(gateway, media_type, encode):
    response = gateway.http.post("/ingest", content=encode(MESSAGES[0]), headers={"Content-Type": media_type})
    assert (response.status_code, parse_segments(response.content)["MSA"]) == (200, [b"MSA", b"AA", b"c1"])
    assert [record.value for record in gateway.read_records()] == MESSAGES[:1]


def test_a_posted_batch_reports_each_outcome(gateway):
    response = gateway.http.post("/ingest", content=BATCH, headers={"Content-Type": "application/hl7-v2"})
    assert (response.status_code, parse_segments(response.content)["MSA"][1]) == (200, b"AE")
    counts = [response.headers[f"Afterward-{name}"] for name in ("Accepted", "Rejected", "Passed-Over")]
    assert counts == ["2", "2", "1"]
    outcome = gateway.http.post("/ingest", content=BATCH).json()
    assert "PID-3" in outcome["issue"][1]["diagnostics"]
    assert outcome["issue"][1]["location"] == ["POST /ingest, line 6"]


def test_a_post_gets_no_ack_without_the_token_or_during_an_outage(gateway):
    gateway.transient_error_count = 1
    assert gateway.http.post("/ingest", content=BATCH, headers={"Authorization": ""}).status_code == 401
    assert gateway.http.post("/ingest", content=BATCH).status_code == 503
    assert gateway.read_records() == []


@pytest.mark.parametrize("line_end", [b"\r", b"\n", b"\r\n"])
def test_send_uploads_a_file_and_locates_each_error(gateway, tmp_path, line_end):
    path = tmp_path / "feed.hl7.gz"
    path.write_bytes(gzip.compress(BATCH.replace(b"\r", line_end)))
    output = send_history(path, url=gateway.url, token=TOKEN)
    assert "Sent 2 messages as history" in output
    assert "Skipped 1 " in output
    records = gateway.read_records()
    assert [record.value.replace(line_end, b"\r") for record in records] == [MESSAGES[0], MESSAGES[3]]
    assert all(record.get_header(BACKFILL_HEADER) for record in records)
    locations = [dead_letter.location for dead_letter in gateway.read_dead_letters()]
    assert locations == [f"{path}, line 6", f"{path}, line 17"]


def test_a_truncated_dead_letter_cannot_be_resent_as_a_shorter_message():
    record = build_admission(extra="\rOBX|1|NM|2951-2||").ljust(MAX_MESSAGE_BYTES + 1, b"1")
    assert DeadLetterMessage("", "", record).to_original_message().value == record.split(b"\r")[0]


@pytest.mark.stack
def test_send_publishes_a_file_to_one_kafka_partition_in_order(kafka_settings, tmp_path):
    settings = load_settings(**kafka_settings)
    create_topics(settings, RetentionSettings())
    (tmp_path / "feed.hl7").write_bytes(BATCH)
    assert "Sent 4 messages as history to Kafka" in send_history(tmp_path / "feed.hl7", **kafka_settings)
    with closing(KafkaBus(settings)) as bus:
        batches = list(bus.scan(FHIR_EVENTS, {}, bus.get_end_offsets(FHIR_EVENTS)))
    assert len({batch.partition for batch in batches}) == 1
    assert [record.value for batch in batches for record in batch.records] == MESSAGES
