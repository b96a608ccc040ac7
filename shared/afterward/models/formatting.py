"""Descriptions of model versions for CLI output."""

from collections.abc import Iterator, Sequence

from afterward.errors import UserError
from afterward.models.lace import LACE, LACE_MANIFEST
from afterward.models.manifest import Manifest
from afterward.models.model import can_score_fhir_rows, rank_unavailable_inputs
from afterward.models.promotion import get_serving_version, is_validated
from afterward.models.registry import ModelRegistry, parse_version_number
from afterward.models.revalidation import get_revalidation_reason

_METRIC_LABELS = frozendict(auc="AUC", brier="Brier", calibration_slope="calibration slope")


def format_truncated_list(names: Sequence[str], max_count: int = 8) -> str:
    """Join the first `max_count` of `names` with commas, and append the number omitted."""
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + suffix


def describe_version(manifest: Manifest) -> str:
    """Return a one-line summary of a version's method and held-out metrics."""
    if not (metrics := manifest.metrics):
        return f"{manifest.method}."
    metrics_text = ", ".join(_format_metric(metrics, name) for name in _METRIC_LABELS if name in metrics)
    rows_text = f"{metrics['rows']:,.0f} {'simulated ' * manifest.simulated}rows"
    return f"{manifest.method}. {metrics_text} on {rows_text} with {metrics['events']:,.0f} events."


def _format_metric(metrics: dict[str, float], name: str) -> str:
    """Format the metric `name`, with its confidence interval if `metrics` has one."""
    text = f"{_METRIC_LABELS[name]} {metrics[name]:.3f}"
    if f"{name}_low" not in metrics:
        return text
    return f"{text} ({metrics[f'{name}_low']:.3f} to {metrics[f'{name}_high']:.3f})"


def describe_validation(registry: ModelRegistry, manifest: Manifest) -> str:
    """State whether a version is validated at this site, and why it needs revalidation if it does."""
    if is_validated(registry, manifest):
        return "Validated at this site."
    return " ".join(filter(None, ["Not validated at this site.", get_revalidation_reason(manifest)]))


def iter_version_warnings(manifest: Manifest) -> Iterator[str]:
    """Yield warnings about a version: simulated training data, and inputs that a FHIR feed lacks."""
    if manifest.simulated:
        yield "It was trained on simulated patients, and will never raise an alert for a real one."
    yield from iter_feed_warnings(manifest)


def iter_feed_warnings(manifest: Manifest) -> Iterator[str]:
    """Yield warnings about model inputs that are unavailable in rows built from a FHIR feed."""
    if unavailable_inputs := rank_unavailable_inputs(manifest):
        yield (
            "On a FHIR feed these inputs count as missing, since Afterward does not compute them under that "
            f"name, unit or coding: {format_truncated_list(unavailable_inputs)}."
        )
    if not can_score_fhir_rows(manifest):
        yield (
            "It is of use only to 'predict': on a feed every patient would have too little data, and none "
            "would be flagged."
        )


def describe_program(registry: ModelRegistry, program: str) -> Iterator[str]:
    """Yield the lines that list each version of `program` with its role, metrics and validation status."""
    versions = registry.list_versions(program) + ([LACE] if program == LACE_MANIFEST.program else [])
    serving_version = get_serving_version(registry, program)
    serving_number = parse_version_number(serving_version) if serving_version else 0
    reasons = {record.promoted: record.why for record in registry.read_promotion_log(program)}
    yield program if versions else f"{program}: off, since it has no model"
    for version in versions:
        if version == serving_version:
            role = "serving"
        elif version == versions[0] and parse_version_number(version) > serving_number:
            role = "silent"  # The shadow model, spelled as in the metrics' `role` label.
        else:
            role = "stored"
        try:
            manifest = registry.read_manifest(program, version)
            registry.verify_checksums(manifest)
            yield f"  {version:<5}{role:<9}{manifest.created[:10]:<12}{describe_version(manifest)}"
            yield f"{'':<16}{describe_validation(registry, manifest)}"
        except UserError as error:
            yield f"  {version:<5}{role:<9}corrupt: {error}"
        if reasons.get(version):
            yield f"{'':<16}Promoted because: {reasons[version]}"
