"""The service declarations: one module per service, which defines it as `SERVICE`.

A module is imported only when its service is needed, so that a process loads only its own libraries. These
modules use no `lazy import`, because their functions run in worker and request threads.
"""

from enum import StrEnum
from importlib import import_module

lazy from afterward_cli.wiring.services.base import ConsumerService, Service


class ServiceName(StrEnum):
    GATEWAY = "gateway"
    FEATURES = "features"
    SCORING = "scoring"
    ALERTING = "alerting"
    WORKLIST = "worklist"


_PIPELINE = (ServiceName.FEATURES, ServiceName.SCORING, ServiceName.ALERTING)


def load_service(name: ServiceName) -> Service:
    """Import the module of the service `name` and return its declaration."""
    service: Service = import_module(f"{__name__}.{name}").SERVICE
    return service


def load_consumer_services() -> list[ConsumerService]:
    """Import and return the services that consume a topic, upstream first."""
    return [import_module(f"{__name__}.{name}").SERVICE for name in _PIPELINE]
