"""Checks that the FHIR server supports the interactions that write-back needs."""

from afterward.errors import UserError
from afterward.fhir.client.client import FhirClient
from afterward.site_config.writeback import WritebackSettings
from afterward_alerting.writeback.fhir_repository import FhirRepository, WriteRejectedError

_PERMISSION_BY_INTERACTION = frozendict(
    {"read": "read", "search-type": "read", "create": "write", "update": "write"}
)


def get_required_interactions(settings: WritebackSettings) -> dict[str, tuple[str, ...]]:
    """Return the FHIR interaction codes that write-back needs under `settings`, by resource type."""
    patient_interactions = {
        "same-id": ("read",),
        "identifier": ("search-type",),
        "create": ("read", "update"),
    }
    required: dict[str, tuple[str, ...]] = {"Patient": patient_interactions[settings.patients]}
    if settings.observations:
        return required | {"Observation": ("create",)}
    required |= dict.fromkeys(("RiskAssessment", "Flag", "Device", "Provenance"), ("read", "update"))
    return required | {"Task": ("read", "update", "search-type")}


def build_required_scope(settings: WritebackSettings) -> str:
    """Return the space-separated SMART scopes that write-back needs under `settings`."""
    required = get_required_interactions(settings)
    return " ".join(
        sorted(
            {
                f"system/{resource_type}.{_PERMISSION_BY_INTERACTION[code]}"
                for resource_type in required
                for code in required[resource_type]
            }
        )
    )


def check_server(settings: WritebackSettings) -> None:
    """Raise `UserError` or `TransientError` unless authentication succeeds and the server has all
    capabilities.
    """
    with FhirClient(settings, build_required_scope(settings)) as client:
        require_capabilities(FhirRepository(client), settings)


def require_capabilities(remote: FhirRepository, settings: WritebackSettings) -> None:
    """Raise `UserError` unless the server's CapabilityStatement declares R4 and all required interactions."""
    try:
        statement = remote.fetch_capabilities()
    except WriteRejectedError as error:
        raise UserError(f"Is {settings.url} a FHIR base? Asked for /metadata, {error}.") from None
    version = str(statement.get("fhirVersion"))
    if not version.startswith(("4.0", "4.3")):
        raise UserError(f"{settings.url} speaks FHIR {version[:20]}, and write-back needs R4.")
    supported = {
        resource.get("type"): resource
        for rest in statement.get("rest", [])
        if rest.get("mode") != "client"
        for resource in rest.get("resource", [])
    }
    unsupported = []
    for resource_type, required in get_required_interactions(settings).items():
        resource = supported.get(resource_type, {})
        codes = {interaction.get("code") for interaction in resource.get("interaction", [])}
        if missing := [code for code in required if code not in codes]:
            unsupported.append(f"{resource_type} {' or '.join(missing)}")
        elif "update" in required and resource.get("updateCreate") is False:
            unsupported.append(f"{resource_type} under an id of our choosing")
    if unsupported:
        advice = (
            "Use a separate FHIR server, or map each risk to an Observation with [[writeback.observations]]."
        )
        raise UserError(
            f"By its /metadata, {settings.url} offers no {', '.join(unsupported)}. "
            + ("" if settings.observations else advice)
        )
