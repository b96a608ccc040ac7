"""Declares the gateway, which receives or fetches FHIR and HL7 v2 and publishes it to `fhir.events`."""

from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

from fastapi import APIRouter, FastAPI

from afterward.bus.base import FHIR_EVENTS
from afterward.runtime.clock_guard import GuardedPublisher
from afterward.runtime.http_server import create_base_app
from afterward.runtime.supervisor import Supervisor
from afterward_cli.wiring.deployment import Deployment
from afterward_cli.wiring.services.base import PROBE_INTERVAL_SECONDS, Service
from afterward_gateway.mllp.listener import MllpListener
from afterward_gateway.routes import create_ingest_router
from afterward_gateway.sources.patient_source import FeedAccess
from afterward_gateway.sources.scheduler import run_sources

if TYPE_CHECKING:
    from afterward_cli.wiring.cluster import ClusterDeployment


def start_gateway(deployment: Deployment, token: str, supervisor: Supervisor, host: str) -> APIRouter:
    """Start the workers for MLLP (by default on `host`) and the site's sources, and return the ingest routes.

    The routes accept `token` as a bearer token, and also `AFTERWARD_PREVIOUS_TOKEN` if it is set.
    """
    previous_token = deployment.settings.previous_token
    tokens = [token, previous_token.get_secret_value()] if previous_token else [token]
    publisher = GuardedPublisher(deployment.bus, deployment.gateway_clock)
    router = create_ingest_router(publisher, deployment.site, tokens, deployment.store)
    if deployment.settings.mllp_port is not None:
        listener = MllpListener(deployment.settings, deployment.site, publisher, host)
        deployment.resources.enter_context(closing(listener))
        supervisor.start_thread("mllp", listener.serve)
    feed = FeedAccess(deployment.bus, deployment.store, deployment.settings.clock)
    supervisor.start_thread("sources", partial(run_sources, deployment.site, publisher, feed))
    return router


class _Gateway(Service):
    required_settings = ("kafka_servers", "redis_url", "token")

    def start_in_cluster(self, deployment: ClusterDeployment, supervisor: Supervisor) -> FastAPI:
        deployment.check_eviction_policy()
        app = create_base_app()
        token, host = deployment.settings.get_required("token"), deployment.settings.host
        app.include_router(start_gateway(deployment, token, supervisor, host))
        supervisor.start_loop(
            "kafka", lambda _: deployment.bus.get_end_offsets(FHIR_EVENTS), PROBE_INTERVAL_SECONDS
        )
        supervisor.start_loop("clock", lambda _: deployment.check_gateway_clock(), PROBE_INTERVAL_SECONDS)
        return app


SERVICE = _Gateway()
