import ssl
import threading
from contextlib import ExitStack, closing, contextmanager, suppress
from random import Random

import hl7
import pytest
from prometheus_client import REGISTRY
from structlog.testing import capture_logs

from afterward.errors import UserError
from afterward.retry import Backoff
from afterward.settings import load_settings
from afterward_gateway.acknowledgments import MessageHeader, build_ack, select_ack_codes
from afterward_gateway.mllp.access import AccessPolicy
from afterward_gateway.mllp.handler import MAX_NEGATIVE_ACKS
from afterward_gateway.mllp.listener import MllpListener
from tests.support.certificates import make_certificates
from tests.support.mllp_client import (
    MllpClient,
    build_admission,
    build_invalid_admission,
    parse_segments,
    to_frame,
)
from tests.support.servers import wait_until


@contextmanager
def run_listener(gateway, **settings):
    """Yield the loopback port of a listener that publishes to `gateway`."""
    listener = MllpListener(load_settings(mllp_port=0, **settings), gateway.site, gateway, "127.0.0.1")
    stop = threading.Event()
    thread = threading.Thread(target=listener.serve, args=[stop])
    with closing(listener):
        thread.start()
        try:
            yield listener.port
        finally:
            stop.set()
            thread.join()


@pytest.fixture
def client(idle_gateway):
    with run_listener(idle_gateway) as port, MllpClient(port) as client:
        yield client


def read_values(gateway):
    return [record.value for record in gateway.read_records()]


def get_count(metric, **labels):
    return REGISTRY.get_sample_value(f"afterward_{metric}_total", labels) or 0


def test_a_message_is_durable_when_its_ack_arrives(client, idle_gateway):
    client.socket.sendall(to_frame(build_admission()))
    ack = hl7.parse(client.read_ack().decode())
    assert read_values(idle_gateway) == [build_admission()]
    header = [str(ack.segment("MSH")[number]) for number in (3, 4, 5, 6, 9, 11, 12)]
    assert header == ["AFTERWARD", "CARE", "ADT", "GENERAL", "ACK^A01^ACK", "P", "2.5.1"]
    assert str(ack.segment("MSA")) == "MSA|AA|c1"


@pytest.mark.parametrize(
    ("acks", "on_success", "on_error"),
    [
        ("|", "AA", "AE"),
        ("AL|NE", "CA", "CE"),
        ("AL|", "CA", "CE"),
        ("AL|AL", "CA AA", "CE"),
        ("NE|AL", "AA", "AE"),
        ("|AL", "AA", "AE"),
        ("|NE", "CA", "CE"),
        ("NE|NE", "", ""),
        ("ER|SU", "AA", "CE"),
        ("SU|ER", "CA", "AE"),
        ("USA|ASCII", "AA", "AE"),
    ],
)
def test_ack_codes_follow_msh_15_and_16(acks, on_success, on_error):
    header = MessageHeader.parse(build_admission(acks=acks))
    assert select_ack_codes(header, is_success=True) == on_success.encode().split()
    assert select_ack_codes(header, is_success=False) == on_error.encode().split()


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("requested", [("CA", "c1"), ("AA", "c1")]), ("original", [("AA", "c1"), ("AA", "c2")])],
)
def test_the_ack_mode_is_configurable_and_an_ack_gets_none(idle_gateway, mode, expected):
    messages = [build_admission(1, acks="AL|AL"), build_admission(2, acks="NE|NE")]
    with run_listener(idle_gateway, mllp_ack_mode=mode) as port, MllpClient(port) as client:
        client.socket.sendall(b"".join(map(to_frame, [*messages, build_admission(3, event="ACK")])))
        assert client.read_remaining_results() == expected
    assert read_values(idle_gateway) == messages


def test_an_ack_uses_the_delimiters_character_set_and_version_of_its_message():
    header = MessageHeader.parse(b"MSH!@*%$#!A!H\xf4pital!B!C!2025!!ADT@A08!id|1!P!2.3!!!!!!8859/1\rPID")
    segments = parse_segments(build_ack(header, b"AE", "PID-3 lacks @ or !\r"))
    assert [segments["MSH"][number - 1] for number in (2, 6, 9, 18)] == [
        b"@*%$#", b"H\xf4pital", b"ACK@A08", b"8859/1",
    ]  # fmt: skip
    assert segments["MSA"] == [b"MSA", b"AE", b"id|1", b"PID-3 lacks %S% or %F% "]
    assert segments["ERR"] == [b"ERR", b"PID@@3@207"]


def test_unused_events_are_acknowledged_and_counted_but_not_stored(client, idle_gateway):
    skipped_count = get_count("hl7v2_messages", outcome="skipped")
    assert client.send_message(build_admission(1, event="MDM^T02")) == ("AA", "c1")
    assert client.send_message(build_admission(2, event="ADT^A20")) == ("AA", "c2")
    assert get_count("hl7v2_messages", outcome="skipped") == skipped_count + 2
    assert read_values(idle_gateway) == idle_gateway.read_dead_letters() == []


