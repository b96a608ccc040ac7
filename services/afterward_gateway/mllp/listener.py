"""The MLLP server: accepting connections within their limits, and acknowledging their frames in order."""

import asyncio
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

from hl7.mllp import MLLPStreamWriter

from afterward.bus.base import Producer
from afterward.errors import TransientError
from afterward.retry import Backoff
from afterward.runtime import metrics
from afterward.runtime.http_server import open_listener
from afterward.runtime.logs import format_error, log
from afterward.settings import Settings
from afterward.site_config.schema import Site
from afterward_gateway.mllp.access import AccessPolicy
from afterward_gateway.mllp.framing import Frame, FrameReader
from afterward_gateway.mllp.handler import FrameHandler

_MAX_THREADS = 8
_HANDSHAKE_TIMEOUT_SECONDS = 10
_SHUTDOWN_TIMEOUT_SECONDS = 5
_TICK_SECONDS = 0.05
_LOG_INTERVAL_SECONDS = 60
_BACKOFF = Backoff(initial_seconds=0.1, max_seconds=5)


@dataclass
class _Connection:
    peer_address: str
    idle_since: float | None
    """The event loop's time at which it began to wait for its peer. None while a frame is being stored."""
    has_sent_frame: bool = False
    is_established: bool = False
    """False during the TLS handshake."""


