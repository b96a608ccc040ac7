"""Checks the models, the pathways, the clock and the hospital's servers that the site file names."""

from collections.abc import Iterator

from afterward.errors import UserError
from afterward.fhir.client.client import FhirClient
from afterward.models.registry import ModelRegistry
from afterward.models.revalidation import get_revalidation_reason
from afterward.policy.thresholds import PATHWAYS
from afterward.programs import PROGRAMS
from afterward.site_config.access import OidcSettings
from afterward.site_config.schema import Site
from afterward.site_config.sources import SourceSettings
from afterward.site_config.writeback import WritebackSettings
from afterward_alerting.writeback.capabilities import check_server
from afterward_cli.diagnostics.check_result import CheckResult, report_error, report_ok, report_warning
from afterward_cli.wiring.deployment import Deployment
from afterward_gateway.sources.search_probe import iter_search_errors
from afterward_worklist.auth.jwks import fetch_json


def check_models(deployment: Deployment) -> Iterator[CheckResult]:
    """Check that the model directory is readable and each program has a valid serving model."""
    if deployment.settings.models and not deployment.settings.models.is_dir():
        yield report_error(
            f"There is no model directory {deployment.model_directory}.",
            "Mount or create it, or correct AFTERWARD_MODELS.",
        )
        return
    for message in deployment.scorer.list_model_errors():
        yield report_error(message, "Restore that version, or train again.")
    if deployment.model_directory is None:
        yield report_warning(
            "Only the built-in LACE score serves.", "Set AFTERWARD_MODELS to a model directory."
        )
        return
    registry, disabled_programs = ModelRegistry(deployment.model_directory), []
    for program in PROGRAMS:
        if not (versions := registry.list_preferred_versions(program, live=True)):
            disabled_programs.append(program)
        elif registry.read_manifest(program, versions[0]).simulated:
            yield report_warning(
                f"{program} {versions[0]} was trained on simulated patients, and alerts for no real patient.",
                "Train on the hospital's own export, and promote that version.",
            )
        elif reason := get_revalidation_reason(registry.read_manifest(program, versions[0])):
            yield report_warning(
                f"{program} is served by {versions[0]}. {reason}",
                "`afterward train` or `afterward models recalibrate`, then `afterward models promote`.",
            )
        else:
            yield report_ok(f"{program} is served by {versions[0]}.")
    if disabled_programs:
        yield report_warning(
            f"These programs have no model, so create no task: {', '.join(disabled_programs)}.",
            "`afterward train`, then `afterward models promote`.",
        )


def check_pathways(deployment: Deployment) -> Iterator[CheckResult]:
    for pathway in PATHWAYS:
        if deployment.site.pathways.get_settings(pathway).paused:
            yield report_warning(
                f"The {pathway} pathway is paused, and raises no task.",
                "Remove `paused` from the site file, restart the services, and run `afterward refresh`.",
            )


def check_clock(deployment: Deployment) -> Iterator[CheckResult]:
    if now := deployment.settings.now:
        yield report_error(f"It is pinned to {now.isoformat()}, so no timer fires.", "Unset AFTERWARD_NOW.")


def check_source(source: SourceSettings, site: Site) -> Iterator[CheckResult]:
    """Request `source`'s /metadata, and try its searches. Raises `UserError` if /metadata is rejected."""
    with FhirClient(source, source.required_scope) as client:
        status = client.request("GET", "metadata").status_code
        if status != 200:
            raise UserError(f"{source.url}/metadata returned HTTP {status}.")
        client.require_granted_scopes(*source.types)
        if source.mode == "export":
            yield report_ok(
                f"{source.url} is reachable. No export was started, since servers rate-limit them."
            )
            return
        record_systems = [*site.record_number_systems, *site.hl7v2.identifier_systems.values()]
        errors = list(iter_search_errors(client, source, next(iter(record_systems), None)))
    remediation = "Correct `searches`, or have the search permitted."
    if source.mode == "poll":
        remediation += ' If the server needs a patient or lacks `_lastUpdated`, set `mode = "patient"`.'
    for error in errors:
        yield report_error(f"{source.url}: {error}.", remediation)
    if errors:
        return
    if source.mode == "patient" and not source.test_patient:
        yield report_warning(
            f"{source.url} accepts a Patient search. Its other searches were not tried.",
            "Set the source's `test_patient`.",
        )
    else:
        yield report_ok(f"{source.url} accepts every search.")


def check_writeback(server: WritebackSettings) -> Iterator[CheckResult]:
    check_server(server)
    yield report_ok(f"{server.url} offers all that write-back needs.")


def check_oidc_provider(oidc: OidcSettings) -> Iterator[CheckResult]:
    """Fetch the provider's discovery document. Raises `UserError` if its issuer is not `oidc.issuer`."""
    issuer = fetch_json(f"{oidc.issuer.rstrip('/')}/.well-known/openid-configuration").get("issuer")
    if issuer != oidc.issuer:
        raise UserError(f"The provider's issuer is '{issuer}', not '{oidc.issuer}'.")
    yield report_ok(f"{issuer} is reachable.")
