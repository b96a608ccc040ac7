"""Score the rows of a table with a stored model."""

from pathlib import Path

import numpy as np
import polars as pl

from afterward.errors import UserError
from afterward.models.formatting import format_truncated_list
from afterward.models.horizon_caps import CAPPING_PROGRAMS, cap_risk
from afterward.models.model import Model, load_model
from afterward.models.registry import ModelRegistry
from afterward.models.revalidation import get_revalidation_reason
from afterward_training.lace_points import apply_amended_lace
from afterward_training.progress import ProgressReporter
from afterward_training.tables import data_warnings
from afterward_training.tables.feature_schema import encode_table, find_missing_columns, require_lace_points


def predict_table(
    program: str,
    table: pl.DataFrame,
    models: Path,
    version: str | None = None,
    progress: ProgressReporter | None = None,
) -> pl.DataFrame:
    """Return `probability`, `enough_data` and the id columns for each row of `table`.

    Uses `version` from the directory `models` if provided, otherwise the promoted or else the newest version.
    Risks are capped by the longer-horizon program's model, if there is one. Raises `UserError` if there is no
    model.
    """
    progress, registry = progress or ProgressReporter(), ModelRegistry(models)
    if not models.is_dir():
        raise UserError(f"There is no model directory {models}.")
    model = load_model(registry, program, version) if version else _load_preferred_model(registry, program)
    if model is None:
        raise UserError(f"{models} holds no model of {program}. Train one with 'afterward train {program}'.")
    manifest = model.manifest
    progress.print_step(f"Using {program} {manifest.version}: {manifest.method}.")
    if manifest.simulated:
        progress.print_step("It was trained on simulated patients: its risks say nothing about real ones.")
    if reason := get_revalidation_reason(manifest):
        progress.print_step(reason)
    if manifest.is_lace:
        table = apply_amended_lace(table)
    x = encode_table(table, manifest.inputs)
    if manifest.is_lace:
        require_lace_points(table)
    risks = model.predict_risks(x)
    for warning in data_warnings.iter_scoring_warnings(manifest.inputs, x):
        progress.print_step(warning)

    capping_model = (
        _load_preferred_model(registry, CAPPING_PROGRAMS[program]) if program in CAPPING_PROGRAMS else None
    )
    if capping_model and (manifest.simulated or not capping_model.manifest.simulated):
        if missing_columns := find_missing_columns(table, capping_model.manifest.inputs):
            progress.print_step(
                f"Risks are not capped by those of {CAPPING_PROGRAMS[program]}, which needs: "
                f"{format_truncated_list(missing_columns)}."
            )
        else:
            capping_x = encode_table(table, capping_model.manifest.inputs)
            capped = map(
                cap_risk,
                risks,
                capping_model.predict_risks(capping_x),
                capping_model.has_enough_data(capping_x),
                strict=True,
            )
            risks = np.fromiter(capped, dtype=np.float64)
    return pl.DataFrame(
        {"probability": risks.round(6), "enough_data": model.has_enough_data(x).astype(np.int8)}
    ).hstack([table[name] for name in ("patient", "encounter", "as_of") if name in table])


def _load_preferred_model(registry: ModelRegistry, program: str) -> Model | None:
    """Load the promoted version of `program`, or else its newest. Returns None if it has no version."""
    versions = registry.list_preferred_versions(program, live=False)
    return load_model(registry, program, versions[0]) if versions else None