def test_an_invalid_message_is_dead_lettered_and_cannot_stall_a_sender_that_retries(client, idle_gateway):
    message = build_invalid_admission()
    client.socket.sendall(to_frame(message))
    segments = parse_segments(client.read_ack())
    (dead_letter,) = idle_gateway.read_dead_letters()
    assert (dead_letter.location, dead_letter.record) == ("MLLP from 127.0.0.1, MSH-10 c1", message)
    assert "PID-3" in dead_letter.reason
    assert (segments["MSA"][1], segments["ERR"][2]) == (b"AE", b"PID^^3")
    codes = [client.send_message(message)[0] for _ in range(MAX_NEGATIVE_ACKS)]
    assert codes == ["AE"] * (MAX_NEGATIVE_ACKS - 1) + ["AA"]
    assert client.send_message(b"not HL7") == ("AE", "")
    assert client.send_message(build_admission(2)) == ("AA", "c2")
    assert read_values(idle_gateway) == [build_admission(2)]


def test_an_outage_delays_the_ack_and_logs_no_patient_data(client, idle_gateway, monkeypatch):
    monkeypatch.setattr("afterward_gateway.mllp.listener._BACKOFF", Backoff(0.001, 0.001))
    idle_gateway.transient_error_count = 3
    with capture_logs() as events:
        assert client.send_message(build_admission()) == ("AA", "c1")
    assert (idle_gateway.transient_error_count, read_values(idle_gateway)) == (0, [build_admission()])
    assert [event.get("cause") for event in events if event["log_level"] != "info"] == ["the disk is full"]


def test_in_an_outage_only_a_sender_that_expects_an_ack_is_left_to_resend(idle_gateway, monkeypatch):
    monkeypatch.setattr("afterward_gateway.mllp.listener._BACKOFF", Backoff(0.001, 0.001))
    with run_listener(idle_gateway) as port:
        for acks, error_count in (("|", 10**9), ("NE|NE", 20)):
            idle_gateway.transient_error_count = error_count
            with MllpClient(port) as client:
                client.socket.sendall(to_frame(build_admission(acks=acks)))
                assert client.read_remaining_results() == []
    assert read_values(idle_gateway) == [build_admission(acks="NE|NE")]


@pytest.mark.parametrize("excess_bytes", [1, 700_000])
def test_an_oversized_frame_is_rejected_by_its_control_id(idle_gateway, excess_bytes):
    largest = build_admission(2, extra="\rNTE|1||").ljust(2048, b"x")
    with run_listener(idle_gateway, mllp_max_frame_bytes=2048) as port, MllpClient(port) as client:
        assert client.send_message(largest + b"x" * excess_bytes) == ("AE", "c2")
        assert client.send_message(largest) == ("AA", "c2")
    (dead_letter,) = idle_gateway.read_dead_letters()
    assert "AFTERWARD_MLLP_MAX_FRAME_BYTES" in dead_letter.reason
    assert dead_letter.record == largest.split(b"\r")[0]  # Resending a longer prefix would store part of it.


def test_an_unterminated_frame_is_never_stored(client, idle_gateway):
    first, second, third = map(build_admission, (1, 2, 3))
    incomplete_count = get_count("mllp_errors", reason="incomplete")
    client.socket.sendall(b"\x0b" + first[:-9] + to_frame(second) + b"\x1c\r\x0b" + third)
    assert client.read_remaining_results() == [("AA", "c2")]
    assert read_values(idle_gateway) == [second]
    assert get_count("mllp_errors", reason="incomplete") == incomplete_count + 2


def test_a_batch_in_one_frame_gets_one_ack(client, idle_gateway):
    messages = [build_admission(1), build_admission(2)]
    assert client.send_message(b"\r".join([b"BHS|^~\\&", *messages, b"BTS|2"])) == ("AA", "c1")
    assert (client.read_remaining_results(), read_values(idle_gateway)) == ([], messages)


def test_an_idle_connection_is_closed(idle_gateway):
    with run_listener(idle_gateway, mllp_idle_seconds=0.01) as port, MllpClient(port) as client:
        assert client.read_ack() is None


def test_at_the_connection_limit_a_silent_connection_is_evicted_before_a_sender(idle_gateway):
    with run_listener(idle_gateway, mllp_max_connections=2) as port, ExitStack() as clients:
        first = clients.enter_context(MllpClient(port))
        assert first.send_message(build_admission(1)) == ("AA", "c1")
        silent, second = (clients.enter_context(MllpClient(port)) for _ in range(2))
        assert silent.read_ack() is None
        assert second.send_message(build_admission(2)) == ("AA", "c2")
        third = clients.enter_context(MllpClient(port))
        assert (first.read_ack(), third.send_message(build_admission(3))) == (None, ("AA", "c3"))