class MllpListener:
    """Listens on `settings.mllp_port`, at `default_host` unless `settings.mllp_host` is set.

    Raises `UserError` if the port cannot be bound, or if it would be open to unauthenticated senders.
    """

    def __init__(self, settings: Settings, site: Site, publisher: Producer, default_host: str) -> None:
        self._settings, self._access = settings, AccessPolicy(settings)
        self._handler = FrameHandler(publisher, site, settings)
        host = settings.mllp_host or default_host
        self._access.require_authentication(host)
        self._socket = open_listener(host, settings.mllp_port or 0, "AFTERWARD_MLLP_PORT")
        self._socket.setblocking(False)
        self.port: int = self._socket.getsockname()[1]
        self._connections: dict[asyncio.Task[None], _Connection] = {}
        self._next_log_times: dict[str, float] = {}
        self._is_stopping = False

    def close(self) -> None:
        self._socket.close()

    def serve(self, stop: threading.Event) -> None:
        """Serve until `stop` is set, then acknowledge the frames that are being stored."""
        log.info("Listening for MLLP", port=self.port)
        asyncio.run(self._serve(stop))

    async def _serve(self, stop: threading.Event) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_MAX_THREADS, "mllp"))
        async with asyncio.TaskGroup() as tasks:
            acceptor = tasks.create_task(self._accept_connections(tasks))
            while not stop.is_set():
                await asyncio.sleep(_TICK_SECONDS)
            self._is_stopping = True
            acceptor.cancel()
            for task, connection in self._connections.items():
                delay_seconds = _SHUTDOWN_TIMEOUT_SECONDS if connection.idle_since is None else 0
                asyncio.get_running_loop().call_later(delay_seconds, task.cancel)

    async def _accept_connections(self, tasks: asyncio.TaskGroup) -> None:
        """Start a task in `tasks` for each allowed connection, before any of its bytes are read."""
        loop = asyncio.get_running_loop()
        while True:
            try:
                peer, (peer_address, *_) = await loop.sock_accept(self._socket)
            except OSError as error:  # such as a lack of file descriptors
                self._log_warning("Cannot accept an MLLP connection", cause=format_error(error))
                await asyncio.sleep(_TICK_SECONDS)
                continue
            if not self._access.is_allowed(peer_address):
                self._record_closure("not_allowed", peer_address)
                peer.close()
            elif len(self._connections) >= self._settings.mllp_max_connections and not self._evict_idle():
                self._record_closure("connection_limit", peer_address)
                peer.close()
            else:
                connection = _Connection(peer_address, loop.time())
                task = tasks.create_task(self._serve_connection(peer, connection), eager_start=True)
                self._connections[task] = connection
                task.add_done_callback(lambda done: self._connections.pop(done, None))
            await asyncio.sleep(0)  # `sock_accept` does not yield while connections are queued.

    def _evict_idle(self) -> bool:
        """Close one idle connection, and return whether there was one.

        A firewall that drops a connection leaves it open here, which must not lock its sender out. The first
        choice is an unfinished handshake, then a connection that has sent nothing, then the longest idle.
        """
        priorities = {
            task: (connection.is_established, connection.has_sent_frame, connection.idle_since)
            for task, connection in self._connections.items()
            if connection.idle_since is not None
        }
        if not priorities:
            return False
        task = min(priorities, key=priorities.__getitem__)
        self._record_closure("connection_limit", self._connections.pop(task).peer_address)
        task.cancel()
        return True

    async def _serve_connection(self, peer: socket.socket, connection: _Connection) -> None:
        """Complete any TLS handshake with `peer`, and handle its frames until the connection ends."""
        loop, tls_context = asyncio.get_running_loop(), self._access.tls_context
        reader = FrameReader(self._settings.mllp_max_frame_bytes)
        with suppress(OSError):
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        try:
            transport, protocol = await loop.connect_accepted_socket(
                lambda: asyncio.StreamReaderProtocol(reader),
                peer,
                ssl=tls_context,
                ssl_handshake_timeout=_HANDSHAKE_TIMEOUT_SECONDS if tls_context else None,
            )
        except OSError:
            if tls_context:
                self._record_closure("tls", connection.peer_address)
            return
        connection.is_established = True
        transport.set_write_buffer_limits(1)  # so that `drain` returns only once an ACK is sent
        writer = MLLPStreamWriter(transport, protocol, reader, loop)
        try:
            with metrics.MLLP_CONNECTIONS.track_inprogress():
                await self._handle_frames(reader, writer, connection)
        except TimeoutError:
            self._record_closure("idle_timeout", connection.peer_address)
        except OSError:
            pass  # The peer has disconnected, and will resend what was not acknowledged.
        except Exception as error:  # A bug that one connection triggers must not stop the others.
            log.error("An MLLP connection failed", error=format_error(error))
        finally:
            transport.abort()

    async def _handle_frames(
        self, reader: FrameReader, writer: MLLPStreamWriter, connection: _Connection
    ) -> None:
        """Store and acknowledge one frame at a time. Raises `TimeoutError` if the peer is idle too long."""
        while not self._is_stopping:
            async with asyncio.timeout(self._settings.mllp_idle_seconds):
                if not reader.is_disconnected:
                    await writer.drain()
                frame = await reader.read_frame()
            if frame is None:
                return
            connection.idle_since, connection.has_sent_frame = None, True
            acks = await self._store_frame(frame, reader, connection.peer_address)
            if acks is None:
                return
            for ack in () if writer.is_closing() else acks:
                writer.writeblock(ack)
            connection.idle_since = asyncio.get_running_loop().time()

    async def _store_frame(self, frame: Frame, reader: FrameReader, peer_address: str) -> list[bytes] | None:
        """Return the ACKs of `frame` once it is durable, retrying during an outage, or None to disconnect.

        An outage gets no negative ACK, after which some engines would skip the message. Retries end when a
        sender that waits for an ACK disconnects, so that they cannot overtake what it sends later.
        """
        loop = asyncio.get_running_loop()
        for failure_count in count(1):
            try:
                return await loop.run_in_executor(None, self._handler.handle_frame, frame, peer_address)
            except TransientError as error:
                metrics.TRANSIENT_ERRORS.labels("mllp").inc()
                self._log_warning("An HL7 v2 message could not be stored", cause=str(error))
                await asyncio.sleep(_BACKOFF.compute_delay(error, failure_count))
            if reader.is_disconnected and self._handler.expects_ack(frame):
                break
        return None

    def _record_closure(self, reason: str, peer_address: str) -> None:
        metrics.MLLP_ERRORS.labels(reason).inc()
        self._log_warning(f"Closed an MLLP connection: {reason}", peer=peer_address)

    def _log_warning(self, event: str, **fields: str) -> None:
        """Log `event` at most once in `_LOG_INTERVAL_SECONDS`, since a peer could otherwise fill the log."""
        now = asyncio.get_running_loop().time()
        if now >= self._next_log_times.get(event, now):
            self._next_log_times[event] = now + _LOG_INTERVAL_SECONDS
            log.warning(event, **fields)
