"""A minimal MLLP client and HL7 v2 messages for the listener's tests, independent of the product's code."""

import socket
from contextlib import suppress


def build_admission(number=1, *, event="ADT^A01", acks="|", extra=""):
    """Return an admission of patient `number` with MSH-10 `c{number}`. `acks` is MSH-15 and MSH-16."""
    return (
        f"MSH|^~\\&|ADT|GENERAL|AFTERWARD|CARE|20250301120000+0000||{event}|c{number}|P|2.5.1"
        f"|||{acks}\r"
        f"PID|1||{7000 + number}^^^GH^MR||Okonkwo^Adaeze||19500102|F\r"
        f"PV1|1|I|4W^12^A||||||||||||||||v{number}^^^GH{'|' * 25}20250301113000+0000{extra}"
    ).encode()


def build_invalid_admission(number=1, **options):
    """Return an admission whose PID-3 is empty."""
    return build_admission(number, **options).replace(b"%d^^^GH^MR" % (7000 + number), b"")


def to_frame(message):
    return b"\x0b" + message + b"\x1c\r"


def parse_segments(ack):
    """Return the fields of each segment of `ack`, by segment name."""
    return {line[:3].decode(): line.split(ack[3:4]) for line in ack.split(b"\r") if line}


class MllpClient:
    """One connection to a loopback `port`."""

    def __init__(self, port, tls_context=None):
        self.socket, self._buffer = socket.create_connection(("127.0.0.1", port), timeout=60), b""
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls_context:
            self.socket = tls_context.wrap_socket(self.socket, server_hostname="127.0.0.1")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def read_ack(self):
        """Return the content of the next frame, or None if the listener has closed the connection."""
        while b"\x1c\r" not in self._buffer:
            chunk = b""
            with suppress(ConnectionError):
                chunk = self.socket.recv(65536)
            if not chunk:
                return None
            self._buffer += chunk
        frame, _, self._buffer = self._buffer.partition(b"\x1c\r")
        assert frame.startswith(b"\x0bMSH")
        return frame[1:]

    def read_result(self):
        """Return MSA-1 and MSA-2 of the next ACK, or None if the listener has closed the connection."""
        ack = self.read_ack()
        return ack and tuple(field.decode("latin-1") for field in parse_segments(ack)["MSA"][1:3])

    def send_message(self, message):
        self.socket.sendall(to_frame(message))
        return self.read_result()

    def read_remaining_results(self):
        """Close the sending side, and return the results of all ACKs until the listener closes its own."""
        self.socket.shutdown(socket.SHUT_WR)
        return list(iter(self.read_result, None))
