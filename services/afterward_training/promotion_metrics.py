"""Compute the metrics and comparisons that are stored in a new version's manifest for `promote`."""

from contextlib import suppress
from hashlib import sha256
from math import isfinite

import numpy as np
from msgspec.structs import replace

from afterward.errors import UserError
from afterward.features.definitions import get_definition_versions
from afterward.models.lace import LACE
from afterward.models.manifest import Manifest, VersionComparison
from afterward.models.promotion import find_objections, find_superseded, get_comparison_key
from afterward.models.registry import ModelRegistry
from afterward_training import metrics
from afterward_training.dataset import Dataset
from afterward_training.descriptive_stats import find_death_capture_warning
from afterward_training.report.analysis import ReportAnalysis
from afterward_training.report.evidence import find_missing_evidence
from afterward_training.report_data import ReportData, Score
from afterward_training.tables.feature_schema import encode_dataset
from afterward_training.unseen_rows import predict_unseen

_RECENT_VERSION_COUNT = 3


def compute_fingerprint(dataset: Dataset) -> str:
    """Return the SHA-256 digest of the column names, labels and feature matrix of `dataset`."""
    digest = sha256("\0".join(column.name for column in dataset.columns).encode())
    digest.update(dataset.label.tobytes())
    digest.update(dataset.x.tobytes())
    return digest.hexdigest()


def score_stored_versions(registry: ModelRegistry, manifest: Manifest, dataset: Dataset) -> list[Score]:
    """Score `dataset` with the versions that `manifest` would supersede, and its program's recent ones."""
    program, versions = manifest.program, set[tuple[str, str]]()
    # An unreadable version, or one whose inputs the table lacks, is skipped. `promote` reports that.
    with suppress(UserError):
        versions.update(
            (other_manifest.program, other_manifest.version)
            for other_manifest in find_superseded(registry, manifest)
        )
    names = (
        *registry.list_promoted_versions(program)[:2],
        *registry.list_versions(program)[:_RECENT_VERSION_COUNT],
    )
    versions.update((program, name) for name in names)
    scores = []
    for other_program, version in sorted(versions):
        with suppress(UserError):
            other_manifest = registry.read_manifest(other_program, version)
            if not other_manifest.is_lace:
                risks = predict_unseen(
                    registry, other_manifest, encode_dataset(dataset, other_manifest.inputs)
                )
                key = get_comparison_key(program, other_manifest)
                scores.append(Score(name=key, title=f"Stored version {key}", values=risks, role="stored"))
    return scores


def add_evidence(
    registry: ModelRegistry, manifest: Manifest, report_data: ReportData, dataset: Dataset
) -> tuple[Manifest, list[str]]:
    """Return `manifest` with the metrics of `report_data` added, and the objections to promoting it."""
    analysis = ReportAnalysis(report_data)
    concerns = find_missing_evidence(analysis)
    if not any(model_input.reliance for model_input in manifest.inputs):
        concerns.append("No input helped, so it gives everyone the same risk.")
    if report_data.program.outcome == "death" and (warning := find_death_capture_warning(dataset)):
        concerns.append(warning)
    manifest = replace(
        manifest,
        metrics=_get_metrics(analysis),
        comparisons=_get_comparisons(analysis),
        concerns=tuple(concerns),
        feature_definitions=get_definition_versions(model_input.name for model_input in manifest.inputs),
    )
    try:
        objections = find_objections(registry, manifest)
    except UserError as error:  # A corrupt serving version must not prevent training its replacement.
        objections = [*concerns, str(error)]
    return replace(manifest, validated_here=not objections and not manifest.simulated), objections


def _get_metrics(analysis: ReportAnalysis) -> dict[str, float]:
    """Return the selected score's finite metrics and interval bounds, by manifest key."""
    label, selected = analysis.label, analysis.comparisons[0]
    assert analysis.calibration_metrics is not None
    values = {
        "rows": len(label),
        "events": int(label.sum()),
        "log_loss": metrics.compute_log_loss(label, analysis.selected.risks),
    }
    estimates = {"auc": selected.auc, "average_precision": selected.average_precision} | vars(
        analysis.calibration_metrics
    )
    for name, estimate in estimates.items():
        values |= {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}
    return {name: value for name, value in values.items() if isfinite(value)}


def _get_comparisons(analysis: ReportAnalysis) -> dict[str, VersionComparison]:
    """Return the AUC difference from each stored version and from LACE, if there are enough events."""
    return {
        comparison.name: VersionComparison(
            rows=comparison.rows,
            auc_lead=comparison.auc_lead.value,
            low=comparison.auc_lead.low,
            high=comparison.auc_lead.high,
        )
        for comparison in analysis.comparisons[1:]
        if (comparison.role == "stored" or comparison.name == LACE)
        and comparison.minority_patients >= metrics.MIN_INTERVAL_EVENTS
        and np.isfinite(comparison.auc_lead.low)
    }
