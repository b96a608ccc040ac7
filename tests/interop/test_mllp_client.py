"""HAPI HL7v2, as an independent MLLP client of a cluster."""

import subprocess
from itertools import islice

import pytest

from afterward.bus.base import FHIR_EVENTS, FHIR_REJECTED
from afterward.timestamps import to_iso
from tests.support.final_state import read_replay_state
from tests.support.hapi import SOURCE_DIRECTORY, build_java_command
from tests.support.processes import Installation
from tests.support.servers import find_free_port
from tests.support.simulated_feed import NOW, run_cli

pytestmark = pytest.mark.peers


def get_control_id(message):
    return message.split(b"|")[9].decode()


def test_no_acknowledged_message_is_lost_when_the_gateway_is_killed(
    tmp_path, kafka_settings, redis_url, postgres_url
):
    export, port = tmp_path / "export", find_free_port()
    run_cli("simulate", "--patients", 60, "--seed", 8, "--days", 60, "--format", "hl7v2", "--out", export)
    messages = (export / "messages.hl7").read_bytes().rstrip().split(b"\n")
    control_ids = list(map(get_control_id, messages))
    assert len(set(control_ids)) == len(messages)
    command = build_java_command("MllpClient", SOURCE_DIRECTORY.with_name("hl7v2_client"))
    servers = kafka_settings | {"redis_url": redis_url, "database_url": postgres_url}

    def read_stored_control_ids():
        bus = cluster.deployment.bus
        batches = bus.scan(FHIR_EVENTS, {}, bus.get_end_offsets(FHIR_EVENTS))
        return {get_control_id(record.value) for batch in batches for record in batch.records}

    with Installation(tmp_path, **servers, mllp_port=port) as cluster:
        gateway, *_ = map(cluster.start, ("gateway", "features", "scoring", "alerting"))
        assert gateway.mllp_port == port
        with subprocess.Popen(
            [*command, str(port), export / "messages.hl7"], stdout=subprocess.PIPE, text=True
        ) as client:
            try:
                lines = map(str.strip, client.stdout)
                acks = list(islice(filter("retry".__ne__, lines), len(messages) // 3))
                gateway.kill()
                acks += iter(lines.__next__, "retry")
                assert len(messages) // 3 <= len(acks) < len(messages)
                assert set(control_ids[: len(acks)]) <= read_stored_control_ids()
                cluster.start("gateway")
                acks += filter("retry".__ne__, lines)
            finally:
                client.kill()

        assert acks == [f"AA {control_id}" for control_id in control_ids]
        assert read_stored_control_ids() == set(control_ids)
        assert not any(cluster.deployment.bus.get_end_offsets(FHIR_REJECTED).values())
        run_cli("replay", export, "--out", tmp_path / "replay", "--until", to_iso(NOW))
        expected = read_replay_state(tmp_path / "replay", NOW)
        assert expected["Task"]
        assert cluster.wait_until_idle() == expected
        cluster.stop("gateway")
        pids = [message.partition(b"\rPID|")[2].decode().split("|") for message in messages]
        cluster.assert_logs_exclude({pid[index].split("^")[0] for pid in pids for index in (2, 4)})
