"""The CapabilityStatement of `/fhir/metadata`, built from the definitions that searches use."""

from importlib.metadata import version

from afterward.fhir.output.elements import Json
from afterward.timestamps import Timestamp, to_iso
from afterward_worklist.api.resource_types import RESOURCE_DEFINITIONS, ResourceType


def build_capability_statement(base_url: str, now: Timestamp) -> Json:
    security = {"cors": False, "description": "Send a machine token as `Authorization: Bearer`."}
    return {
        "resourceType": "CapabilityStatement",
        "status": "active",
        "date": to_iso(now),
        "kind": "instance",
        "software": {"name": "Afterward", "version": version("afterward")},
        "implementation": {"description": "Afterward's tasks, flags and risks", "url": f"{base_url}/fhir"},
        "fhirVersion": "4.0.1",
        "format": ["json"],
        "rest": [
            {
                "mode": "server",
                "security": security,
                "resource": list(map(_describe_resource_type, RESOURCE_DEFINITIONS)),
            }
        ],
    }


def _describe_resource_type(resource_type: ResourceType) -> Json:
    """Return the CapabilityStatement's `rest.resource` element for `resource_type`."""
    is_writable = resource_type == "Task"
    interactions = ["read", "search-type", "update"] if is_writable else ["read", "search-type"]
    return {
        "type": resource_type,
        "interaction": [{"code": code} for code in interactions],
        "versioning": "versioned-update" if is_writable else "versioned",
        "updateCreate": False,
        "searchParam": [
            {"name": key, "type": parameter.type, "documentation": parameter.documentation}
            for key, parameter in RESOURCE_DEFINITIONS[resource_type].parameters.items()
        ],
    }
