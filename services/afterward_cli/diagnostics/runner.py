"""Runs the checks that apply to a deployment. One that raises is an error, and the others still run."""

from collections.abc import Iterator

from afterward.errors import TransientError
from afterward.runtime.logs import format_error
from afterward_cli.diagnostics import site
from afterward_cli.diagnostics.check_result import CheckResult, report_error
from afterward_cli.diagnostics.data_directory import check_data_directory
from afterward_cli.diagnostics.database import check_database
from afterward_cli.diagnostics.kafka import check_kafka, check_stored_offsets
from afterward_cli.diagnostics.redis import check_redis
from afterward_cli.wiring.cluster import ClusterDeployment
from afterward_cli.wiring.deployment import Deployment
from afterward_cli.wiring.embedded import DATABASE_FILE, DataDirectory

type ComponentResults = Iterator[tuple[str, CheckResult]]


def run_diagnostics(deployment: Deployment) -> ComponentResults:
    """Yield the component name and result of each check that applies to `deployment`."""
    if isinstance(deployment, ClusterDeployment):
        yield from _check_cluster_servers(deployment)
    elif isinstance(deployment, DataDirectory):
        yield from _run_check("directory", check_data_directory(deployment))
        if (deployment.settings.data / DATABASE_FILE).is_file():
            yield from _run_check("database", check_database(deployment))
    yield from _run_check("models", site.check_models(deployment))
    yield from _run_check("pathways", site.check_pathways(deployment))
    yield from _run_check("clock", site.check_clock(deployment))
    remediation = "Check that it runs, and its {} table in the site file."
    for source in deployment.site.sources:
        yield from _run_check(
            "source", site.check_source(source, deployment.site), remediation.format("[[sources]]")
        )
    if server := deployment.site.writeback:
        yield from _run_check("write-back", site.check_writeback(server), remediation.format("[writeback]"))
    if oidc := deployment.site.access.oidc:
        yield from _run_check("sign-in", site.check_oidc_provider(oidc), remediation.format("[access.oidc]"))


def _check_cluster_servers(deployment: ClusterDeployment) -> ComponentResults:
    """Check Kafka and Redis, their offsets if neither has an error, and PostgreSQL."""
    is_healthy = True
    for component, results in (("kafka", check_kafka(deployment)), ("redis", check_redis(deployment))):
        for _, result in _run_check(component, results):
            if result.level == "error":
                is_healthy = False
            yield component, result
    if is_healthy:
        yield from _run_check("offsets", check_stored_offsets(deployment))
    remediation = "Check that PostgreSQL runs, and AFTERWARD_DATABASE_URL; percent-encode its password."
    yield from _run_check("database", check_database(deployment), remediation, TransientError)


def _run_check(
    component: str,
    results: Iterator[CheckResult],
    remediation: str = "",
    remediation_error_type: type[Exception] = Exception,
) -> ComponentResults:
    """Yield `results` with their `component`, converting an exception to an error result.

    `remediation` is attached only to an exception of `remediation_error_type`. The messages of
    Afterward's other errors include their own.
    """
    try:
        for result in results:
            yield component, result
    except Exception as error:
        yield (
            component,
            report_error(
                format_error(error), remediation if isinstance(error, remediation_error_type) else ""
            ),
        )
