"""Recalibrate a stored version to a site's data, which needs far fewer events than training."""

import dataclasses
import shutil
from pathlib import Path
from time import time

import numpy as np
import polars as pl
from msgspec.structs import replace

from afterward.errors import UserError
from afterward.models.arrays import expit, logit
from afterward.models.formatting import iter_feed_warnings
from afterward.models.lace import LACE
from afterward.models.manifest import MODEL_FORMAT, Calibration
from afterward.models.model import Model, load_model
from afterward.models.predictors.dynamic_selection import DynamicSelection
from afterward.models.registry import ModelRegistry
from afterward.models.revalidation import get_revalidation_reason
from afterward.programs.program import Program
from afterward.site_config.schema import Site
from afterward.timestamps import to_iso
from afterward_training import descriptive_stats, promotion_metrics
from afterward_training.data_checks import require_event_count
from afterward_training.dynamic_selection.report_sections import PATIENT_DATA_LIMITATION
from afterward_training.lace_points import apply_amended_lace
from afterward_training.metrics import count_minority_patients
from afterward_training.modeling.calibration import apply_calibration, fit_calibration
from afterward_training.modeling.cross_validation import make_patient_folds
from afterward_training.progress import ProgressReporter
from afterward_training.report import write_report
from afterward_training.report_data import ReportData, Score
from afterward_training.tables import data_warnings
from afterward_training.tables.feature_schema import encode_table, require_lace_points
from afterward_training.tables.labeled_rows import build_labeled_dataset
from afterward_training.tables.reader import normalize_table
from afterward_training.unseen_rows import predict_unseen

MIN_EVENTS = 10


def recalibrate_version(
    program: Program,
    table: pl.DataFrame,
    site: Site,
    models: Path,
    version: str | None = None,
    progress: ProgressReporter | None = None,
) -> str:
    """Store a copy of `version` with its calibration refitted on `table`, and return the new version.

    `version` defaults to the promoted or else the newest one in the directory `models`. The ranking of
    patients is unchanged. Only rows that the model was not fitted on are used. Raises `UserError` if those
    have too few events.
    """
    progress, registry = progress or ProgressReporter(), ModelRegistry(models)
    version = version or next(iter(registry.list_preferred_versions(program.name, live=False)), None)
    if version is None:
        raise UserError(f"{models} holds no model of {program.name} to recalibrate.")
    model = load_model(registry, program.name, version)
    old_manifest, all_rows = model.manifest, build_labeled_dataset(normalize_table(table), site.zone)
    # `labelled.table` keeps the points at discharge, for the comparison with trained versions.
    scoring_table = apply_amended_lace(all_rows.table) if old_manifest.is_lace else all_rows.table
    labelled = dataclasses.replace(
        all_rows,
        inputs=old_manifest.inputs,
        x=encode_table(scoring_table, old_manifest.inputs)[all_rows.row_indices],
    )
    require_event_count(labelled, MIN_EVENTS)
    if old_manifest.is_lace:
        require_lace_points(scoring_table)
    elif (
        promotion_metrics.compute_fingerprint(labelled) == old_manifest.fingerprint
        and not old_manifest.recalibrates
        and not get_revalidation_reason(old_manifest)
    ):
        raise UserError(
            f"{program.name} {version} was trained on these very rows, and is already calibrated to them. "
            "Recalibrate on later rows, or on another site's."
        )
    for warning in data_warnings.iter_scoring_warnings(old_manifest.inputs, labelled.x):
        progress.print_step(warning)
    scorable = labelled.take(model.has_enough_data(labelled.x))
    if not len(scorable):
        raise UserError(f"Every labelled row lacks most of what {program.name} {version} relies on.")
    old_risks = predict_unseen(registry, old_manifest, scorable)
    dataset, old_risks = scorable.take(~np.isnan(old_risks)), old_risks[~np.isnan(old_risks)]
    if seen_count := len(scorable) - len(dataset):
        message = (
            f"{seen_count:,} of {len(scorable):,} rows are left out: {version} may have been fitted on them."
        )
        if count_minority_patients(dataset.label, dataset.patient) < MIN_EVENTS:
            raise UserError(f"{message} The others have too few events. Add later rows, or train again.")
        progress.print_step(message)
    require_event_count(dataset, MIN_EVENTS)

    log_odds, new_risks = logit(old_risks), np.empty(len(dataset))
    for fold in make_patient_folds(dataset.label, dataset.patient, 5, seed=0):
        calibration = fit_calibration(dataset.label[fold.train_indices], [log_odds[fold.train_indices]])
        new_risks[fold.validation_indices] = expit(
            apply_calibration(calibration, log_odds[fold.validation_indices])
        )
    calibration = fit_calibration(dataset.label, [log_odds])
    manifest = replace(
        old_manifest,
        format=MODEL_FORMAT,
        version="",
        created=to_iso(round(time())),
        method=old_manifest.method if old_manifest.recalibrates else f"{old_manifest.method}, recalibrated",
        calibration=Calibration(
            calibration.intercept + calibration.slope * old_manifest.calibration.intercept,
            calibration.slope * old_manifest.calibration.slope,
        ),
        usual_rate=float(dataset.label.mean()),
        simulated=old_manifest.simulated or descriptive_stats.is_simulated(dataset),
        fingerprint=promotion_metrics.compute_fingerprint(dataset),
        recalibrates=version,
    )
    report_data = ReportData(
        program=program,
        site=site,
        held_out=descriptive_stats.build_test_set(dataset, site.zone),
        scores=[
            Score(name="recalibrated", title=manifest.method, values=new_risks, ranking=old_risks),
            Score(name=version, title=f"Before recalibration ({version})", values=old_risks, role="stored"),
            *(
                score
                for score in descriptive_stats.get_baseline_scores(dataset, program)
                if not old_manifest.is_lace or score.name != LACE
            ),
            *(
                score
                for score in promotion_metrics.score_stored_versions(registry, manifest, dataset)
                if score.name != version
            ),
        ],
        selected="recalibrated",
        created=manifest.created,
        fingerprint=manifest.fingerprint,
        simulated=manifest.simulated,
        split="Each row's risk was recalibrated on other patients' rows, in five folds.",
        rows_per_week=descriptive_stats.compute_rows_per_week(labelled, site),
        flow=descriptive_stats.build_cohort_flow(
            labelled, **{"With enough data": scorable, "New to the model": dataset}
        ),
        cohort_label=dataset.label,
        covariates=descriptive_stats.collect_covariates(dataset),
        limits=_get_inherited_limits(Model(manifest, model.predictor)),
        warnings=descriptive_stats.find_data_warnings(dataset),
    )
    manifest, objections = promotion_metrics.add_evidence(registry, manifest, report_data, dataset)

    def write_version_files(staging_directory: Path, new_version: str) -> None:
        for name in old_manifest.checksums:
            (staging_directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(
                registry.get_version_path(program.name, old_manifest.version) / name, staging_directory / name
            )
        write_report(
            dataclasses.replace(report_data, version=new_version, objections=objections), staging_directory
        )

    return registry.add_version(manifest, write_version_files)


def _get_inherited_limits(model: Model) -> list[str]:
    """Return the model-card limitations that a recalibrated `model` inherits from its source version."""
    if model.manifest.is_lace:
        return []
    limits = [
        f"The inputs, method and limits in the model card of {model.manifest.recalibrates} still apply.",
        *iter_feed_warnings(model.manifest),
    ]
    if isinstance(model.predictor, DynamicSelection):
        limits.append(PATIENT_DATA_LIMITATION)
    return limits