@pytest.mark.parametrize("allow", [None, "0.0.0.0/0", ","])
@pytest.mark.parametrize("host", ["0.0.0.0", "::", "gateway.invalid"])
def test_beyond_loopback_authentication_is_required(host, allow):
    with pytest.raises(UserError, match="AFTERWARD_MLLP_ALLOW"):
        AccessPolicy(load_settings(mllp_allow=allow)).require_authentication(host)
    AccessPolicy(load_settings(mllp_allow="10.0.0.0/8")).require_authentication(host)


def test_the_allow_list_is_enforced(idle_gateway):
    with run_listener(idle_gateway, mllp_allow="10.1.2.3") as port, MllpClient(port) as client:
        assert client.read_ack() is None
    with run_listener(idle_gateway, mllp_allow="10.1.2.3, 127.0.0.0/8") as port, MllpClient(port) as client:
        assert client.send_message(build_admission()) == ("AA", "c1")
    with pytest.raises(UserError, match="AFTERWARD_MLLP_ALLOW"):
        load_settings(mllp_allow="engine.invalid")


def test_mutual_tls_accepts_only_a_certificate_from_the_authority(idle_gateway, tmp_path):
    authority, certificate = make_certificates(tmp_path)
    with pytest.raises(UserError, match="AFTERWARD_MLLP_CA_FILE"):
        AccessPolicy(load_settings(mllp_cert_file=certificate, mllp_ca_file=tmp_path / "missing"))
    with pytest.raises(UserError, match="AFTERWARD_MLLP_CERT_FILE"):
        AccessPolicy(load_settings(mllp_ca_file=authority))
    with pytest.raises(UserError, match="mutual TLS"):
        AccessPolicy(load_settings(mllp_cert_file=certificate)).require_authentication("0.0.0.0")
    context, failure_count = (
        ssl.create_default_context(cafile=authority),
        get_count("mllp_errors", reason="tls"),
    )
    with run_listener(idle_gateway, mllp_cert_file=certificate, mllp_ca_file=authority) as port:
        for anonymous_context in (context, None):
            with suppress(OSError), MllpClient(port, anonymous_context) as client:
                assert client.send_message(build_admission(1)) is None
        wait_until(lambda: get_count("mllp_errors", reason="tls") == failure_count + 2, "two TLS errors")
        context.load_cert_chain(certificate)
        with MllpClient(port, context) as client:
            assert client.send_message(build_admission(2)) == ("AA", "c2")
    assert read_values(idle_gateway) == [build_admission(2)]


@pytest.mark.parametrize("seed", range(3))
def test_any_segmentation_of_the_stream_gives_the_same_messages_in_order(client, idle_gateway, seed):
    random = Random(seed)
    notes = (
        "\rNTE|1||" + "".join(random.choices("é\x0b\x1cab", k=random.randrange(400))) + "." for _ in range(20)
    )
    messages = [build_admission(number, extra=note) for number, note in enumerate(notes)]
    stream = b"".join(to_frame(message) + random.choice([b"", b"\n", b"\r\n", b"\0"]) for message in messages)
    while stream:
        size = random.choice([1, 2, 7, 100, 3000])
        client.socket.sendall(stream[:size])
        stream = stream[size:]
    assert client.read_remaining_results() == [("AA", f"c{number}") for number in range(20)]
    assert read_values(idle_gateway) == messages
    assert len({record.key for record in idle_gateway.read_records()}) == 1


def test_fuzzed_frames_never_affect_the_next_message(idle_gateway):
    random = Random(0)
    fragments = [
        b"\x0b",
        b"\x1c",
        b"\x1c\r",
        b"\r",
        b"\n",
        b"|",
        b"^",
        b"\\",
        b"\0",
        b"\xff",
        b"MSH|",
        b"x" * 999,
    ]
    with (
        capture_logs() as events,
        run_listener(idle_gateway, mllp_max_frame_bytes=1024) as port,
        MllpClient(port) as client,
    ):
        for number in range(100):
            data = bytearray(to_frame(build_admission()))
            for _ in range(random.randint(1, 6)):
                index = random.randrange(random.choice([12, len(data) + 1]))
                data[index : index + random.choice([0, 1, 30])] = random.choice(fragments)
            client.socket.sendall(data + b"\x1c\r" + to_frame(build_admission(1000 + number)))
            assert ("AA", f"c{1000 + number}") in iter(client.read_result, None)
    assert {build_admission(1000 + number) for number in range(100)} <= set(read_values(idle_gateway))
    reasons = [dead_letter.reason for dead_letter in idle_gateway.read_dead_letters()]
    assert len(reasons) > 25
    assert [reason for reason in reasons if "failed" in reason or "Okonkwo" in reason] == []
    assert [event for event in events if event["log_level"] != "info"] == []
