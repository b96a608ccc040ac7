"""A service's HTTP server, with its health, readiness and metrics endpoints."""

import os
import signal
import socket
import threading

import uvicorn
from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from afterward.errors import UserError
from afterward.runtime.connections import ACCEPT_BATCH_SIZE, LISTEN_BACKLOG, BoundedProtocol, BoundedServer
from afterward.runtime.logs import log
from afterward.runtime.supervisor import Supervisor


def create_base_app() -> FastAPI:
    return FastAPI(openapi_url=None)


def create_health_router(supervisor: Supervisor) -> APIRouter:
    """Return the routes `/healthz`, `/readyz` and `/metrics`, which need no credentials.

    They expose no patient data.
    """
    router = APIRouter()

    @router.get("/healthz")
    async def get_health() -> Response:
        stuck = supervisor.list_stuck_workers()
        return JSONResponse({"stuck": stuck}, 503 if stuck else 200)

    @router.get("/readyz")
    async def get_readiness() -> Response:
        waiting = supervisor.list_retrying_workers()
        return JSONResponse({"waiting": waiting}, 503 if waiting or supervisor.stop.is_set() else 200)

    @router.get("/metrics")
    def get_metrics() -> Response:
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)

    return router


def open_listener(host: str, port: int, port_option: str = "--port") -> socket.socket:
    """Return a listening TCP socket on `host` and `port`, or raise `UserError` naming `port_option`."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=LISTEN_BACKLOG)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise UserError(f"Cannot listen on {host}:{port}: {cause}. Choose another {port_option}.") from None
    # asyncio sets this only on sockets that name their protocol; without it each response waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def stop_on_signals(supervisor: Supervisor) -> None:
    """Install SIGTERM and SIGINT handlers that set the supervisor's stop event."""
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        # From another thread, since the one that is interrupted may hold the event's lock.
        signal.signal(signal_number, lambda *_: threading.Thread(target=supervisor.stop.set).start())


def serve_http(app: FastAPI, listener: socket.socket, supervisor: Supervisor) -> None:
    """Serve `app` on `listener` until the supervisor stops, then finish pending requests and steps."""
    # No access log: URLs contain tokens and patient ids.
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=10,
        http=BoundedProtocol,
        ws="none",
        backlog=ACCEPT_BATCH_SIZE,
    )
    server = BoundedServer(config)
    supervisor.start_thread("http", lambda _: server.run([listener]))
    log.info("Serving", port=listener.getsockname()[1])
    supervisor.stop.wait()
    server.should_exit = True
    supervisor.join_workers()
    log.info("Stopped")
