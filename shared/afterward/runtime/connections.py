"""A read timeout and a connection limit, which uvicorn lacks for clients that stall within a request."""

import asyncio
import socket
import sys
from http import HTTPStatus
from typing import override

import h11
import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from afterward.runtime.metrics import HTTP_REJECTIONS

if sys.platform != "win32":
    import resource

READ_TIMEOUT_SECONDS = 20
"""Applies to a request's entire head, and to the gap between two chunks of its body."""
MAX_CONNECTIONS = 2048
LISTEN_BACKLOG = 1024
ACCEPT_BATCH_SIZE = 32
"""asyncio accepts this many connections before any protocol sees one, so they can exceed the limit."""


def get_connection_limit() -> int:
    """Return the maximum number of open connections: at most half of the file descriptor limit.

    The other half is reserved for the stores and for connections that are being accepted.
    """
    if sys.platform == "win32":
        return MAX_CONNECTIONS
    descriptor_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if descriptor_limit == resource.RLIM_INFINITY:
        return MAX_CONNECTIONS
    return min(MAX_CONNECTIONS, descriptor_limit // 2)


class BoundedServer(uvicorn.Server):
    """A uvicorn server whose listen backlog is independent of its accept batch size."""

    @override
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        # asyncio uses `backlog` both as its accept batch size and as the length of the kernel's queue.
        for listener in sockets or ():
            listener.listen(LISTEN_BACKLOG)


class BoundedProtocol(H11Protocol):
    """HTTP/1.1 with a read timeout. At the connection limit, it evicts the longest-stalled connection."""

    @override
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """Start the read timer, and evict one connection if the limit is exceeded."""
        super().connection_made(transport)
        self._waiting_since = self.loop.time()
        self._read_timer = self.loop.call_later(READ_TIMEOUT_SECONDS, self._check_read_timeout)
        if len(self.connections) > get_connection_limit():
            waiting = (
                connection
                for connection in self.connections
                if isinstance(connection, BoundedProtocol) and connection._is_waiting_for_client()
            )
            evicted = min(waiting, key=lambda connection: connection._waiting_since, default=self)
            evicted._reject_request(HTTPStatus.SERVICE_UNAVAILABLE, "connection_limit")

    @override
    def connection_lost(self, exc: Exception | None) -> None:
        self._read_timer.cancel()
        super().connection_lost(exc)

    @override
    def data_received(self, data: bytes) -> None:
        """Parse `data`, and restart the read timeout if the request's headers are complete.

        h11 stays `IDLE` until then, so partial headers cannot extend the timeout.
        """
        super().data_received(data)
        if self.conn.their_state is not h11.IDLE:
            self._waiting_since = self.loop.time()

    @override
    def on_response_complete(self) -> None:
        """Restart the read timeout for the next request on this connection."""
        self._waiting_since = self.loop.time()
        super().on_response_complete()

    def _is_waiting_for_client(self) -> bool:
        """Return whether the connection waits for the client to send, not for the app or for a write."""
        is_unfinished = self.conn.their_state in (h11.IDLE, h11.SEND_BODY)
        return is_unfinished and self.transport.is_reading() and not self.transport.get_write_buffer_size()

    def _check_read_timeout(self) -> None:
        """Reject the request with 408 if the client has stalled too long; otherwise rearm the timer."""
        if not self._is_waiting_for_client():
            self._waiting_since = self.loop.time()
        deadline = self._waiting_since + READ_TIMEOUT_SECONDS
        if self.loop.time() < deadline:
            self._read_timer = self.loop.call_at(deadline, self._check_read_timeout)
        else:
            self._reject_request(HTTPStatus.REQUEST_TIMEOUT, "read_timeout")

    def _reject_request(self, status: HTTPStatus, reason: str) -> None:
        """Close the connection, first responding with `status` if a request is in progress.

        The event is counted under `reason` and not logged, since a client could fill the log.
        """
        HTTP_REJECTIONS.labels(reason).inc()
        has_partial_head = self.conn.our_state is h11.IDLE and self.conn.trailing_data[0]
        if has_partial_head or self.conn.our_state is h11.SEND_RESPONSE:
            headers = "connection: close\r\ncontent-length: 0\r\nretry-after: 5"
            self.transport.write(f"HTTP/1.1 {status.value} {status.phrase}\r\n{headers}\r\n\r\n".encode())
        if self.cycle:
            self.cycle.disconnected = True
        self.transport.close()
